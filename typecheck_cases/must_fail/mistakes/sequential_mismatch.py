"""The last layer does not take the width that the first one gives."""

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


class Perceptron(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # error: in_features is Linear.in_features, 16, not 32 [shape]
        self.net = nn.Sequential(nn.Linear(12, 32), nn.relu, nn.Linear(16, 3))

    def __call__(self, x: Float[Tensor, "batch 12"]) -> Float[Tensor, "batch 3"]:
        return self.net(x)  # raises


def main() -> None:
    print(Perceptron()(ht.ones((5, 12))).shape)


if __name__ == "__main__":
    main()
