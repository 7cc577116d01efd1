"""`ht.linalg` keeps track of batches and matrices."""

from jaxtyping import Float, Float16, Int

import hesper_typed as ht
from hesper_typed import Tensor


def norms(x: Float16[Tensor, "*b m n"]) -> Float16[Tensor, "*b"]:
    rows = ht.linalg.vector_norm(x, axis=-1, keepdims=True, ord=ht.inf)  # shape: float16 *b m 1
    whole = ht.linalg.vector_norm(x / rows)  # shape: float16 ()
    return ht.linalg.matrix_norm(x * whole, ord=1)  # shape: float16 *b


def diagonals(x: Int[Tensor, "b n n"]) -> Int[Tensor, "b n"]:
    above = ht.linalg.diagonal(ht.ones((3, 5)), offset=3)  # shape: 2
    traces = ht.linalg.trace(x, offset=len(above))  # shape: b
    return ht.linalg.diagonal(x) * traces[:, None]  # shape: b n


def normals(edges: Float[Tensor, "n 3"], up: Float[Tensor, "3"]) -> Float[Tensor, "n 3"]:
    return ht.linalg.cross(edges, up)  # shape: n 3


def systems(a: Float[Tensor, "b n n"], y: Float[Tensor, "n k"]) -> Float[Tensor, "b n"]:
    x = ht.linalg.solve(a, y)  # shape: b n k
    return ht.linalg.solve(ht.linalg.inv(a), x[0, :, 0])  # shape: b n


def determinants(a: Float[Tensor, "*b n n"]) -> Float[Tensor, "*b"]:
    factor = ht.linalg.cholesky(a)  # shape: *b n n
    sign, logarithm = ht.linalg.slogdet(factor)
    signed = sign * logarithm  # shape: *b
    determinant = ht.linalg.det(a) + signed  # shape: *b
    return determinant + ht.linalg.slogdet(a).logabsdet
