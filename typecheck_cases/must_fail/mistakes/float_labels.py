"""The labels are created with the default floating dtype."""

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


def contrastive_loss(
    similarity: Float[Tensor, "n candidates"], temperature: float = 0.1
) -> Float[Tensor, ""]:
    labels = ht.zeros((similarity.shape[0],))
    # error: cross_entropy: argument "labels": expected integer, got float32 "n" [dtype]
    return nn.cross_entropy(similarity / temperature, labels)


def main() -> None:
    print(contrastive_loss(ht.random.normal((4, 6))).item())


if __name__ == "__main__":
    main()
