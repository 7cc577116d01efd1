"""The causal mask covers the new keys but not the cached ones."""

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


def weights(
    q: Float[Tensor, "b t e"], k: Float[Tensor, "b t e"], cached: Float[Tensor, "b past e"]
) -> Float[Tensor, "b t past+t"]:
    t, past = q.shape[1], cached.shape[1]
    keys = ht.concat((cached, k), axis=1)
    allowed = ht.tril(ht.ones((t, t), dtype=ht.bool), k=past)
    # error: where: cannot broadcast "t t" with "b t past+t": on axis -1, t is not past+t [shape]
    scores = ht.where(allowed, q @ keys.mT, -1e9)
    return nn.softmax(scores)


def main() -> None:
    q, k = ht.random.normal((2, 3, 4)), ht.random.normal((2, 3, 4))
    print(weights(q, k, ht.random.normal((2, 5, 4))).shape)


if __name__ == "__main__":
    main()
