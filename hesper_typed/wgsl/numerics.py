"""NumPy's functions of expressions, with NumPy's answers. `numerics.wgsl` holds their bodies."""

import operator
import re
from collections.abc import Callable
from functools import cache
from importlib import resources
from typing import Final

from hesper_typed.shapes.dtypes import DType
from hesper_typed.shapes.errors import DTypeError
from hesper_typed.wgsl.expression import Expr, Helper, bitcast, call, cast, where
from hesper_typed.wgsl.types import BOOL, F32, I32, U32, Type

_PLACEHOLDERS: Final = {"F": F32, "U": U32, "I": I32, "B": BOOL}
_SUFFIXES: Final = {
    DType.float32: "",
    DType.int32: "_int",
    DType.uint32: "_uint",
    DType.bool: "_bool",
}
_DEFINITION: Final = re.compile(r"^fn np_(\w+)\(.*?\) -> (\w+)(?:.*\}$|(?s:.*?)^\})", re.MULTILINE)


def _builtin(function: str) -> Callable[..., Expr]:
    return lambda *operands: call(function, operands[0].type, *operands)


def _unchanged(x: Expr) -> Expr:
    return x


def _never(x: Expr) -> Expr:
    return cast(x, DType.bool) & False


_ARITHMETIC: Final[dict[str, Callable[..., Expr]]] = {
    "negative": operator.neg,
    "abs": operator.abs,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
}
_EXACT: Final[dict[str, Callable[..., Expr]]] = {
    **dict.fromkeys(("floor", "ceil", "trunc", "rint"), _unchanged),
    "isnan": _never,
    "isinf": _never,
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
    "abs": _unchanged,
    "less": lambda a, b: ~a & b,
    "less_equal": lambda a, b: ~a | b,
}
_PLAIN: Final[dict[DType, dict[str, Callable[..., Expr]]]] = {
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
    """The function that NumPy names so, of operands of one type."""
    type = operands[-1].type
    if function == "where":
        return where(*operands)
    if type.dtype is DType.float16:
        result = apply(function, *(cast(operand, DType.float32) for operand in operands))
        return convert(result, DType.float16) if result.type.is_float else result
    if plain := _PLAIN[type.dtype].get(function):
        return plain(*operands)
    if function + _SUFFIXES[type.dtype] not in _definitions():
        raise DTypeError(f"`{function}` does not take {type}")
    return call_library(function + _SUFFIXES[type.dtype], *operands)


def convert(x: Expr, dtype: DType) -> Expr:
    """As `astype` does."""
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
    result: Type = _PLACEHOLDERS[_definitions()[function][2]]
    return call(_helper(function, lanes), result.with_lanes(lanes), *arguments)


@cache
def _definitions() -> dict[str, re.Match[str]]:
    text = resources.files(__package__).joinpath("numerics.wgsl").read_text(encoding="utf-8")
    return {match[1]: match for match in _DEFINITION.finditer(text)}


@cache
def _helper(function: str, lanes: int) -> Helper:
    template = _definitions()[function][0]
    suffix = "" if lanes == 1 else f"_x{lanes}"
    typed = re.sub(r"\b[FUIB]\b", lambda m: str(_PLACEHOLDERS[m[0]].with_lanes(lanes)), template)
    _, *callees = re.findall(r"\bnp_(\w+)", template)
    needs = tuple(_helper(callee, lanes) for callee in dict.fromkeys(callees))
    return Helper(f"np_{function}{suffix}", re.sub(r"\bnp_\w+", rf"\g<0>{suffix}", typed), needs)
