"""The hidden layers are built with the stem's input width."""

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


class Tower(nn.Module):
    def __init__(self, d: int, width: int, depth: int = 3) -> None:
        self.stem = nn.Linear(d, width)
        self.layers = [nn.Linear(d, width) for _ in range(depth)]

    def __call__(self, x: Float[Tensor, "n d"]) -> Float[Tensor, "n width"]:
        x = self.stem(x)
        for layer in self.layers:
            x = nn.silu(layer(x))  # error: Linear.in_features is d, not width [shape]
        return x


def main() -> None:
    print(Tower(4, 6)(ht.random.normal((5, 4))).shape)


if __name__ == "__main__":
    main()
