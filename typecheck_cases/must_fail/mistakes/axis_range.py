"""The softmax names an axis that pooling has removed."""

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


def classify(
    tokens: Float[Tensor, "b t d"], w: Float[Tensor, "d classes"]
) -> Float[Tensor, "b classes"]:
    logits = ht.mean(tokens, axis=1) @ w
    # error: softmax: axis 2 is out of range for "b classes", of rank 2 [shape]
    return nn.softmax(logits, axis=2)


def main() -> None:
    print(classify(ht.random.normal((2, 5, 4)), ht.random.normal((4, 3))).shape)


if __name__ == "__main__":
    main()
