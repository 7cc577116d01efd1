"""Operations that join, cut, repeat and pad."""

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor


def joins(past: Float[Tensor, "b s d"], x: Float[Tensor, "b t d"]) -> Tensor:
    y = ht.concat([past, x], axis=1)  # shape: b s+t d
    y = ht.concat((x, x, x), axis=-1)  # shape: b t 3*d
    y = ht.stack([x, x], axis=-2)  # shape: b t 2 d
    y = ht.stack([x for _ in range(len(past))], axis=0)[0]  # shape: b t d
    return y


def cuts(x: Float[Tensor, "*batch 3*d"], d: int) -> Tensor:
    q, k, v = ht.split(x, 3, axis=-1)
    y = q + k + v  # shape: *batch d
    first, rest = ht.split(x, [d], axis=-1)
    y = first  # shape: *batch d
    y = rest  # shape: *batch 2*d
    y = ht.unstack(ht.stack([q, k], axis=-1), axis=-1)[1]  # shape: *batch d
    return y


def repeats(x: Float[Tensor, "b heads e"], group: int) -> Tensor:
    y = ht.repeat(x, group, axis=1)  # shape: b heads*group e
    y = ht.repeat(x, 2)  # shape: 2*b*heads*e
    y = ht.repeat(x[:, :2], [3, group], axis=1)  # shape: b group+3 e
    y = ht.tile(x, (2, 1, 1, group))  # shape: 2 b heads e*group
    return y


def shifts(x: Float[Tensor, "t d"], k: int) -> Tensor:
    y = ht.pad(x, ((k - 1, 0), (0, 0)))  # shape: t+k-1 d
    y = ht.pad(x, 1, mode="reflect")  # shape: t+2 d+2
    y = ht.roll(x, (1, -k), axis=(0, 1))  # shape: t d
    y = ht.flip(x, axis=0)  # shape: t d
    y = ht.diff(x, axis=0)  # shape: t-1 d
    return y
