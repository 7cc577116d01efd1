"""The reduced axis is dropped, so the norms line up with the columns."""

from jaxtyping import Float32

import hesper_typed as ht
from hesper_typed import Tensor


def normalize(x: Float32[Tensor, "rows cols"], eps: float = 1e-6) -> Float32[Tensor, "rows cols"]:
    norms = ht.sqrt(ht.sum(x * x, axis=-1))
    # error: divide: cannot broadcast "rows cols" with "rows": on axis -1, cols is not rows [shape]
    return x / (norms + eps)


def main() -> None:
    print(normalize(ht.random.normal((4, 7))).shape)


if __name__ == "__main__":
    main()
