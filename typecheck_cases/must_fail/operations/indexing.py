"""Indices and writes that do not fit."""

from jaxtyping import Bool, Float, Float16, Float32, Int

import hesper_typed as ht
from hesper_typed import Tensor


def too_many_indices(x: Float[Tensor, "t d"]) -> object:
    return x[0, 0, 0]  # error: 3 axes are indexed, but "t d" has 2 [shape]


def past_a_literal_size(x: Float[Tensor, "n 4"]) -> object:
    return x[:, 4]  # error: 4 is out of range for the 4 of "n 4" [shape]


def past_a_named_size(x: Float[Tensor, "n d"]) -> object:
    return x[len(x)]  # error: n is out of range [shape]


def floating_index(x: Float[Tensor, "n d"], at: Float[Tensor, "k"]) -> object:
    return x[at]  # error: an index must be integer or bool, not floating [dtype]


def mask_of_the_other_axis(x: Float[Tensor, "n d"], keep: Bool[Tensor, "d"]) -> object:
    return x[keep]  # error: the mask "d" does not match the "n" of "n d" [shape]


def unshifted(x: Float[Tensor, "b t"]) -> object:
    return x[:, 1:] - x  # error: t-1 is not t [shape]


def write_of_another_width(x: Float[Tensor, "n d"], row: Float[Tensor, "e"]) -> None:
    x[0] = row  # error: assignment: cannot broadcast "e" to "d" [shape]


def write_of_another_dtype(x: Float32[Tensor, "n d"], row: Float16[Tensor, "d"]) -> None:
    x[0] = row  # error: convert it with `.astype(ht.float32)` [dtype]


def write_of_a_fraction(x: Int[Tensor, "n"]) -> None:
    x[0] = 0.5  # error: cannot mix a float with int32 [dtype]


def take_by_mask(x: Float[Tensor, "n"], keep: Bool[Tensor, "n"]) -> object:
    return ht.take(x, keep)  # error: take: expected integer, got bool [dtype]


def take_along_axis_by_vector(x: Float[Tensor, "n c"], labels: Int[Tensor, "n"]) -> object:
    return ht.take_along_axis(x, labels, axis=1)  # error: must have the same rank [shape]


def index_add_of_other_rows(
    x: Float[Tensor, "n d"], at: Int[Tensor, "k"], rows: Float[Tensor, "m d"]
) -> object:
    return ht.index_add(x, at, rows)  # error: m is not k [shape]


def nonzero_of_a_scalar(x: Float[Tensor, "n"]) -> object:
    return ht.nonzero(x.sum())  # error: has rank 0 [shape]


def indices_of_two_lengths(
    x: Float[Tensor, "h w"], i: Int[Tensor, " n"], j: Int[Tensor, " m"]
) -> object:
    # error: cannot broadcast [shape]
    return ht.index_add(x, (i, j), 1.0)


def more_indices_than_axes(x: Float[Tensor, "h w"], i: Int[Tensor, " n"]) -> object:
    # error: does not have 2 axes to index [shape]
    return ht.index_add(x, (i, i), 1.0, axis=1)


def mean_of_integers(x: Int[Tensor, "h w"], i: Int[Tensor, " n"]) -> object:
    # error: index_reduce: expected floating [dtype]
    return ht.index_reduce(x, i, 1, "mean")


def scatter_of_other_values(
    x: Float[Tensor, "b v"], i: Int[Tensor, "b t"], y: Float[Tensor, "b s"]
) -> object:
    # error: s is not t [shape]
    return ht.scatter_reduce(x, i, y, "max")
