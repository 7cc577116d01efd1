"""Matrix products and `einsum`."""

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor


def products(
    q: Float[Tensor, "b heads t e"],
    k: Float[Tensor, "b 1 s e"],
    w: Float[Tensor, "e d"],
    v: Float[Tensor, "e"],
) -> Tensor:
    y = q @ k.mT  # shape: b heads t s
    y = ht.matmul(q, w)  # shape: b heads t d
    y = q @ v  # shape: b heads t
    y = v @ k.mT  # shape: b 1 s
    y = v @ v  # shape: ()
    y = ht.outer(v, w[0])  # shape: e d
    y = ht.vecdot(q, v)  # shape: b heads t
    y = ht.tensordot(q, w, axes=1)  # shape: b heads t d
    return y


def any_batch(x: Float[Tensor, "*batch d"], w: Float[Tensor, "d e"]) -> Tensor:
    y = x @ w  # shape: *batch e
    y = ht.einsum("...d,de->...e", x, w)  # shape: *batch e
    return y


def equations(
    q: Float[Tensor, "b t heads e"], k: Float[Tensor, "b s heads e"], square: Float[Tensor, "n n"]
) -> Tensor:
    y = ht.einsum("bthe,bshe->bhts", q, k)  # shape: b heads t s
    y = ht.einsum("b t h e -> h b", q)  # shape: heads b
    y = ht.einsum("ii->i", square)  # shape: n
    y = ht.einsum("ij,jk", square, square)  # shape: n n
    return y
