"""Mistakes in making up a fixed length."""

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor


def pad_to_another_length(x: Float[Tensor, "b t"]) -> Float[Tensor, "b 77"]:
    return ht.pad(x, ((0, 0), (0, 100 - x.shape[1])))  # error: got "b 100" [shape]


def pad_by_a_negative_width(x: Float[Tensor, " t"]) -> object:
    return ht.pad(x, (0, -len(x)))  # error: neither negative [shape]


def repeat_a_negative_number_of_times(x: Float[Tensor, " t"]) -> object:
    return ht.repeat(x, -len(x) - 1)  # error: cannot repeat -t-1 times [shape]
