"""Reductions and running totals."""

import builtins
import math

from hesper_typed.graph import build
from hesper_typed.graph.primitives import Reduction
from hesper_typed.shapes.dtypes import DType
from hesper_typed.tensor.core import Tensor
from hesper_typed.tensor.handle import node_of
from hesper_typed.tensor.operands import Sizes, as_axes, as_axis, check_positions
from hesper_typed.tensor.operation import operation
from hesper_typed.tensor.ops import binary, unary


def _reduce(x: Tensor, reduction: Reduction, axis: Sizes | None, keepdims: bool) -> Tensor:
    axes = as_axes(axis, x.ndim)
    node = build.reduce(node_of(x), reduction, axes)
    if keepdims:
        return Tensor(node)
    return Tensor(build.reshape(node, tuple(n for at, n in enumerate(x.shape) if at not in axes)))


def _count(x: Tensor, axis: Sizes | None) -> int:
    return math.prod(x.shape[at] for at in as_axes(axis, x.ndim))


def _as_numbers(x: Tensor, dtype: DType | None) -> Tensor:
    x = x.astype(dtype) if dtype else x
    return x.astype(DType.int32) if x.dtype is DType.bool else x


@operation
def sum(
    x: Tensor, /, axis: Sizes | None = None, *, dtype: DType | None = None, keepdims: bool = False
) -> Tensor:
    """The sum over `axis`, or over all axes. That of a mask is an `int32` count."""
    return _reduce(_as_numbers(x, dtype), Reduction.SUM, axis, keepdims)


@operation
def prod(
    x: Tensor, /, axis: Sizes | None = None, *, dtype: DType | None = None, keepdims: bool = False
) -> Tensor:
    """The product over `axis`, or over all axes."""
    return _reduce(_as_numbers(x, dtype), Reduction.PROD, axis, keepdims)


@operation
def mean(x: Tensor, /, axis: Sizes | None = None, *, keepdims: bool = False) -> Tensor:
    """The mean over `axis`, or over all axes. That of a mask is the `float32` share of true."""
    # The sum of `float16` values may overflow where their mean does not.
    average = _reduce(x.astype(DType.float32), Reduction.SUM, axis, keepdims) / _count(x, axis)
    return average.astype(x.dtype) if x.dtype is DType.float16 else average


@operation
def var(
    x: Tensor, /, axis: Sizes | None = None, *, correction: float = 0, keepdims: bool = False
) -> Tensor:
    """The variance, dividing by the count less `correction`. PyTorch's has `correction=1`."""
    wide = x.astype(DType.float32)
    deviations = wide - mean(wide, axis, keepdims=True)
    squares = _reduce(deviations * deviations, Reduction.SUM, axis, keepdims)
    return (squares / builtins.max(_count(x, axis) - correction, 0)).astype(x.dtype)


@operation
def std(
    x: Tensor, /, axis: Sizes | None = None, *, correction: float = 0, keepdims: bool = False
) -> Tensor:
    """The standard deviation: the square root of `var`."""
    variance = var(x.astype(DType.float32), axis, correction=correction, keepdims=keepdims)
    # The root's slope at zero is infinite. As in PyTorch, equal values get a gradient of zero.
    is_flat = variance == 0
    return binary.where(is_flat, 0, unary.sqrt(binary.where(is_flat, 1, variance))).astype(x.dtype)


@operation
def logsumexp(x: Tensor, /, axis: Sizes | None = None, *, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))`, without overflow."""
    if _count(x, axis) == 0:
        return unary.log(sum(x, axis, keepdims=keepdims))
    wide = x.astype(DType.float32)
    peak = unary.stop_gradient(max(wide, axis, keepdims=True))
    peak = binary.where(unary.isinf(peak), 0, peak)
    total = sum(unary.exp(wide - peak), axis, keepdims=keepdims)
    return (unary.log(total) + peak.reshape(total.shape)).astype(x.dtype)


@operation
def max(x: Tensor, /, axis: Sizes | None = None, *, keepdims: bool = False) -> Tensor:
    """The largest element over `axis`, or over all axes. NaN wins."""
    return _reduce(x, Reduction.MAX, axis, keepdims)


@operation
def min(x: Tensor, /, axis: Sizes | None = None, *, keepdims: bool = False) -> Tensor:
    """The smallest element over `axis`, or over all axes. NaN wins."""
    return _reduce(x, Reduction.MIN, axis, keepdims)


@operation
def argmax(x: Tensor, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first largest element along `axis`, or in the flattened tensor."""
    return _position(x, Reduction.ARGMAX, axis, keepdims)


@operation
def argmin(x: Tensor, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first smallest element along `axis`, or in the flattened tensor."""
    return _position(x, Reduction.ARGMIN, axis, keepdims)


def _position(x: Tensor, reduction: Reduction, axis: int | None, keepdims: bool) -> Tensor:
    if axis is None:
        return _position(x.flatten(), reduction, 0, False).reshape((1,) * x.ndim * keepdims)
    check_positions(x.shape[axis])
    return _reduce(_as_numbers(x, None), reduction, axis, keepdims)


@operation
def any(x: Tensor, /, axis: Sizes | None = None, *, keepdims: bool = False) -> Tensor:
    """Whether some element is not zero, over `axis` or over all axes."""
    if _count(x, axis) == 0:
        return count_nonzero(x, axis, keepdims=keepdims) != 0
    return _reduce(x.astype(DType.bool), Reduction.MAX, axis, keepdims)


@operation
def all(x: Tensor, /, axis: Sizes | None = None, *, keepdims: bool = False) -> Tensor:
    """Whether no element is zero, over `axis` or over all axes."""
    if _count(x, axis) == 0:
        return count_nonzero(x, axis, keepdims=keepdims) == 0
    return _reduce(x.astype(DType.bool), Reduction.MIN, axis, keepdims)


@operation
def count_nonzero(x: Tensor, /, axis: Sizes | None = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are not zero, over `axis` or over all axes."""
    return sum(x.astype(DType.bool), axis, keepdims=keepdims)


@operation
def cumsum(x: Tensor, /, axis: int | None = None, *, dtype: DType | None = None) -> Tensor:
    """The running sum along `axis`, or over the flattened tensor."""
    return _scan(_as_numbers(x, dtype), Reduction.SUM, axis, False)


@operation
def cumprod(x: Tensor, /, axis: int | None = None, *, dtype: DType | None = None) -> Tensor:
    """The running product along `axis`, or over the flattened tensor."""
    return _scan(_as_numbers(x, dtype), Reduction.PROD, axis, False)


@operation
def cumulative_sum(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The array API's `cumsum`. With `include_initial`, it starts with a 0."""
    return _scan(_as_numbers(x, dtype), Reduction.SUM, axis, include_initial)


@operation
def cumulative_prod(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The array API's `cumprod`. With `include_initial`, it starts with a 1."""
    return _scan(_as_numbers(x, dtype), Reduction.PROD, axis, include_initial)


def _scan(x: Tensor, reduction: Reduction, axis: int | None, include_initial: bool) -> Tensor:
    x, axis = (x.flatten(), 0) if axis is None else (x, as_axis(axis, x.ndim))
    totals = build.scan(node_of(x), reduction, axis)
    widths = [(int(include_initial and at == axis), 0) for at in range(x.ndim)]
    return Tensor(build.pad(totals, widths, int(reduction is Reduction.PROD)))
