# mypy: enable-error-code="shape-outer"
"""Broadcasts that run, and make a square of what was meant to be a vector."""

from jaxtyping import Float

from hesper_typed import Tensor


def column_less_vector(prediction: Float[Tensor, "n 1"], target: Float[Tensor, "n"]) -> object:
    return prediction - target  # error: "n 1" with "n" broadcasts to "n n" [shape-outer]
