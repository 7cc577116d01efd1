"""The norm is built for the model width but applied to the hidden layer."""

from __future__ import annotations

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


class NormedMLP(nn.Module):
    def __init__(self, dim: int) -> None:
        self.up = nn.Linear(dim, 4 * dim)
        self.norm = nn.LayerNorm(dim)
        self.down = nn.Linear(4 * dim, dim)

    def __call__(self, x: Float[Tensor, "b t dim"]) -> Float[Tensor, "b t dim"]:
        # error: 4*dim is not dim (LayerNorm.dim) [shape]
        hidden = self.norm(nn.gelu(self.up(x)))
        return x + self.down(hidden)


def main() -> None:
    print(NormedMLP(3)(ht.random.normal((2, 5, 3))).shape)


if __name__ == "__main__":
    main()
