"""Keys and values are cut by the query head count, which shrinks their head size."""

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


class GroupedAttention(nn.Module):
    def __init__(self, d: int, heads: int, kv_heads: int, e: int) -> None:
        self.heads = heads
        self.kv_heads = kv_heads
        self.wq = nn.Linear(d, heads * e)
        self.wk = nn.Linear(d, kv_heads * e)
        self.wv = nn.Linear(d, kv_heads * e)

    def __call__(self, x: Float[Tensor, "b t d"]) -> Float[Tensor, "b heads t e"]:
        b, t, _ = x.shape
        q = self.wq(x).reshape(b, t, self.heads, -1).swapaxes(1, 2)
        k = self.wk(x).reshape(b, t, self.heads, -1).swapaxes(1, 2)
        v = self.wv(x).reshape(b, t, self.heads, -1).swapaxes(1, 2)
        return nn.attention(q, k, v, causal=True)  # error: kv_heads*e//heads is not e [shape]


def main() -> None:
    layer = GroupedAttention(d=7, heads=4, kv_heads=2, e=6)
    print(layer(ht.random.normal((9, 5, 7))).shape)


if __name__ == "__main__":
    main()
