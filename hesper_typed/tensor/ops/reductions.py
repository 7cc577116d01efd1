"""Reductions and scans."""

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
    """The sum of the elements.

    Args:
        x: The tensor. A `bool` one gives an `int32` count. Integers wrap at 32 bits, where NumPy
            and PyTorch would widen them.
        axis: The axis or axes to reduce, or `None` for all.
        dtype: The dtype to convert the elements to first.
        keepdims: Whether the reduced axes stay, with size 1.

    Example:
        >>> x = ht.arange(6).reshape(2, 3)
        >>> ht.sum(x).item()
        15
        >>> ht.sum(x, axis=1, keepdims=True).tolist()
        [[3], [12]]
    """
    return _reduce(_as_numbers(x, dtype), Reduction.SUM, axis, keepdims)


@operation
def prod(
    x: Tensor, /, axis: Sizes | None = None, *, dtype: DType | None = None, keepdims: bool = False
) -> Tensor:
    """The product of the elements.

    Args:
        x: The tensor. A `bool` one counts as `int32`, and integers wrap at 32 bits.
        axis: The axis or axes to reduce, or `None` for all.
        dtype: The dtype to convert the elements to first.
        keepdims: Whether the reduced axes stay, with size 1.

    Example:
        >>> ht.prod(ht.asarray([[1, 2], [3, 4]]), axis=1).tolist()
        [2, 12]
    """
    return _reduce(_as_numbers(x, dtype), Reduction.PROD, axis, keepdims)


@operation
def mean(x: Tensor, /, axis: Sizes | None = None, *, keepdims: bool = False) -> Tensor:
    """The arithmetic mean of the elements, computed in `float32`.

    Args:
        x: A floating tensor, or a `bool` one, which gives the `float32` fraction that is true.
            Integers are an error, unlike in NumPy.
        axis: The axis or axes to reduce, or `None` for all.
        keepdims: Whether the reduced axes stay, with size 1.

    Example:
        >>> ht.mean(ht.asarray([[1.0, 2.0], [3.0, 5.0]]), axis=1).tolist()
        [1.5, 4.0]
    """
    # The sum of `float16` values may overflow where their mean does not.
    average = _reduce(x.astype(DType.float32), Reduction.SUM, axis, keepdims) / _count(x, axis)
    return average.astype(x.dtype) if x.dtype is DType.float16 else average


@operation
def var(
    x: Tensor, /, axis: Sizes | None = None, *, correction: float = 0, keepdims: bool = False
) -> Tensor:
    """The variance of the elements, computed in `float32`.

    Args:
        x: A floating tensor.
        axis: The axis or axes to reduce, or `None` for all.
        correction: Subtracted from the count in the divisor. The default is NumPy's; PyTorch's is
            1.
        keepdims: Whether the reduced axes stay, with size 1.

    Example:
        >>> x = ht.asarray([1.0, 3.0])
        >>> ht.var(x).item(), ht.var(x, correction=1).item()
        (1.0, 2.0)
    """
    wide = x.astype(DType.float32)
    deviations = wide - mean(wide, axis, keepdims=True)
    squares = _reduce(deviations * deviations, Reduction.SUM, axis, keepdims)
    return (squares / builtins.max(_count(x, axis) - correction, 0)).astype(x.dtype)


@operation
def std(
    x: Tensor, /, axis: Sizes | None = None, *, correction: float = 0, keepdims: bool = False
) -> Tensor:
    """The standard deviation of the elements: the square root of `var`.

    Args:
        x: A floating tensor.
        axis: The axis or axes to reduce, or `None` for all.
        correction: Subtracted from the count in the divisor. The default is NumPy's; PyTorch's is
            1.
        keepdims: Whether the reduced axes stay, with size 1.

    Example:
        >>> ht.std(ht.asarray([[1.0, 3.0], [5.0, 5.0]]), axis=1).tolist()
        [1.0, 0.0]
    """
    variance = var(x.astype(DType.float32), axis, correction=correction, keepdims=keepdims)
    # The root's slope at zero is infinite. As in PyTorch, equal values get a gradient of zero.
    is_flat = variance == 0
    return binary.where(is_flat, 0, unary.sqrt(binary.where(is_flat, 1, variance))).astype(x.dtype)


