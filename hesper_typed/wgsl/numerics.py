"""Elementwise functions of WGSL expressions, with NumPy's semantics. See `numerics.wgsl`."""

import operator
from collections.abc import Callable
from functools import cache
from importlib import resources
from typing import Final

from hesper_typed.shapes.dtypes import DType
from hesper_typed.shapes.errors import DTypeError
from hesper_typed.wgsl.expression import Expr, Helper, bitcast, call, cast, where
from hesper_typed.wgsl.lexer import Tokens, tokenize
from hesper_typed.wgsl.types import BOOL, F32, I32, U32

_PLACEHOLDERS: Final = {"F": F32, "U": U32, "I": I32, "B": BOOL}
_SUFFIXES: Final = {
    DType.float32: "",
    DType.int32: "_int",
    DType.uint32: "_uint",
    DType.bool: "_bool",
}
_PREFIX: Final = "np_"


def _builtin(function: str) -> Callable[..., Expr]:
    return lambda *operands: call(function, operands[0].type, *operands)


def _identity(x: Expr) -> Expr:
    return x


def _always_false(x: Expr) -> Expr:
    return cast(x, DType.bool) & False


_ARITHMETIC: Final[dict[str, Callable[..., Expr]]] = {
    "negative": operator.neg,
    "abs": operator.abs,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
}
_EXACT: Final[dict[str, Callable[..., Expr]]] = {
    **dict.fromkeys(("floor", "ceil", "trunc", "rint"), _identity),
    "isnan": _always_false,
    "isinf": _always_false,
    "invert": operator.invert,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "equal": operator.eq,
    "not_equal": operator.ne,
}
_INTEGER: Final[dict[str, Callable[..., Expr]]] = {
    **_ARITHMETIC,
    **_EXACT,
    "sign": lambda x: cast(x > 0, x.type.dtype) - cast(x < 0, x.type.dtype),
    "signbit": lambda x: x < 0,
    "maximum": _builtin("max"),
    "minimum": _builtin("min"),
    "less": operator.lt,
    "less_equal": operator.le,
}
_BOOLEAN: Final[dict[str, Callable[..., Expr]]] = {
    **_EXACT,
    "add": operator.or_,
    "maximum": operator.or_,
    "multiply": operator.and_,
    "minimum": operator.and_,
    "abs": _identity,
    "less": lambda a, b: ~a & b,
    "less_equal": lambda a, b: ~a | b,
}
_INLINE: Final[dict[DType, dict[str, Callable[..., Expr]]]] = {
    DType.float32: {
        **_ARITHMETIC,
        **{function: _builtin(function) for function in ("floor", "ceil", "trunc")},
        "rint": _builtin("round"),
        "divide": operator.truediv,
    },
    DType.int32: _INTEGER,
    DType.uint32: _INTEGER,
    DType.bool: _BOOLEAN,
}
"""The functions that need no helper, by dtype."""


def apply(function: str, *operands: Expr) -> Expr:
    """Applies the function with that NumPy name to operands of one type."""
    type = operands[-1].type
    if function == "where":
        return where(*operands)
    if type.dtype is DType.float16:
        result = apply(function, *(cast(operand, DType.float32) for operand in operands))
        return convert(result, DType.float16) if result.type.is_float else result
    if inline := _INLINE[type.dtype].get(function):
        return inline(*operands)
    if function + _SUFFIXES[type.dtype] not in _definitions():
        raise DTypeError(f"`{function}` does not take {type}")
    return call_library(function + _SUFFIXES[type.dtype], *operands)


def convert(x: Expr, dtype: DType) -> Expr:
    """Converts `x` as `astype` does."""
    if x.type.dtype is dtype:
        return x
    if x.type.is_integer and x.type.with_dtype(dtype).is_integer:
        return bitcast(x, dtype)
    if dtype is DType.float16:
        return cast(call_library("round_half", cast(x, DType.float32)), dtype)
    if x.type.is_float and dtype is not DType.float32:
        function = "nonzero" if dtype is DType.bool else "to" + _SUFFIXES[dtype]
        return call_library(function, cast(x, DType.float32))
    return cast(x, dtype)


def call_library(function: str, *arguments: Expr) -> Expr:
    """A call of `np_<function>` in `numerics.wgsl`, with as many lanes as its arguments."""
    lanes = max(argument.type.lanes for argument in arguments)
    texts = _tokens(function).texts
    result = _PLACEHOLDERS[texts[texts.index("->") + 1]]
    return call(_helper(function, lanes), result.with_lanes(lanes), *arguments)


@cache
def _definitions() -> dict[str, str]:
    """Each function's text, up to the next function. Every one starts at the start of a line.

    Nearly all programs come here before their first result, so only the functions that they call
    are tokenised, and none is parsed: instantiating one only replaces identifiers.
    """
    library = resources.files(__package__).joinpath("numerics.wgsl").read_text(encoding="utf-8")
    _, *pieces = library.split(f"\nfn {_PREFIX}")
    return {piece.partition("(")[0]: f"fn {_PREFIX}{piece}" for piece in pieces}


@cache
def _tokens(function: str) -> Tokens:
    return tokenize(_definitions()[function])


@cache
def _helper(function: str, lanes: int) -> Helper:
    """Instantiates a function for vectors of that many lanes, and those that it calls."""
    source, (texts, starts, ends) = _definitions()[function], _tokens(function)
    name, *callees = dict.fromkeys(text for text in texts if text.startswith(_PREFIX))
    renamed = {each: each + ("" if lanes == 1 else f"_x{lanes}") for each in (name, *callees)}
    renamed |= {letter: str(type.with_lanes(lanes)) for letter, type in _PLACEHOLDERS.items()}
    pieces: list[str] = []
    position = 0
    for text, start, end in zip(texts, starts, ends, strict=True):
        if text in renamed:
            pieces += source[position:start], renamed[text]
            position = end
    pieces.append(source[position : ends[-2]])  # Up to the closing brace.
    needs = tuple(_helper(callee.removeprefix(_PREFIX), lanes) for callee in callees)
    return Helper(renamed[name], "".join(pieces), needs)
