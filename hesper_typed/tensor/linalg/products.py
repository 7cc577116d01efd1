"""Diagonals, traces and cross products."""

from hesper_typed import tensor as ht
from hesper_typed.shapes.dtypes import DType
from hesper_typed.tensor.core import Tensor
from hesper_typed.tensor.operation import operation


@operation
def diagonal(x: Tensor, /, *, offset: int = 0) -> Tensor:
    """A diagonal of each matrix of `*batch m n`, as the last axis of the result.

    Args:
        x: Matrices of any dtype.
        offset: How far above the main diagonal it lies, or below if negative.

    Example:
        >>> ht.linalg.diagonal(ht.arange(6).reshape(2, 3), offset=1).tolist()
        [1, 5]
    """
    m, n = x.shape[-2:]
    row, column = max(-offset, 0), max(offset, 0)
    length = max(min(m - row, n - column), 0)
    return x.flatten(-2)[..., row * n + column :: n + 1][..., :length]


@operation
def trace(x: Tensor, /, *, offset: int = 0, dtype: DType | None = None) -> Tensor:
    """The sum of a diagonal of each matrix of `*batch m n`.

    Args:
        x: Numeric matrices.
        offset: How far above the main diagonal it lies, or below if negative.
        dtype: The dtype to convert the elements to first.

    Example:
        >>> ht.linalg.trace(ht.asarray([[1, 2], [3, 4]])).item()
        5
    """
    return diagonal(x, offset=offset).sum(-1, dtype=dtype)


@operation
def cross(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """The cross products of vectors of three elements.

    Args:
        x1: A numeric tensor.
        x2: A tensor of the same dtype. Its other axes broadcast with those of `x1`.
        axis: The axis of the vectors, which has size 3 in both. If their ranks differ, it is
            negative.

    Example:
        >>> ht.linalg.cross(ht.asarray([1, 0, 0]), ht.asarray([0, 1, 0])).tolist()
        [0, 0, 1]
    """
    a, b = (x.astype(DType.float32) if x.dtype is DType.float16 else x for x in (x1, x2))
    forwards = ht.roll(a, -1, axis) * ht.roll(b, 1, axis)
    return (forwards - ht.roll(a, 1, axis) * ht.roll(b, -1, axis)).astype(x1.dtype)
