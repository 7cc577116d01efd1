"""Making up a fixed length: `100 - t` is no negative number."""

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor


def pad_or_crop(x: Float[Tensor, "b t"]) -> Float[Tensor, "b 100"]:
    if x.shape[1] > 100:
        return x[:, :100]
    return ht.pad(x, ((0, 0), (0, 100 - x.shape[1])))


def the_rest(x: Float[Tensor, " t"], table: Float[Tensor, "100"]) -> Tensor:
    rest = 100 - len(x)
    y = ht.repeat(x[-1:], rest)  # shape: 100-t
    y = ht.topk(table, rest)[0]  # shape: 100-t
    y = ht.arange(len(x), 100)  # shape: 100-t
    y = table[len(x) :]  # shape: 100-t
    y = table[:rest]  # shape: 100-t
    y = table[:rest][:-1]  # shape: 99-t
    y = ht.diff(table, rest)  # shape: t
    y = ht.split(ht.ones((2 * rest,)), rest)[0]  # shape: 2
    return y


def a_width_that_rounding_makes_zero(x: Float[Tensor, " t"], k: int = 3) -> Tensor:
    return ht.pad(x, (0, (k - 1) // 2 - k // 2))


def the_last_few(x: Float[Tensor, " t"], k: int = 3) -> Tensor:
    y = x[-(k - 1) :]  # shape: k-1
    return y
