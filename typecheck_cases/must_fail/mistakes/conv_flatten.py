"""The head's width forgets that an unpadded convolution shrinks the image."""

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(1, 9, kernel_size=3)
        self.head = nn.Linear(9 * 6 * 8, 10)

    def __call__(self, x: Float[Tensor, "b 1 12 16"]) -> Float[Tensor, "b 10"]:
        x = nn.max_pool2d(nn.relu(self.conv(x)), 2)
        x = x.flatten(1)
        return self.head(x)  # error: in_features is Linear.in_features, 432, not 315 [shape]


def main() -> None:
    print(Classifier()(ht.random.normal((4, 1, 12, 16))).shape)


if __name__ == "__main__":
    main()