@operation
def logsumexp(x: Tensor, /, axis: Sizes | None = None, *, keepdims: bool = False) -> Tensor:
    """Computes `log(sum(exp(x)))` without overflow.

    Args:
        x: A floating tensor.
        axis: The axis or axes to reduce, or `None` for all.
        keepdims: Whether the reduced axes stay, with size 1.

    Example:
        >>> round(ht.logsumexp(ht.asarray([1000.0, 1000.0])).item(), 2)
        1000.69
    """
    if _count(x, axis) == 0:
        return unary.log(sum(x, axis, keepdims=keepdims))
    wide = x.astype(DType.float32)
    peak = unary.stop_gradient(max(wide, axis, keepdims=True))
    peak = binary.where(unary.isinf(peak), 0, peak)
    total = sum(unary.exp(wide - peak), axis, keepdims=keepdims)
    return (unary.log(total) + peak.reshape(total.shape)).astype(x.dtype)


@operation
def max(x: Tensor, /, axis: Sizes | None = None, *, keepdims: bool = False) -> Tensor:
    """The largest element, or NaN if there is one.

    Unlike PyTorch's, it returns no positions; `argmax` does.

    Args:
        x: The tensor.
        axis: The axis or axes to reduce, or `None` for all.
        keepdims: Whether the reduced axes stay, with size 1.

    Example:
        >>> ht.max(ht.asarray([[1, 5], [4, 2]]), axis=1).tolist()
        [5, 4]
    """
    return _reduce(x, Reduction.MAX, axis, keepdims)


@operation
def min(x: Tensor, /, axis: Sizes | None = None, *, keepdims: bool = False) -> Tensor:
    """The smallest element, or NaN if there is one.

    Unlike PyTorch's, it returns no positions; `argmin` does.

    Args:
        x: The tensor.
        axis: The axis or axes to reduce, or `None` for all.
        keepdims: Whether the reduced axes stay, with size 1.

    Example:
        >>> ht.min(ht.asarray([[1, 5], [4, 2]]), axis=1).tolist()
        [1, 2]
    """
    return _reduce(x, Reduction.MIN, axis, keepdims)


