"""Componentwise mathematical functions, which give the same results as those of tensors."""

from typing import Any, TypeVar, cast, overload

from hesper_typed.shader.builder import current
from hesper_typed.shader.operators import Floating, HasDivision, Mask, Value, unwrap, wrap
from hesper_typed.shader.values import Vector, bool_, f16, f32, i32, u32
from hesper_typed.shapes.dtypes import ANY_DTYPE
from hesper_typed.wgsl import expression as e
from hesper_typed.wgsl import numerics

T = TypeVar("T", bound=Value)
V = TypeVar("V", bound=Vector[Any])
# With a bound in place of constraints, a checker would widen an `i32` and a `u32` to their base.
Same = TypeVar("Same", f32, f16, i32, u32, bool_)
Real = TypeVar("Real", f32, f16)


def _apply(function: str, *operands: object) -> Value:
    return wrap(numerics.apply(function, *e.unify(function, ANY_DTYPE, *map(unwrap, operands))))


def _unary(function: str, x: T) -> T:
    return cast(T, _apply(function, x))


def floor(x: Floating, /) -> Floating:
    """The largest whole number that is not greater."""
    return _unary("floor", x)


def ceil(x: Floating, /) -> Floating:
    """The smallest whole number that is not less."""
    return _unary("ceil", x)


def round(x: Floating, /) -> Floating:
    """The nearest whole number, with ties to even."""
    return _unary("rint", x)


def trunc(x: Floating, /) -> Floating:
    """The whole part."""
    return _unary("trunc", x)


def sqrt(x: Floating, /) -> Floating:
    """The square root."""
    return _unary("sqrt", x)


def rsqrt(x: Floating, /) -> Floating:
    """One over the square root."""
    return _unary("rsqrt", x)


def exp(x: Floating, /) -> Floating:
    """The exponential."""
    return _unary("exp", x)


def expm1(x: Floating, /) -> Floating:
    """`exp(x) - 1`, accurate near 0."""
    return _unary("expm1", x)


def log(x: Floating, /) -> Floating:
    """The natural logarithm."""
    return _unary("log", x)


def log1p(x: Floating, /) -> Floating:
    """`log(1 + x)`, accurate near 0."""
    return _unary("log1p", x)


def log2(x: Floating, /) -> Floating:
    """The logarithm to base 2."""
    return _unary("log2", x)


def log10(x: Floating, /) -> Floating:
    """The logarithm to base 10."""
    return _unary("log10", x)


def sin(x: Floating, /) -> Floating:
    """The sine."""
    return _unary("sin", x)


def cos(x: Floating, /) -> Floating:
    """The cosine."""
    return _unary("cos", x)


def tan(x: Floating, /) -> Floating:
    """The tangent."""
    return _unary("tan", x)


def asin(x: Floating, /) -> Floating:
    """The inverse sine."""
    return _unary("asin", x)


def acos(x: Floating, /) -> Floating:
    """The inverse cosine."""
    return _unary("acos", x)


def atan(x: Floating, /) -> Floating:
    """The inverse tangent."""
    return _unary("atan", x)


def sinh(x: Floating, /) -> Floating:
    """The hyperbolic sine."""
    return _unary("sinh", x)


def cosh(x: Floating, /) -> Floating:
    """The hyperbolic cosine."""
    return _unary("cosh", x)


def tanh(x: Floating, /) -> Floating:
    """The hyperbolic tangent."""
    return _unary("tanh", x)


def asinh(x: Floating, /) -> Floating:
    """The inverse hyperbolic sine."""
    return _unary("asinh", x)


def acosh(x: Floating, /) -> Floating:
    """The inverse hyperbolic cosine."""
    return _unary("acosh", x)


def atanh(x: Floating, /) -> Floating:
    """The inverse hyperbolic tangent."""
    return _unary("atanh", x)


def erf(x: Floating, /) -> Floating:
    """The error function."""
    return _unary("erf", x)


def sigmoid(x: Floating, /) -> Floating:
    """`1 / (1 + exp(-x))`, which does not overflow."""
    return _unary("sigmoid", x)


def sign(x: T, /) -> T:
    """-1, 0 or 1. NaN stays NaN."""
    return _unary("sign", x)


def isnan(x: Value[Any, Mask, HasDivision], /) -> Mask:
    """Whether it is NaN, which `x != x` does not tell on every driver."""
    return cast(Mask, _apply("isnan", x))


