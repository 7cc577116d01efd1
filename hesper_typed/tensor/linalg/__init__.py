"""Linear algebra on batches of matrices, spelt as in the array API's `linalg` extension."""

from hesper_typed.tensor import matmul, matrix_transpose, outer, tensordot, vecdot
from hesper_typed.tensor.linalg.norms import matrix_norm, vector_norm
from hesper_typed.tensor.linalg.products import cross, diagonal, trace
from hesper_typed.tensor.linalg.solvers import SlogdetResult, cholesky, det, inv, slogdet, solve

__all__ = [
    "SlogdetResult",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_transpose",
    "outer",
    "slogdet",
    "solve",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
