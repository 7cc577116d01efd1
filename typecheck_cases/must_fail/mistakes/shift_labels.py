"""The logits are shifted but the labels are not."""

from jaxtyping import Float, Int32

import hesper_typed as ht
from hesper_typed import Tensor, nn


@ht.checked
def next_token_loss(
    logits: Float[Tensor, "b t vocab"], tokens: Int32[Tensor, "b t"]
) -> Float[Tensor, ""]:
    predictions = logits[:, :-1]
    targets = tokens
    # error: cross_entropy of logits "b t-1 vocab" needs labels "b t-1", got "b t" [shape]
    return nn.cross_entropy(predictions, targets)


def main() -> None:
    tokens = ht.random.randint(0, 11, (3, 6))
    print(next_token_loss(ht.random.normal((3, 6, 11)), tokens).item())


if __name__ == "__main__":
    main()
