# mypy: enable-error-code="shape-assumed"
"""Reshapes and transposes that do not fit."""

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor


def square_map(x: Float[Tensor, "b c h w"], b: int, c: int, h: int) -> object:
    return x.reshape(b, c, h * h)  # error: b*c*h*w elements are not b*c*h*h [shape]


def unrelated_head_size(x: Float[Tensor, "t d"], t: int, heads: int, e: int) -> object:
    # error: d is taken to be heads*e [shape-assumed]
    return ht.reshape(x, (t, heads, e))


def two_unknown_sizes(x: Float[Tensor, "n d"]) -> object:
    return x.reshape(-1, -1)  # error: only one size of "-1 -1" may be -1 [shape]


def uneven(x: Float[Tensor, "3 5"]) -> object:
    return x.reshape(2, -1)  # error: 15 elements do not divide by 2 [shape]


def heads_merged_in_place(x: Float[Tensor, "b heads t e"], b: int, t: int) -> object:
    # error: "b heads t e" to "b t heads*e" scrambles the axes [shape-order]
    return x.reshape(b, t, -1)


def reshape_for_transpose(x: Float[Tensor, "n d"], n: int, d: int) -> object:
    return x.reshape(d, n)  # error: scrambles the axes [shape-order]


def channels_last_by_reshape(x: Float[Tensor, "b 3 h w"], b: int, h: int, w: int) -> object:
    return x.reshape(b, h * w, 3)  # error: scrambles the axes [shape-order]


def flatten_of_another_image(x: Float[Tensor, "b 3 32 32"]) -> object:
    return x.reshape(-1, 3 * 28 * 28)  # error: each of the b has 3072 elements [shape-order]


def flatten_backwards(x: Float[Tensor, "b t d"]) -> object:
    return ht.flatten(x, 2, 1)  # error: axis 2 of "b t d" comes after axis 1 [shape]


def transpose_as_in_pytorch(x: Float[Tensor, "b t d"]) -> object:
    return x.transpose(1, 2)  # error: to exchange two, use `swapaxes` [shape]


def permute_dims_repeats(x: Float[Tensor, "b t d"]) -> object:
    return ht.permute_dims(x, (0, 1, 1))  # error: name an axis of "b t d" twice [shape]


def swapaxes_past_the_end(x: Float[Tensor, "t d"]) -> object:
    return ht.swapaxes(x, 1, 2)  # error: swapaxes: axis 2 is out of range for "t d" [shape]


def batched_t(x: Float[Tensor, "b t d"]) -> object:
    return x.T  # error: `.mT` exchanges the last two axes [shape]


def vector_mt(x: Float[Tensor, "d"]) -> object:
    return x.mT  # error: mT: "d" has rank 1 [shape]


def matrix_transpose_of_a_vector(x: Float[Tensor, "d"]) -> object:
    return ht.matrix_transpose(x)  # error: "d" has rank 1 [shape]


def moveaxis_past_the_end(x: Float[Tensor, "t d"]) -> object:
    return ht.moveaxis(x, 0, 2)  # error: axis 2 is out of range [shape]


def expand_dims_past_the_end(x: Float[Tensor, "t d"]) -> object:
    return ht.expand_dims(x, axis=3)  # error: axis 3 is out of range for a new axis [shape]


def squeeze_of_a_named_axis(x: Float[Tensor, "t d"]) -> object:
    return ht.squeeze(x, axis=0)  # error: t is taken to be 1 [shape-assumed]


def squeeze_of_a_long_axis(x: Float[Tensor, "3 d"]) -> object:
    return ht.squeeze(x, axis=0)  # error: axis 0 of "3 d" is 3, not 1 [shape]


def broadcast_to_fewer(x: Float[Tensor, "t d"], d: int) -> object:
    return ht.broadcast_to(x, (d,))  # error: which has fewer axes [shape]


def broadcast_arrays_apart(x: Float[Tensor, "t"], y: Float[Tensor, "d"]) -> object:
    return ht.broadcast_arrays(x, y)  # error: t is not d [shape]


def rearrange_of_other_rank(x: Float[Tensor, "b t d"]) -> object:
    return ht.rearrange(x, "b h t e -> b t (h e)")  # error: names 4 axes, but "b t d" has 3 [shape]


def rearrange_without_a_size(x: Float[Tensor, "t d"]) -> object:
    return ht.rearrange(x, "t (h e) -> h t e")  # error: cannot work out both h and e [shape]


def rearrange_that_drops(x: Float[Tensor, "t d"]) -> object:
    return ht.rearrange(x, "t d -> t")  # error: d is on one side only [shape]


def rearrange_uneven(x: Float[Tensor, "t 10"]) -> object:
    return ht.rearrange(x, "t (h e) -> h t e", h=4)  # error: 4 does not divide it [shape]


def item_of_any_number(x: Float[Tensor, "n"]) -> object:
    return x.item()  # error: n is taken to be 1 [shape-assumed]


def item_of_many(x: Float[Tensor, "n 2"]) -> object:
    return x.item()  # error: item: expected one element, got "n 2" [shape]


def float_of_many(x: Float[Tensor, "3"]) -> object:
    return float(x)  # error: expected one element [shape]


def truth_of_many(x: Float[Tensor, "3"]) -> object:
    return bool(x > 0)  # error: use `.any()` or `.all()` [shape]


def length_of_a_scalar(x: Float[Tensor, "n"]) -> object:
    return len(x.sum())  # error: len: "" has rank 0 [shape]


def expect_another_rank(x: Float[Tensor, "n d"]) -> object:
    return x.expect("n")  # error: the ranks differ [shape]
