"""A half-width table is applied to the whole vector."""

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor


def rotate(
    x: Float[Tensor, "b t e"], cos: Float[Tensor, "t e//2"], sin: Float[Tensor, "t e//2"]
) -> Float[Tensor, "b t e"]:
    half = x.shape[-1] // 2
    first, second = x[..., :half], x[..., half:]
    turned = ht.concat([-second * sin, first * sin], axis=-1)
    # error: multiply: cannot broadcast "b t e" with "t e//2": on axis -1, e is not e//2 [shape]
    return x * cos + turned


def main() -> None:
    angles = ht.random.uniform((5, 4), low=0.0, high=3.0)
    print(rotate(ht.random.normal((3, 5, 8)), ht.cos(angles), ht.sin(angles)).shape)


if __name__ == "__main__":
    main()
