"""Multi-head self-attention. `hesper check` follows every shape in it."""

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


class Attention(nn.Module):
    def __init__(self, d: int, heads: int) -> None:
        assert d % heads == 0
        self.heads = heads
        self.qkv = nn.Linear(d, 3 * d)
        self.out = nn.Linear(d, d)

    def __call__(self, x: Float[Tensor, "b t d"]) -> Float[Tensor, "b t d"]:
        b, t, d = x.shape
        q, k, v = (
            part.reshape(b, t, self.heads, d // self.heads).swapaxes(1, 2)
            for part in ht.split(self.qkv(x), 3, axis=-1)
        )
        scores = q @ k.mT * (d // self.heads) ** -0.5
        y = nn.softmax(scores) @ v
        return self.out(y.swapaxes(1, 2).reshape(b, t, d))


if __name__ == "__main__":
    print(Attention(d=64, heads=4)(ht.random.normal((2, 10, 64))).numpy().shape, "on", ht.device())
