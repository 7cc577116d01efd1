from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor


@ht.jit
def _apply(x: Float[Tensor, "n d"], weight: Float[Tensor, "d e"]) -> Float[Tensor, "n e"]:
    return x @ weight


def main() -> None:
    _apply(ht.ones((2, 5)), ht.ones((4, 3)))  # error: d is 5, not 4 [shape]
