"""Reading and writing by index."""

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor


def basic(x: Float[Tensor, "b t d"]) -> Tensor:
    y = x[0]  # shape: t d
    y = x[:, -1]  # shape: b d
    y = x[..., None, :]  # shape: b t 1 d
    y = x[:, 1:] - x[:, :-1]  # shape: b t-1 d
    y = x[::-1, :2]  # shape: b 2 d
    return y


def windows(cache: Float[Tensor, "b start+t+4 2*e"], start: int, t: int, e: int) -> Tensor:
    y = cache[:, start : start + t]  # shape: b t 2*e
    y = cache[:, -t:, :e]  # shape: b t e
    y = cache[..., 0::2] * cache[..., 1::2]  # shape: b start+t+4 e
    return y


def by_tensor(x: Float[Tensor, "b t d"], t: int) -> Tensor:
    rows = ht.arange(len(x))
    y = x[rows, rows % t]  # shape: b d
    y = x[:, ht.zeros((2, 3), dtype=ht.int32)]  # shape: b 2 3 d
    y = x[0, :, ht.arange(2)]  # shape: 2 t
    y = x[:, [0, 1, 0]]  # shape: b 3 d
    y = x[x[..., 0] > 0]  # shape: _ d
    y = ht.take(x, ht.arange(2), axis=-1)  # shape: b t 2
    y = ht.take_along_axis(x, x.argmax(-1, keepdims=True), axis=-1)  # shape: b t 1
    y = ht.nonzero(x)[2]  # shape: int32 _
    return y


def writes(cache: Float[Tensor, "b t+5 d"], x: Float[Tensor, "b t d"], t: int) -> Tensor:
    y = cache * 1
    y[:, :t] = x
    y[:, ht.arange(t)] += x
    y[0] = x[0, 0]
    y[y < 0] = 0
    y = ht.index_add(y, ht.arange(t), x, axis=1)  # shape: b t+5 d
    return y


def confusion_matrix(
    truth: Int[Tensor, " n"], guess: Int[Tensor, " n"], weights: Float[Tensor, "n d"], k: int
) -> Float[Tensor, "k k d"]:
    counts = ht.zeros((k, k, weights.shape[1]))
    return ht.index_add(counts, (truth, guess), weights)  # shape: k k d


def pooled_messages(
    nodes: Float[Tensor, "b n d"], targets: Int[Tensor, " e"], messages: Float[Tensor, "b e d"]
) -> Float[Tensor, "b n d"]:
    y = ht.index_reduce(nodes, targets, messages, "max", 1, include_self=False)  # shape: b n d
    return ht.scatter_reduce(y, targets[None, :, None], messages, "mean", axis=1)  # shape: b n d
