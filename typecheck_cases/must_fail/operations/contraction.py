"""Products whose inner sizes or dtypes differ."""

from jaxtyping import Float, Float16, Float32, Int

import hesper_typed as ht
from hesper_typed import Tensor


def keys_not_transposed(q: Float[Tensor, "b t e"], k: Float[Tensor, "b s e"]) -> object:
    return q @ k  # error: inner sizes e and s differ; did you mean `.mT` on the right? [shape]


def tied_head_not_transposed(
    x: Float[Tensor, "*batch d"], table: Float[Tensor, "vocab d"]
) -> object:
    return x @ table  # error: inner sizes d and vocab differ [shape]


def left_not_transposed(x: Float[Tensor, "n d"], y: Float[Tensor, "n e"]) -> object:
    return ht.matmul(x, y)  # error: did you mean `.mT` on the left? [shape]


def batches_differ(x: Float[Tensor, "a t e"], y: Float[Tensor, "b e s"]) -> object:
    return x @ y  # error: in the batches, cannot broadcast "a" with "b" [shape]


def half_weights(x: Float32[Tensor, "n d"], w: Float16[Tensor, "d e"]) -> object:
    return x @ w  # error: matmul: cannot mix float32 "n d" with float16 "d e" [dtype]


def outer_of_two_dtypes(x: Float[Tensor, "n"], y: Int[Tensor, "m"]) -> object:
    return ht.outer(x, y)  # error: outer: cannot mix [dtype]


def vecdot_of_two_lengths(x: Float[Tensor, "n d"], y: Float[Tensor, "n e"]) -> object:
    return ht.vecdot(x, y)  # error: inner sizes d and e differ [shape]


def tensordot_of_two_lengths(x: Float[Tensor, "n d"], y: Float[Tensor, "e m"]) -> object:
    return ht.tensordot(x, y, axes=1)  # error: inner sizes d and e differ [shape]


def einsum_label_of_two_sizes(x: Float[Tensor, "n d"], w: Float[Tensor, "e d"]) -> object:
    return ht.einsum("ij,jk->ik", x, w)  # error: j is d in "n d", but e in "e d" [shape]


def einsum_of_other_rank(x: Float[Tensor, "b t d"]) -> object:
    return ht.einsum("ij->j", x)  # error: "ij" names 2 axes, but "b t d" has 3 [shape]


def einsum_with_a_new_label(x: Float[Tensor, "n d"]) -> object:
    return ht.einsum("ij->k", x)  # error: the result has k, but no operand does [shape]


def einsum_short_of_a_tensor(x: Float[Tensor, "n d"]) -> object:
    return ht.einsum("ij,jk->ik", x)  # error: takes 2 tensors, not 1 [shape]
