"""Elementwise functions of one tensor."""

import builtins
from typing import Final

from hesper_typed.graph import build
from hesper_typed.graph.primitives import Function
from hesper_typed.shapes.dtypes import FLOATING, DType
from hesper_typed.tensor.core import Tensor
from hesper_typed.tensor.handle import node_of
from hesper_typed.tensor.operation import operation

_LARGEST_EXPONENT: Final = 38
"""The exponent of the largest power of ten that `float32` holds."""


def unary(function: Function, x: Tensor) -> Tensor:
    return Tensor(build.elementwise(function, node_of(x)))


def _rounded(function: Function, x: Tensor) -> Tensor:
    return unary(function, x) if x.dtype in FLOATING else Tensor(node_of(x))


def _float_test(function: Function, x: Tensor) -> Tensor:
    if x.dtype in FLOATING:
        return unary(function, x)
    return Tensor(build.constant(False, x.shape, DType.bool))


@operation
def abs(x: Tensor, /) -> Tensor:
    """The absolute value."""
    return unary(Function.ABS, x)


@operation
def negative(x: Tensor, /) -> Tensor:
    """`-x`."""
    return unary(Function.NEGATIVE, x)


@operation
def sign(x: Tensor, /) -> Tensor:
    """-1, 0 or 1, and NaN for NaN."""
    return unary(Function.SIGN, x)


@operation
def sqrt(x: Tensor, /) -> Tensor:
    """The square root."""
    return unary(Function.SQRT, x)


@operation
def rsqrt(x: Tensor, /) -> Tensor:
    """`1 / sqrt(x)`."""
    return unary(Function.RSQRT, x)


@operation
def exp(x: Tensor, /) -> Tensor:
    """e to the power `x`."""
    return unary(Function.EXP, x)


@operation
def expm1(x: Tensor, /) -> Tensor:
    """`exp(x) - 1`, accurate near 0."""
    return unary(Function.EXPM1, x)


@operation
def log(x: Tensor, /) -> Tensor:
    """The natural logarithm."""
    return unary(Function.LOG, x)


@operation
def log1p(x: Tensor, /) -> Tensor:
    """`log(1 + x)`, accurate near 0."""
    return unary(Function.LOG1P, x)


@operation
def log2(x: Tensor, /) -> Tensor:
    """The logarithm to base 2."""
    return unary(Function.LOG2, x)


@operation
def log10(x: Tensor, /) -> Tensor:
    """The logarithm to base 10."""
    return unary(Function.LOG10, x)


@operation
def sin(x: Tensor, /) -> Tensor:
    """The sine of an angle in radians."""
    return unary(Function.SIN, x)


@operation
def cos(x: Tensor, /) -> Tensor:
    """The cosine of an angle in radians."""
    return unary(Function.COS, x)


@operation
def tan(x: Tensor, /) -> Tensor:
    """The tangent of an angle in radians."""
    return unary(Function.TAN, x)


@operation
def asin(x: Tensor, /) -> Tensor:
    """The inverse sine."""
    return unary(Function.ASIN, x)


@operation
def acos(x: Tensor, /) -> Tensor:
    """The inverse cosine."""
    return unary(Function.ACOS, x)


@operation
def atan(x: Tensor, /) -> Tensor:
    """The inverse tangent."""
    return unary(Function.ATAN, x)


@operation
def sinh(x: Tensor, /) -> Tensor:
    """The hyperbolic sine."""
    return unary(Function.SINH, x)


@operation
def cosh(x: Tensor, /) -> Tensor:
    """The hyperbolic cosine."""
    return unary(Function.COSH, x)


@operation
def tanh(x: Tensor, /) -> Tensor:
    """The hyperbolic tangent."""
    return unary(Function.TANH, x)


@operation
def asinh(x: Tensor, /) -> Tensor:
    """The inverse hyperbolic sine."""
    return unary(Function.ASINH, x)


