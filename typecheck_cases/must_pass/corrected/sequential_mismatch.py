"""A perceptron built as a pipeline."""

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


class Perceptron(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Linear(12, 32), nn.relu, nn.Linear(32, 3))

    def __call__(self, x: Float[Tensor, "batch 12"]) -> Float[Tensor, "batch 3"]:
        return self.net(x)


def main() -> None:
    print(Perceptron()(ht.ones((5, 12))).shape)


if __name__ == "__main__":
    main()
