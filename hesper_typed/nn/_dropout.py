"""Dropout."""

from jaxtyping import Float

from hesper_typed import tensor as ht
from hesper_typed.module.base import Module
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.operation import operation


@operation
def dropout(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """Zeroes each element with probability `p`, and scales the others to keep the mean."""
    _check_probability(p)
    if not training or p == 0:
        return x.copy()
    is_kept = ht.random.uniform(x.shape) >= p
    return ht.where(is_kept, x * (1 / (1 - p) if p < 1 else 0.0), 0.0)


class Dropout(Module):
    """`dropout` while training, and nothing after `eval()`."""

    def __init__(self, p: float = 0.5) -> None:
        _check_probability(p)
        self.p = p

    def __call__(self, x: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
        return dropout(x, self.p, self.training)


def _check_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout needs a probability from 0 to 1, got {p}")
