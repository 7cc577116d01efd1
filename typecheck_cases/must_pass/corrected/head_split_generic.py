"""Projects to queries and splits them into heads."""

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


class Queries(nn.Module):
    def __init__(self, d: int, heads: int) -> None:
        assert d % heads == 0
        self.heads = heads
        self.proj = nn.Linear(d, d)

    def __call__(self, x: Float[Tensor, "b t d"]) -> Float[Tensor, "b heads t d//heads"]:
        b, t, d = x.shape
        q = self.proj(x).reshape(b, t, self.heads, d // self.heads)
        return q.swapaxes(1, 2)


def main() -> None:
    print(Queries(12, 3)(ht.random.normal((2, 5, 12))).shape)


if __name__ == "__main__":
    main()
