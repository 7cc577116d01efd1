"""Norms of vectors and matrices."""

import math
from typing import Literal

from hesper_typed import tensor as ht
from hesper_typed.shapes.dtypes import DType
from hesper_typed.tensor.core import Tensor
from hesper_typed.tensor.operands import Sizes
from hesper_typed.tensor.operation import operation


@operation
def vector_norm(
    x: Tensor, /, *, axis: Sizes | None = None, keepdims: bool = False, ord: float = 2
) -> Tensor:
    """The norm `sum(abs(x) ** ord) ** (1 / ord)`, computed in `float32`.

    As in NumPy, it is `inf` where the powers overflow. As in PyTorch, the gradient at a vector of
    zeros is zero.

    Args:
        x: A floating tensor.
        axis: The axis or axes of the vectors, or `None` for all.
        keepdims: Whether the reduced axes stay, with size 1.
        ord: Any number. `inf` and `-inf` give the largest and the smallest magnitude, and 0 the
            count of elements that are not zero.

    Example:
        >>> ht.linalg.vector_norm(ht.asarray([[3.0, 4.0], [0.0, -2.0]]), axis=-1).tolist()
        [5.0, 2.0]
    """
    wide = x.astype(DType.float32)
    if ord == 0:
        norms = (wide != 0).sum(axis, keepdims=keepdims)
    elif ord == 1 or (ord == math.inf and not x.size):
        norms = abs(wide).sum(axis, keepdims=keepdims)
    elif ord == 2:
        norms = root((wide * wide).sum(axis, keepdims=keepdims), 2)
    elif math.isinf(ord):
        norms = (ht.max if ord > 0 else ht.min)(abs(wide), axis, keepdims=keepdims)
    else:
        norms = root(root(abs(wide), 1 / ord).sum(axis, keepdims=keepdims), ord)
    return norms.astype(x.dtype)


@operation
def matrix_norm(
    x: Tensor, /, *, keepdims: bool = False, ord: float | Literal["fro"] = "fro"
) -> Tensor:
    """The norm of each matrix of `*batch m n`, computed in `float32`.

    Args:
        x: Floating matrices.
        keepdims: Whether the last two axes stay, with size 1.
        ord: `"fro"` for the Frobenius norm. 1 gives the largest sum of a column's magnitudes, and
            `inf` of a row's. -1 and `-inf` give the smallest.

    Raises:
        ValueError: `ord` is another, such as 2 or `"nuc"`, which need singular values.

    Example:
        >>> ht.linalg.matrix_norm(ht.asarray([[1.0, -2.0], [3.0, 4.0]]), ord=1).item()
        6.0
    """
    if ord == "fro":
        return vector_norm(x, axis=(-2, -1), keepdims=keepdims)
    if isinstance(ord, str) or abs(ord) not in (1, math.inf):
        raise ValueError(f'matrix_norm: ord must be "fro", 1, -1, inf or -inf, got {ord!r}')
    sums = abs(x.astype(DType.float32)).sum(-2 if abs(ord) == 1 else -1, keepdims=True)
    return vector_norm(sums, axis=(-2, -1), keepdims=keepdims, ord=ord * math.inf).astype(x.dtype)


def root(x: Tensor, degree: float) -> Tensor:
    """`x ** (1 / degree)` for `x >= 0`. At zero its gradient is zero, and never infinite."""
    if degree == 1:
        return x
    safe = ht.where(x == 0, 1.0, x)
    roots = ht.sqrt(safe) if degree == 2 else safe ** (1 / degree)
    return ht.where(x == 0, 0.0 if degree > 0 else math.inf, roots)
