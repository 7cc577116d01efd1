"""Self-attention that ignores padding."""

from jaxtyping import Bool, Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


def attend(
    x: Float[Tensor, "b heads t e"], is_token: Bool[Tensor, "b t"]
) -> Float[Tensor, "b heads t e"]:
    mask = is_token[:, None, None, :]
    return nn.attention(x, x, x, mask=mask)


def main() -> None:
    tokens = ht.random.randint(0, 9, (2, 5))
    print(attend(ht.random.normal((2, 3, 5, 4)), tokens > 0).shape)


if __name__ == "__main__":
    main()