@operation
def argmax(x: Tensor, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The `int32` position of the largest element. A tie gives the first, and so do NaNs.

    Args:
        x: The tensor.
        axis: The axis to search, or `None` for a position in the flattened tensor.
        keepdims: Whether the searched axes stay, with size 1.

    Example:
        >>> ht.argmax(ht.asarray([[1, 5, 5], [4, 2, 0]]), axis=1).tolist()
        [1, 0]
    """
    return _position(x, Reduction.ARGMAX, axis, keepdims)


@operation
def argmin(x: Tensor, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The `int32` position of the smallest element. A tie gives the first, and so do NaNs.

    Args:
        x: The tensor.
        axis: The axis to search, or `None` for a position in the flattened tensor.
        keepdims: Whether the searched axes stay, with size 1.

    Example:
        >>> ht.argmin(ht.asarray([[1, 5, 1], [4, 2, 0]]), axis=1).tolist()
        [0, 2]
    """
    return _position(x, Reduction.ARGMIN, axis, keepdims)


def _position(x: Tensor, reduction: Reduction, axis: int | None, keepdims: bool) -> Tensor:
    if axis is None:
        return _position(x.flatten(), reduction, 0, False).reshape((1,) * x.ndim * keepdims)
    check_positions(x.shape[axis])
    return _reduce(_as_numbers(x, None), reduction, axis, keepdims)


@operation
def any(x: Tensor, /, axis: Sizes | None = None, *, keepdims: bool = False) -> Tensor:
    """Whether any element is non-zero. It is false of no elements.

    Args:
        x: The tensor.
        axis: The axis or axes to reduce, or `None` for all.
        keepdims: Whether the reduced axes stay, with size 1.

    Example:
        >>> ht.any(ht.asarray([[0, 1], [0, 0]]), axis=1).tolist()
        [True, False]
    """
    if _count(x, axis) == 0:
        return count_nonzero(x, axis, keepdims=keepdims) != 0
    return _reduce(x.astype(DType.bool), Reduction.MAX, axis, keepdims)


@operation
def all(x: Tensor, /, axis: Sizes | None = None, *, keepdims: bool = False) -> Tensor:
    """Whether every element is non-zero. It is true of no elements.

    Args:
        x: The tensor.
        axis: The axis or axes to reduce, or `None` for all.
        keepdims: Whether the reduced axes stay, with size 1.

    Example:
        >>> ht.all(ht.asarray([[1, 1], [1, 0]]), axis=1).tolist()
        [True, False]
    """
    if _count(x, axis) == 0:
        return count_nonzero(x, axis, keepdims=keepdims) == 0
    return _reduce(x.astype(DType.bool), Reduction.MIN, axis, keepdims)


@operation
def count_nonzero(x: Tensor, /, axis: Sizes | None = None, *, keepdims: bool = False) -> Tensor:
    """The number of non-zero elements, as `int32`.

    Args:
        x: The tensor.
        axis: The axis or axes to reduce, or `None` for all.
        keepdims: Whether the reduced axes stay, with size 1.

    Example:
        >>> ht.count_nonzero(ht.asarray([[3, 1], [2, 0]]), axis=1).tolist()
        [2, 1]
    """
    return sum(x.astype(DType.bool), axis, keepdims=keepdims)


@operation
def cumsum(x: Tensor, /, axis: int | None = None, *, dtype: DType | None = None) -> Tensor:
    """The running sum along an axis.

    Args:
        x: The tensor. A `bool` one counts as `int32`.
        axis: The axis to accumulate along, or `None` to flatten the tensor first.
        dtype: The dtype to convert the elements to first.

    Example:
        >>> ht.cumsum(ht.asarray([1, 2, 3, 4])).tolist()
        [1, 3, 6, 10]
    """
    return _scan(_as_numbers(x, dtype), Reduction.SUM, axis, False)


@operation
def cumprod(x: Tensor, /, axis: int | None = None, *, dtype: DType | None = None) -> Tensor:
    """The running product along an axis.

    Args:
        x: The tensor. A `bool` one counts as `int32`.
        axis: The axis to accumulate along, or `None` to flatten the tensor first.
        dtype: The dtype to convert the elements to first.

    Example:
        >>> ht.cumprod(ht.asarray([1, 2, 3, 4])).tolist()
        [1, 2, 6, 24]
    """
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
    """The running sum along an axis: the array API's form of `cumsum`.

    Args:
        x: The tensor. A `bool` one counts as `int32`.
        axis: The axis to accumulate along. A vector needs none.
        dtype: The dtype to convert the elements to first.
        include_initial: Whether the result starts with 0, and is one longer.

    Example:
        >>> ht.cumulative_sum(ht.asarray([1, 2, 3]), include_initial=True).tolist()
        [0, 1, 3, 6]
    """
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
    """The running product along an axis: the array API's form of `cumprod`.

    Args:
        x: The tensor. A `bool` one counts as `int32`.
        axis: The axis to accumulate along. A vector needs none.
        dtype: The dtype to convert the elements to first.
        include_initial: Whether the result starts with 1, and is one longer.

    Example:
        >>> ht.cumulative_prod(ht.asarray([2, 3, 4]), include_initial=True).tolist()
        [1, 2, 6, 24]
    """
    return _scan(_as_numbers(x, dtype), Reduction.PROD, axis, include_initial)


def _scan(x: Tensor, reduction: Reduction, axis: int | None, include_initial: bool) -> Tensor:
    x, axis = (x.flatten(), 0) if axis is None else (x, as_axis(axis, x.ndim))
    totals = build.scan(node_of(x), reduction, axis)
    widths = [(int(include_initial and at == axis), 0) for at in range(x.ndim)]
    return Tensor(build.pad(totals, widths, int(reduction is Reduction.PROD)))
