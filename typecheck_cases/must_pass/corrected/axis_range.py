"""Class probabilities from pooled tokens."""

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


def classify(
    tokens: Float[Tensor, "b t d"], w: Float[Tensor, "d classes"]
) -> Float[Tensor, "b classes"]:
    logits = ht.mean(tokens, axis=1) @ w
    return nn.softmax(logits, axis=1)


def main() -> None:
    print(classify(ht.random.normal((2, 5, 4)), ht.random.normal((4, 3))).shape)


if __name__ == "__main__":
    main()
