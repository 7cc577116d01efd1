"""The pattern merges the positions with the head size instead of the heads."""

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor


def merge_heads(
    y: Float[Tensor, "b h t e"], w_out: Float[Tensor, "h*e d"]
) -> Float[Tensor, "b t d"]:
    merged = ht.rearrange(y, "b h t e -> b h (t e)")
    # error: matmul: cannot multiply "b h t*e" by "h*e d": inner sizes t*e and h*e differ [shape]
    return merged @ w_out


def main() -> None:
    y = ht.random.normal((2, 3, 5, 4))
    print(merge_heads(y, ht.random.normal((12, 7))).shape)


if __name__ == "__main__":
    main()
