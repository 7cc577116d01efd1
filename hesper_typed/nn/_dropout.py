"""Dropout."""

from jaxtyping import Float

from hesper_typed import tensor as ht
from hesper_typed.module.base import Module
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.operation import operation


@operation
def dropout(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """Zeroes elements at random, and scales the others by `1 / (1 - p)` to keep the mean.

    Args:
        x: A floating tensor of any shape.
        p: The probability of zeroing an element, from 0 to 1.
        training: If false, the values pass unchanged.

    Example:
        >>> sorted(set(nn.dropout(ht.ones(100), p=0.5).tolist()))
        [0.0, 2.0]
    """
    check_probability(p)
    if not training or p == 0:
        return x.copy()
    is_kept = ht.random.uniform(x.shape) >= p
    return ht.where(is_kept, x * (1 / (1 - p) if p < 1 else 0.0), 0.0)


class Dropout(Module):
    """Applies `dropout` while training, and passes its input unchanged after `eval()`.

    Args:
        p: The probability of zeroing an element, from 0 to 1.

    Example:
        >>> layer = nn.Dropout(0.5)
        >>> sorted(set(layer(ht.ones(100)).tolist()))
        [0.0, 2.0]
        >>> layer.eval()(ht.ones(3)).tolist()
        [1.0, 1.0, 1.0]
    """

    def __init__(self, p: float = 0.5) -> None:
        check_probability(p)
        self.p = p

    def __call__(self, x: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
        return dropout(x, self.p, self.training)


def check_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout needs a probability from 0 to 1, got {p}")
