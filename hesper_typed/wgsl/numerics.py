"""Elementwise functions of WGSL expressions, with NumPy's semantics. See `numerics.wgsl`."""

import operator
from collections.abc import Callable
from typing import Final

from hesper_typed.shapes.dtypes import DType
from hesper_typed.shapes.errors import DTypeError
from hesper_typed.wgsl import library
from hesper_typed.wgsl.expression import Expr, bitcast, call, call_library, cast, where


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
    if (overload := library.overload(function, type.dtype)) not in library.definitions():
        raise DTypeError(f"`{function}` does not take {type}")
    return call_library(overload, *operands)


def convert(x: Expr, dtype: DType) -> Expr:
    """Converts `x` as `astype` does."""
    if x.type.dtype is dtype:
        return x
    if x.type.is_integer and x.type.with_dtype(dtype).is_integer:
        return bitcast(x, dtype)
    if dtype is DType.float16:
        return cast(call_library("round_half", cast(x, DType.float32)), dtype)
    if x.type.is_float and dtype is not DType.float32:
        function = "nonzero" if dtype is DType.bool else library.overload("to", dtype)
        return call_library(function, cast(x, DType.float32))
    return cast(x, dtype)
