"""Joins and cuts that do not fit."""

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor


def concat_on_the_wrong_axis(past: Float[Tensor, "b s d"], x: Float[Tensor, "b t d"]) -> object:
    return ht.concat([past, x], axis=-1)  # error: on axis 1, s is not t [shape]


def concat_of_two_ranks(x: Int[Tensor, "b t"], last: Int[Tensor, "b"]) -> object:
    return ht.concat([x, last])  # error: the ranks differ [shape]


def concat_of_two_dtypes(x: Float[Tensor, "n"], y: Int[Tensor, "n"]) -> object:
    return ht.concat([x, y])  # error: concat: cannot mix floating "n" with int32 "n" [dtype]


def stack_of_two_lengths(x: Float[Tensor, "n"], y: Float[Tensor, "m"]) -> object:
    return ht.stack([x, y])  # error: stack: cannot join "n" and "m" [shape]


def unstack_past_the_end(x: Float[Tensor, "n 2"]) -> object:
    return ht.unstack(x, axis=2)  # error: axis 2 is out of range [shape]


def split_unevenly(x: Float[Tensor, "n 10"]) -> object:
    return ht.split(x, 3, axis=1)  # error: into 3 equal parts: its size is 10 [shape]


def repeat_without_an_axis(x: Float[Tensor, "n d"]) -> Float[Tensor, "2*n d"]:
    return ht.repeat(x, 2)  # error: "2*n*d" [shape]


def repeat_with_too_few_counts(x: Float[Tensor, "n 3"]) -> object:
    return ht.repeat(x, [1, 2], axis=1)  # error: there are 2 counts for 3 elements [shape]


def tile_on_the_last_axis(x: Float[Tensor, "n d"]) -> Float[Tensor, "2*n d"]:
    return ht.tile(x, (2,))  # error: "n 2*d" [shape]


def pad_of_too_few_axes(x: Float[Tensor, "b t d"]) -> object:
    return ht.pad(x, ((1, 1), (0, 0)))  # error: needs a pair of widths for each axis, not 2 [shape]


def roll_with_spare_shifts(x: Float[Tensor, "h w"]) -> object:
    return ht.roll(x, (1, 2, 3), axis=(0, 1))  # error: there are 3 shifts for 2 axes [shape]


def flip_past_the_end(x: Float[Tensor, "h w"]) -> object:
    return ht.flip(x, axis=2)  # error: flip: axis 2 is out of range [shape]


def diff_is_shorter(x: Float[Tensor, "t"]) -> Float[Tensor, "t"]:
    return ht.diff(x)  # error: got "t-1" [shape]
