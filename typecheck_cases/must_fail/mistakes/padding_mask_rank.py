"""The mask is one axis short, so its batch lines up with the heads."""

from jaxtyping import Bool, Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


def attend(
    x: Float[Tensor, "b heads t e"], is_token: Bool[Tensor, "b t"]
) -> Float[Tensor, "b heads t e"]:
    mask = is_token[:, None, :]
    # error: cannot broadcast "b 1 t" to "b heads t t": on axis -3, b is not heads [shape]
    return nn.attention(x, x, x, mask=mask)


def main() -> None:
    tokens = ht.random.randint(0, 9, (2, 5))
    print(attend(ht.random.normal((2, 3, 5, 4)), tokens > 0).shape)


if __name__ == "__main__":
    main()