def isinf(x: Value[Any, Mask, HasDivision], /) -> Mask:
    """Whether it is infinite."""
    return cast(Mask, _apply("isinf", x))


def isfinite(x: Value[Any, Mask, HasDivision], /) -> Mask:
    """Whether it is neither infinite nor NaN."""
    return cast(Mask, _apply("isfinite", x))


@overload
def maximum(a: Same, b: Same | float, /) -> Same: ...
@overload
def maximum(a: float, b: Same, /) -> Same: ...
@overload
def maximum(a: V, b: V | float, /) -> V: ...
@overload
def maximum(a: float, b: V, /) -> V: ...
def maximum(a: Any, b: Any, /) -> Any:
    """The larger, or NaN if either is."""
    return _apply("maximum", a, b)


@overload
def minimum(a: Same, b: Same | float, /) -> Same: ...
@overload
def minimum(a: float, b: Same, /) -> Same: ...
@overload
def minimum(a: V, b: V | float, /) -> V: ...
@overload
def minimum(a: float, b: V, /) -> V: ...
def minimum(a: Any, b: Any, /) -> Any:
    """The smaller, or NaN if either is."""
    return _apply("minimum", a, b)


@overload
def atan2(y: Real, x: Real | float, /) -> Real: ...
@overload
def atan2(y: float, x: Real, /) -> Real: ...
@overload
def atan2(y: V, x: V | float, /) -> V: ...
@overload
def atan2(y: float, x: V, /) -> V: ...
def atan2(y: Any, x: Any, /) -> Any:
    """The angle of the point (x, y)."""
    return _apply("atan2", y, x)


@overload
def hypot(a: Real, b: Real | float, /) -> Real: ...
@overload
def hypot(a: float, b: Real, /) -> Real: ...
@overload
def hypot(a: V, b: V | float, /) -> V: ...
@overload
def hypot(a: float, b: V, /) -> V: ...
def hypot(a: Any, b: Any, /) -> Any:
    """`sqrt(a * a + b * b)`, with no overflow on the way."""
    return _apply("hypot", a, b)


@overload
def copysign(x: Real, like: Real | float, /) -> Real: ...
@overload
def copysign(x: float, like: Real, /) -> Real: ...
@overload
def copysign(x: V, like: V | float, /) -> V: ...
@overload
def copysign(x: float, like: V, /) -> V: ...
def copysign(x: Any, like: Any, /) -> Any:
    """`x` with the sign of `like`."""
    return _apply("copysign", x, like)


@overload
def clip(x: Same, low: Same | float, high: Same | float, /) -> Same: ...
@overload
def clip(x: V, low: V | float, high: V | float, /) -> V: ...
def clip(x: Any, low: Any, high: Any, /) -> Any:
    """`x`, kept between the bounds. NaN stays NaN."""
    return minimum(maximum(x, low), high)


@overload
def where(condition: bool_, if_true: Same, if_false: Same | float, /) -> Same: ...
@overload
def where(condition: bool_, if_true: float, if_false: Same, /) -> Same: ...
@overload
def where(condition: bool_ | Vector[bool_], if_true: V, if_false: V | float, /) -> V: ...
@overload
def where(condition: bool_ | Vector[bool_], if_true: float, if_false: V, /) -> V: ...
@overload
def where(condition: bool_, if_true: int, if_false: int, /) -> i32: ...
@overload
def where(condition: bool_, if_true: float, if_false: float, /) -> f32: ...
def where(condition: Any, if_true: Any, if_false: Any, /) -> Any:
    """Chooses without a branch, so both values are computed.

    Args:
        condition: A `bool_`, or a vector of them to choose lane by lane.
        if_true: A device value, or a Python number, which takes the type of the other value.
        if_false: The same.

    Example:
        >>> from hesper_typed.shader import Input, Output, f32
        >>> @shader.compute(workgroup=3)
        ... def threshold(x: Input[f32], out: Output[f32]) -> None:
        ...     i = shader.global_id().x
        ...     out[i] = shader.where(x[i] > 1.5, x[i], 0.0)
        >>> @ht.kernel
        ... def run(x: Float[Tensor, "n"]) -> Float[Tensor, "n"]:
        ...     return ht.launch(threshold, x, threads=x.size)
        >>> run(ht.asarray([1.0, 2.0, 3.0])).tolist()
        [0.0, 2.0, 3.0]
    """
    (mask,) = e.unify("where", ANY_DTYPE, unwrap(condition))
    return wrap(current().where(mask, unwrap(if_true), unwrap(if_false)))
