"""Attention and rotary positions."""

import math

import numpy as np
from jaxtyping import Bool, Float

from hesper_typed import tensor as ht
from hesper_typed.graph import build
from hesper_typed.graph.node import Node
from hesper_typed.module.base import Module
from hesper_typed.nn._common import widened
from hesper_typed.nn._linear import Linear, linear
from hesper_typed.shapes.dtypes import DType
from hesper_typed.shapes.errors import ShapeError
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.handle import node_of
from hesper_typed.tensor.operation import operation


@operation
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    mask: Tensor | None = None,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """`softmax(q @ k.mT * scale) @ v`, in memory that is linear in the sequence.

    `*b heads t e`, `*b kv_heads s e` and `*b kv_heads s f` give `*b heads t f`, where `kv_heads`
    divides `heads`. `mask` broadcasts to `*b heads t s` and is true where attention is allowed.
    `causal` aligns the last query with the last key. A query that may see no key gives zeros.
    `scale` is `e ** -0.5` unless given.
    """
    if isinstance(scale, Tensor):
        raise TypeError("attention's `scale` is a number; multiply `q` by a learned one")
    scores = (*q.shape[:-1], k.shape[-2])
    allowed = None if mask is None else _one_batch_axis(ht.broadcast_to(mask, scores))
    scale = 1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else float(scale)
    queries, keys, values = map(_one_batch_axis, (q, k, v))
    result = build.attention(queries, keys, values, allowed, scale=scale, causal=bool(causal))
    return Tensor(build.reshape(result, (*q.shape[:-1], v.shape[-1])))


def _one_batch_axis(x: Tensor) -> Node:
    return build.reshape(node_of(x), (math.prod(x.shape[:-3]), *x.shape[-3:]))


@operation
def rope(x: Tensor, *, offset: int | Tensor = 0, base: float = 10000.0) -> Tensor:
    """Rotates the two halves of `e` in `*b t e` by angles that grow along `t`.

    `offset` is the first position. As an integer tensor it may change under `jit` without a
    retrace. To differ between sequences, it has an axis for each of `*b`, which may be of size 1.
    """
    if base <= 0:
        raise ValueError(f"rope needs a positive base, got {base}")
    *batch, length, width = x.shape
    half = width // 2
    if isinstance(offset, Tensor):
        offset = offset.reshape(()) if offset.size == 1 else offset[..., None]
        offset = offset.astype(DType.int32)
    places = (ht.arange(length) + offset).astype(DType.float32)
    # On the host, since a long sequence magnifies the error of the device's `pow`.
    frequencies = ht.asarray(base ** (-np.arange(half) / max(half, 1)), dtype=DType.float32)
    angles = places[..., None, None] * frequencies
    halves = widened(x).reshape(*batch, length, 2, half)
    signs = (2.0 * ht.arange(2, dtype=DType.float32) - 1.0)[:, None]
    turned = halves * ht.cos(angles) + ht.flip(halves, axis=-2) * signs * ht.sin(angles)
    return turned.reshape(x.shape).astype(x.dtype)


class MultiHeadAttention(Module):
    """Attention from `x` over `context`, or over itself, with learned projections."""

    def __init__(self, dim: int, heads: int, *, bias: bool = True) -> None:
        if heads < 1 or dim % heads != 0:
            raise ShapeError(f"MultiHeadAttention cannot split {dim} into {heads} heads")
        self.dim = dim
        self.heads = heads
        bound = math.sqrt(6 / max(4 * dim, 1))
        self.in_proj_weight = ht.random.uniform((3 * dim, dim), low=-bound, high=bound)
        self.in_proj_bias = ht.zeros((3 * dim,)) if bias else None
        self.out_proj = Linear(dim, dim, bias)
        if self.out_proj.bias is not None:
            self.out_proj.bias[:] = 0.0

    def __call__(
        self,
        x: Float[Tensor, "b t dim"],
        context: Float[Tensor, "b s dim"] | None = None,
        *,
        mask: Bool[Tensor, "..."] | None = None,
        causal: bool = False,
    ) -> Float[Tensor, "b t dim"]:
        """`mask` broadcasts to `b heads t s`, and is true where attention is allowed."""
        if context is None:
            q, k, v = self._project(x, 0, 3)
        else:
            (q,), (k, v) = self._project(x, 0, 1), self._project(context, 1, 3)
        y = attention(q, k, v, mask=mask, causal=causal)
        return self.out_proj(y.swapaxes(1, 2).reshape(x.shape))

    def _project(self, x: Tensor, first: int, stop: int) -> tuple[Tensor, ...]:
        """Those of the queries, keys and values in `range(first, stop)`, as `b heads t e`."""
        rows = slice(first * self.dim, stop * self.dim)
        bias = None if self.in_proj_bias is None else self.in_proj_bias[rows]
        y = linear(x, self.in_proj_weight[rows], bias)
        parts = y.reshape(*x.shape[:2], stop - first, self.heads, self.dim // self.heads)
        return ht.unstack(parts.transpose(2, 0, 3, 1, 4))
