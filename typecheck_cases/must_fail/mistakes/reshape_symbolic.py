"""The feature map is assumed to be square."""

from __future__ import annotations

import jaxtyping as jt

import hesper_typed as ht


def to_tokens(features: jt.Float[ht.Tensor, "b c h w"]) -> jt.Float[ht.Tensor, "b h*w c"]:
    b, c, h, _ = features.shape
    # error: cannot reshape "b c h w" to "b c h*h": b*c*h*w elements are not b*c*h*h [shape]
    flat = features.reshape((b, c, h * h))
    return ht.permute_dims(flat, (0, 2, 1))


def main() -> None:
    print(to_tokens(ht.zeros((2, 3, 4, 5))).shape)


if __name__ == "__main__":
    main()