@operation
def acosh(x: Tensor, /) -> Tensor:
    """The inverse hyperbolic cosine."""
    return unary(Function.ACOSH, x)


@operation
def atanh(x: Tensor, /) -> Tensor:
    """The inverse hyperbolic tangent."""
    return unary(Function.ATANH, x)


@operation
def erf(x: Tensor, /) -> Tensor:
    """The error function."""
    return unary(Function.ERF, x)


@operation
def bitwise_invert(x: Tensor, /) -> Tensor:
    """`~x`."""
    return unary(Function.INVERT, x)


@operation
def logical_not(x: Tensor, /) -> Tensor:
    """The elementwise negation of a `bool` tensor."""
    return unary(Function.INVERT, x)


@operation
def floor(x: Tensor, /) -> Tensor:
    """Rounds down."""
    return _rounded(Function.FLOOR, x)


@operation
def ceil(x: Tensor, /) -> Tensor:
    """Rounds up."""
    return _rounded(Function.CEIL, x)


@operation
def trunc(x: Tensor, /) -> Tensor:
    """Rounds towards zero."""
    return _rounded(Function.TRUNC, x)


@operation
def round(x: Tensor, /, decimals: int = 0) -> Tensor:
    """Rounds to the nearest value, and a tie to the even one.

    Args:
        x: The tensor. Unlike in NumPy, negative `decimals` need a floating one.
        decimals: How many decimal places to keep. -1 rounds to tens.

    Example:
        >>> ht.round(ht.asarray([0.5, 1.5, 2.6])).tolist()
        [0.0, 2.0, 3.0]
        >>> ht.round(ht.asarray([149.0, 151.0]), -2).tolist()
        [100.0, 200.0]
    """
    if decimals == 0 or x.dtype not in FLOATING:
        return _rounded(Function.RINT, x)
    wide, scale = x.astype(DType.float32), 10.0 ** min(builtins.abs(decimals), _LARGEST_EXPONENT)
    if decimals < 0:
        return (round(wide / scale) * scale).astype(x.dtype)
    # A value that overflows when it is scaled has no digits that far down.
    scaled = wide * scale
    choices = map(node_of, (isinf(scaled), wide, round(scaled) / scale))
    return Tensor(build.elementwise(Function.WHERE, *choices)).astype(x.dtype)


@operation
def positive(x: Tensor, /) -> Tensor:
    """`+x`: a tensor with the same values."""
    return Tensor(node_of(x))


@operation
def real(x: Tensor, /) -> Tensor:
    """The real part, which is all of `x`: no dtype is complex."""
    return Tensor(node_of(x))


@operation
def imag(x: Tensor, /) -> Tensor:
    """The imaginary part, which is zero: no dtype is complex."""
    return Tensor(build.constant_like(0, node_of(x)))


@operation
def conj(x: Tensor, /) -> Tensor:
    """The complex conjugate, which equals `x`: no dtype is complex."""
    return Tensor(node_of(x))


@operation
def square(x: Tensor, /) -> Tensor:
    """`x * x`."""
    return x * x


@operation
def reciprocal(x: Tensor, /) -> Tensor:
    """`1 / x`."""
    return 1 / x


@operation
def isnan(x: Tensor, /) -> Tensor:
    """Where `x` is NaN."""
    return _float_test(Function.ISNAN, x)


@operation
def isinf(x: Tensor, /) -> Tensor:
    """Where `x` is infinite."""
    return _float_test(Function.ISINF, x)


@operation
def isfinite(x: Tensor, /) -> Tensor:
    """Where `x` is neither NaN nor infinite."""
    return ~(isnan(x) | isinf(x))


@operation
def signbit(x: Tensor, /) -> Tensor:
    """Where `x` is negative, -0.0 included."""
    return unary(Function.SIGNBIT, x.astype(DType.float32))


@operation
def stop_gradient(x: Tensor, /) -> Tensor:
    """The same values, through which no gradient passes."""
    return Tensor(build.identity(node_of(x), stops_gradient=True))
