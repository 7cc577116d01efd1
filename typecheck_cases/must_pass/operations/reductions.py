"""Reductions, running totals and sorting."""

from jaxtyping import Bool, Float, Float16, Float32

import hesper_typed as ht
from hesper_typed import Tensor


def functions(x: Float16[Tensor, "b t d"]) -> Tensor:
    y = ht.sum(x, axis=1)  # shape: float16 b d
    y = ht.prod(x, axis=1)  # shape: float16 b d
    y = ht.mean(x, axis=1)  # shape: float16 b d
    y = ht.max(x, axis=1)  # shape: float16 b d
    y = ht.min(x, axis=1)  # shape: float16 b d
    y = ht.var(x, axis=1)  # shape: float16 b d
    y = ht.std(x, axis=1)  # shape: float16 b d
    y = ht.logsumexp(x, axis=1)  # shape: float16 b d
    y = ht.argmax(x, axis=-1)  # shape: int32 b t
    y = ht.argmin(x, axis=-1)  # shape: int32 b t
    y = ht.count_nonzero(x, axis=-1)  # shape: int32 b t
    y = ht.any(x, axis=(0, 2))  # shape: bool t
    y = ht.all(x)  # shape: bool ()
    return y


def methods(x: Float32[Tensor, "*batch d"]) -> Tensor:
    y = x.sum(-1, keepdims=True)  # shape: float32 *batch 1
    y = x.prod(-1, keepdims=True)  # shape: float32 *batch 1
    y = x.mean(-1, keepdims=True)  # shape: float32 *batch 1
    y = x.max(-1, keepdims=True)  # shape: float32 *batch 1
    y = x.min(-1, keepdims=True)  # shape: float32 *batch 1
    y = x.var(-1, keepdims=True)  # shape: float32 *batch 1
    y = x.std(-1, keepdims=True)  # shape: float32 *batch 1
    y = x.argmax(-1) + x.argmin(-1)  # shape: int32 *batch
    y = x.any(-1) & x.all(-1)  # shape: bool *batch
    return y


def masks(mask: Bool[Tensor, "b t"]) -> Tensor:
    y = mask.sum(1)  # shape: int32 b
    y = mask.mean()  # shape: float32 ()
    y = mask.cumsum(1)  # shape: int32 b t
    return y


def running(x: Float[Tensor, "b t"]) -> Tensor:
    y = ht.cumsum(x, axis=1)  # shape: b t
    y = ht.cumprod(x)  # shape: b*t
    y = ht.cumulative_sum(x, axis=1, include_initial=True)  # shape: b t+1
    y = ht.cumulative_prod(x, axis=0)  # shape: b t
    return y


def sorting(x: Float32[Tensor, "b t+k"], t: int, k: int) -> Tensor:
    y = ht.sort(x, descending=True)  # shape: float32 b t+k
    y = ht.argsort(x, axis=0)  # shape: int32 b t+k
    values, indices = ht.topk(x, k)
    y = values  # shape: float32 b k
    y = indices  # shape: int32 b k
    y = ht.searchsorted(ht.sort(x[0]), values)  # shape: int32 b k
    y = ht.isin(values, x)  # shape: bool b k
    y = ht.unique_values(x)  # shape: float32 _
    return y


def distinct_counts(x: Float[Tensor, "n d"]) -> Tensor:
    return ht.unique_counts(x).counts  # shape: int32 _
