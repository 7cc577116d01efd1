"""The keys are not transposed before the product."""

import math

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


def attend(
    q: Float[Tensor, "b t e"], k: Float[Tensor, "b s e"], v: Float[Tensor, "b s f"]
) -> Float[Tensor, "b t f"]:
    # error: matmul: cannot multiply "b t e" by "b s e": inner sizes e and s differ [shape]
    scores = q @ k / math.sqrt(q.shape[-1])
    return nn.softmax(scores, axis=-1) @ v


def main() -> None:
    q = ht.random.normal((2, 3, 4))
    k = ht.random.normal((2, 5, 4))
    v = ht.random.normal((2, 5, 6))
    print(attend(q, k, v).shape)


if __name__ == "__main__":
    main()
