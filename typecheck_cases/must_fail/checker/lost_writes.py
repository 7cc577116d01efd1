"""A slice is a value, so that a write to one changes nothing."""

from jaxtyping import Float

from hesper_typed import Tensor


def to_copies(x: Float[Tensor, "n d"]) -> None:
    x[0][0] = 1.0  # error: assigns to a temporary copy...`x[i, j] = v` [lost-write]
    x[0][1:] += 1.0  # error: [lost-write]
    x.T[0] = 1.0  # error: [lost-write]
    x.reshape(-1)[0] = 1.0  # error: [lost-write]


def to_tensors_that_last(x: Float[Tensor, "n d"], xs: list[Float[Tensor, " d"]]) -> None:
    x[0, 0] = 1.0
    x[0] += 1.0
    xs[0][0] = 1.0
    xs[0][1:] += 1.0
