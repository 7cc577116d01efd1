"""Attention and rotary position embeddings."""

import math

import numpy as np
from jaxtyping import Bool, Float

from hesper_typed import tensor as ht
from hesper_typed.graph import build
from hesper_typed.graph.node import Node
from hesper_typed.module.base import Module
from hesper_typed.nn._common import upcast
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
    bias: Tensor | None = None,
    softcap: float | None = None,
) -> Tensor:
    """Scaled dot-product attention, `softmax(q @ k.mT * scale + bias) @ v`.

    Its memory is linear in the sequence length. A query that may see no key gives zeros. There is
    no dropout.

    Args:
        q: The queries, `*b heads t e`.
        k: The keys, `*b kv_heads s e`. For grouped-query attention, `kv_heads` is a divisor of
            `heads`.
        v: The values, `*b kv_heads s f`.
        mask: A `bool` tensor that broadcasts to `*b heads t s`, and is true where attention is
            allowed.
        causal: Whether each query sees only the keys up to its own position. The last query is
            aligned with the last key, as a key-value cache needs; PyTorch's `is_causal` aligns the
            first ones.
        scale: The factor of the scores, `e ** -0.5` by default. It cannot be a tensor.
        bias: A floating tensor that broadcasts to `*b heads t s` and is added to the scores, such
            as ALiBi's or T5's relative positions. An entry of `-inf` hides a key as `mask` does.
            Its gradient takes as much memory as the scores.
        softcap: If given, the scaled scores `x` become `softcap * tanh(x / softcap)` before `bias`
            is added, as in Gemma 2. It is a positive number.

    Returns:
        A tensor of shape `*b heads t f`.

    Example:
        >>> q = k = ht.zeros((1, 2, 4))  # One head, two positions.
        >>> v = ht.asarray([[[2.0], [4.0]]])
        >>> nn.attention(q, k, v, causal=True).numpy().round(3).tolist()
        [[[2.0], [3.0]]]
        >>> nn.attention(q, k, v, bias=ht.log(ht.asarray([1.0, 3.0]))).numpy().round(3).tolist()
        [[[3.5], [3.5]]]
    """
    if isinstance(scale, Tensor):
        raise TypeError("attention's `scale` is a number; multiply `q` by a learned one")
    if isinstance(softcap, Tensor):
        raise TypeError("attention's `softcap` is a number, not a tensor")
    if softcap is not None and not 0 < softcap < 1e38:
        raise ValueError(f"attention's `softcap` is a finite positive number, got {softcap}")
    scores = (*q.shape[:-1], k.shape[-2])
    allowed, added = (
        None if x is None else _one_batch_axis(ht.broadcast_to(x, scores)) for x in (mask, bias)
    )
    queries, keys, values = map(_one_batch_axis, (q, k, v))
    result = build.attention(
        queries,
        keys,
        values,
        allowed,
        scale=1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else float(scale),
        causal=bool(causal),
        bias=added,
        softcap=None if softcap is None else float(softcap),
    )
    return Tensor(build.reshape(result, (*q.shape[:-1], v.shape[-1])))


def _one_batch_axis(x: Tensor) -> Node:
    return build.reshape(node_of(x), (math.prod(x.shape[:-3]), *x.shape[-3:]))


@operation
def rope(x: Tensor, *, offset: int | Tensor = 0, base: float = 10000.0) -> Tensor:
    """Rotary position embedding: rotates pairs of features by angles that grow with position.

    Feature `i` is paired with `i + e/2`, as in Llama in transformers, and turns by
    `position * base ** (-2i/e)`.

    Args:
        x: Queries or keys, `*b t e`, where `e` is even.
        offset: The position of the first of `t`. As an integer tensor, it may change under `jit`
            without a retrace. To differ between sequences, it has an axis for each of `*b`, which
            may be of size 1.
        base: The base of the frequencies, called `rope_theta` in model configs.

    Example:
        >>> x = ht.asarray([[1.0, 0.0]])
        >>> nn.rope(x, offset=1).numpy().round(3)  # The cosine and sine of 1.
        array([[0.54 , 0.841]], dtype=float32)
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
    halves = upcast(x).reshape(*batch, length, 2, half)
    signs = (2.0 * ht.arange(2, dtype=DType.float32) - 1.0)[:, None]
    turned = halves * ht.cos(angles) + ht.flip(halves, axis=-2) * signs * ht.sin(angles)
    return turned.reshape(x.shape).astype(x.dtype)


class MultiHeadAttention(Module):
    """Multi-head self-attention or cross-attention, with learned projections.

    The weights are PyTorch's: `in_proj_weight`, of shape `3*dim dim`, `in_proj_bias` and
    `out_proj`. Unlike PyTorch's layer, it takes the batch first, has no dropout, and returns only
    its output.

    Args:
        dim: The number of features of the input and the output.
        heads: The number of heads, which must divide `dim`.
        bias: Whether the projections add biases.

    Example:
        >>> layer = nn.MultiHeadAttention(8, heads=2)
        >>> layer(ht.ones((1, 5, 8)), causal=True).shape
        (1, 5, 8)
    """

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
        """Attends from `x` over `context`, or over `x` itself.

        Args:
            x: The sequence that gives the queries, `b t dim`.
            context: The sequence that gives the keys and values, `b s dim`. By default it is `x`.
            mask: A `bool` tensor that broadcasts to `b heads t s`; a padding mask is `b 1 1 s`. It
                is true where attention is allowed, the opposite of the masks of PyTorch's layer.
            causal: Whether each query sees only the keys up to its own position. The last query is
                aligned with the last key, as a key-value cache needs; PyTorch's `is_causal` aligns
                the first ones.

        Example:
            >>> x, context = ht.ones((1, 5, 8)), ht.ones((1, 3, 8))
            >>> is_token = ht.asarray([[True, True, False]])
            >>> nn.MultiHeadAttention(8, 2)(x, context, mask=is_token[:, None, None]).shape
            (1, 5, 8)
        """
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
