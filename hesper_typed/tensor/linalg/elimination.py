"""Gaussian elimination, back substitution and the Cholesky factorisation, on `float32` batches.

Each is unrolled into a step for each column. A step masks the whole matrix and does not slice what
is left of it, so all steps have one form and share their kernels.
"""

import math

from hesper_typed import tensor as ht
from hesper_typed.graph import build
from hesper_typed.tensor.core import Tensor
from hesper_typed.tensor.handle import node_of
from hesper_typed.tensor.linalg.products import diagonal
from hesper_typed.tensor.operands import check_positions


def triangulate(system: Tensor) -> Tensor:
    """Elimination with partial pivoting of `*batch n n+k`: matrices beside right-hand sides.

    The result has the same solutions and determinants, once it is taken to be zero below the
    diagonal. A singular matrix leaves a zero on the diagonal.
    """
    *batch, n, width = system.shape
    count = math.prod(batch)
    check_positions(count * n)
    matrices = system.reshape(count, n, width)
    rows, first_rows = ht.arange(n)[:, None], ht.arange(count)[:, None] * n
    for k in range(n - 1):
        best = ht.where(rows < k, -1.0, abs(matrices[:, :, k : k + 1])).argmax(1)
        table = node_of(matrices.reshape(count * n, width))
        pivot_row = Tensor(build.gather(table, node_of(first_rows + best), axis=0))
        # The row that makes way is negated, so the exchange keeps the determinant's sign.
        is_displaced, displaced = rows == best[:, None], -matrices[:, k : k + 1]
        column = ht.where(is_displaced, displaced[:, :, k : k + 1], matrices[:, :, k : k + 1])
        pivot = pivot_row[:, :, k : k + 1]
        factors = column / ht.where(pivot == 0, 1.0, pivot)
        reduced = ht.where(is_displaced, displaced, matrices) - factors * pivot_row
        matrices = ht.where(rows > k, reduced, ht.where(rows == k, pivot_row, matrices))
    return matrices.reshape(system.shape)


def back_substitute(upper: Tensor, pivots: Tensor, sides: Tensor) -> Tensor:
    """Solves for `sides`, with what lies above the diagonal of `upper`, and `pivots` on it."""
    n = upper.shape[-1]
    rows, scaled = ht.arange(n)[:, None], upper / pivots[..., None, :]
    for k in reversed(range(1, n)):
        sides = ht.where(rows < k, sides - scaled[..., k : k + 1] * sides[..., k : k + 1, :], sides)
    return sides / pivots[..., None]


def lower_cholesky(matrices: Tensor) -> Tensor:
    """The factor of each matrix, from its lower triangle, or NaNs if it has none."""
    n = matrices.shape[-1]
    columns = ht.arange(n)
    for k in range(n - 1):
        column = matrices[..., k : k + 1]
        reduced = matrices - column * (column.mT / column[..., k : k + 1, :])
        matrices = ht.where(columns > k, reduced, matrices)
    pivots = diagonal(matrices)[..., None, :]
    is_definite = (pivots > 0).all(-1, keepdims=True)
    return ht.where(is_definite, ht.tril(matrices / ht.sqrt(pivots)), math.nan)
