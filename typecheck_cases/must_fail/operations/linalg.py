"""One mistake for each function in `ht.linalg`."""

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor


def norm_of_integers(x: Int[Tensor, "n d"]) -> object:
    # error: vector_norm: expected floating [dtype]
    return ht.linalg.vector_norm(x)


def matrix_norm_of_a_vector(x: Float[Tensor, " n"]) -> object:
    # error: at least 2 axes [shape]
    return ht.linalg.matrix_norm(x)


def diagonal_of_a_vector(x: Float[Tensor, " n"]) -> object:
    # error: at least 2 axes [shape]
    return ht.linalg.diagonal(x)


def trace_of_a_vector(x: Float[Tensor, " n"]) -> object:
    # error: at least 2 axes [shape]
    return ht.linalg.trace(x)


def cross_in_the_plane(x: Float[Tensor, "n 2"]) -> object:
    # error: must have size 3 [shape]
    return ht.linalg.cross(x, x)


def inverse_of_a_rectangle(x: Float[Tensor, "b m n"]) -> object:
    # error: inv: expected square matrices [shape]
    return ht.linalg.inv(x)


def cholesky_of_a_rectangle(x: Float[Tensor, "m n"]) -> object:
    # error: expected square matrices [shape]
    return ht.linalg.cholesky(x)


def determinant_of_integers(x: Int[Tensor, "n n"]) -> object:
    # error: det: expected floating [dtype]
    return ht.linalg.det(x)


def too_large(x: Float[Tensor, "300 300"]) -> object:
    # error: at most 256 rows [shape]
    return ht.linalg.slogdet(x)


def batch_of_vectors(a: Float[Tensor, "b n n"], y: Float[Tensor, "b n"]) -> object:
    # error: a batch of vectors needs `[..., None]` [shape]
    return ht.linalg.solve(a, y)
