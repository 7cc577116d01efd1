"""Attention and rotary position embeddings."""

import math
from typing import Final

import numpy as np
from jaxtyping import Bool, Float

from hesper_typed import tensor as ht
from hesper_typed.graph import build
from hesper_typed.graph.node import Node
from hesper_typed.module.base import Module
from hesper_typed.nn._activations import softmax
from hesper_typed.nn._common import upcast
from hesper_typed.nn._dropout import check_probability, dropout
from hesper_typed.nn._linear import Linear, linear
from hesper_typed.shapes.dtypes import DType
from hesper_typed.shapes.errors import ShapeError
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.handle import node_of
from hesper_typed.tensor.operation import operation

_ROPE_BASE: Final = 10000.0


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
    dropout_p: float = 0.0,
) -> Tensor:
    """Scaled dot-product attention, `softmax(q @ k.mT * scale + bias) @ v`.

    Without dropout, its memory is linear in the sequence length. A query that may see no key gives
    zeros.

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
        dropout_p: The probability of zeroing each weight after the softmax. As in PyTorch, it
            always applies, so pass 0 for evaluation. Above 0, all the weights are stored.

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
    check_probability(dropout_p)
    scale = 1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else float(scale)
    scores = (*q.shape[:-1], k.shape[-2])
    if dropout_p and math.prod(scores):
        allowed_pairs = _allowed_pairs(scores, mask, bias, causal)
        return _with_dropout(q, k, v, allowed_pairs, scale, bias, softcap, dropout_p)
    allowed, added = (
        None if x is None else _one_batch_axis(ht.broadcast_to(x, scores)) for x in (mask, bias)
    )
    queries, keys, values = map(_one_batch_axis, (q, k, v))
    result = build.attention(
        queries,
        keys,
        values,
        allowed,
        scale=scale,
        causal=bool(causal),
        bias=added,
        softcap=None if softcap is None else float(softcap),
    )
    return Tensor(build.reshape(result, (*q.shape[:-1], v.shape[-1])))


def _allowed_pairs(
    scores: tuple[int, ...], mask: Tensor | None, bias: Tensor | None, causal: bool
) -> Tensor:
    """Where a query may see a key, in the shape of the scores."""
    allowed = ht.ones((), dtype=DType.bool) if mask is None else mask
    if bias is not None:
        allowed = allowed & (bias != -math.inf)
    if causal:
        t, s = scores[-2:]
        allowed = allowed & (ht.arange(s) <= ht.arange(t)[:, None] + (s - t))
    return ht.broadcast_to(allowed, scores)


def _with_dropout(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    allowed: Tensor,
    scale: float,
    bias: Tensor | None,
    softcap: float | None,
    p: float,
) -> Tensor:
    """Attention from separate operations, since the fused kernels never hold all the weights."""
    # The queries that share a key head make one matrix.
    rows = (*k.shape[:-2], q.shape[-3] // k.shape[-3] * q.shape[-2])
    # Padding may hold NaNs, which a weight of zero would not hide from a matmul.
    is_seen = allowed.reshape(*rows, -1).any(-2)[..., None]
    keys, values = (ht.where(is_seen, upcast(x), 0.0) for x in (k, v))
    sees = allowed.any(-1, keepdims=True)
    queries = ht.where(sees, upcast(q), 0.0).reshape(*rows, q.shape[-1])
    scores = (queries @ keys.mT).reshape(allowed.shape) * scale
    scores = scores if softcap is None else softcap * ht.tanh(scores / softcap)
    scores = scores if bias is None else scores + upcast(bias)
    weights = softmax(ht.where(allowed, scores, ht.where(sees, -math.inf, 0.0)))
    kept = dropout(ht.where(sees, weights, 0.0), p).reshape(*rows, -1)
    return (kept @ values).reshape(*q.shape[:-1], v.shape[-1]).astype(q.dtype)


def _one_batch_axis(x: Tensor) -> Node:
    return build.reshape(node_of(x), (math.prod(x.shape[:-3]), *x.shape[-3:]))


@operation
def rope(
    x: Tensor,
    *,
    offset: int | Tensor = 0,
    base: float = _ROPE_BASE,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    interleaved: bool = False,
    rotary_dim: int | None = None,
) -> Tensor:
    """Rotary position embedding: rotates pairs of features by angles that grow with position.

    Of the `r` features that rotate, pair `i` turns by `position * base ** (-2i/r)`, unless `cos`
    and `sin` give other angles.

    Args:
        x: Queries or keys, `*b t e`.
        offset: The position of the first of `t`. As an integer tensor, it may change under `jit`
            without a retrace. To differ between sequences, it has an axis for each of `*b`, which
            may be of size 1.
        base: The base of the frequencies, called `rope_theta` in model configs.
        cos: The cosine of each pair's angle, in place of `offset` and `base`. It is floating, has
            `r/2` columns, and broadcasts to `*b t r/2`. The tables of transformers hold each column
            twice, so pass their first half.
        sin: The sines, in the shape of `cos`.
        interleaved: Whether feature `2i` is paired with `2i + 1`, as in GPT-J. By default `i` is
            paired with `i + r/2`, as in Llama in transformers.
        rotary_dim: `r`, the even number of leading features that rotate. By default it is `e`.

    Example:
        >>> x = ht.asarray([[1.0, 0.0]])
        >>> nn.rope(x, offset=1).numpy().round(3)  # The cosine and sine of 1.
        array([[0.54 , 0.841]], dtype=float32)
        >>> quarter_turn = {"cos": ht.zeros((1, 1)), "sin": ht.ones((1, 1))}
        >>> nn.rope(ht.asarray([[1.0, 2.0, 3.0]]), rotary_dim=2, **quarter_turn).tolist()
        [[-2.0, 1.0, 3.0]]
    """
    *leading, width = x.shape
    half = (width if rotary_dim is None else rotary_dim) // 2
    if cos is None and sin is None:
        angles = _angles(leading[-1], half, offset, base)
        cos, sin = ht.cos(angles), ht.sin(angles)
    elif cos is None or sin is None:
        raise ValueError("rope takes both of cos and sin, or neither")
    elif isinstance(offset, Tensor) or offset != 0 or base != _ROPE_BASE:
        raise ValueError("rope's cos and sin replace offset and base; pass the rows that are meant")
    # The two features of a pair lie along this axis.
    axis, split = (-1, (half, 2)) if interleaved else (-2, (2, half))
    pairs = upcast(x[..., : 2 * half]).reshape(*leading, *split)
    signs = 2.0 * ht.arange(2, dtype=DType.float32) - 1.0
    partners = ht.flip(pairs, axis=axis) * (signs if interleaved else signs[:, None])
    cos, sin = (ht.expand_dims(upcast(table), axis) for table in (cos, sin))
    turned = (pairs * cos + partners * sin).reshape(*leading, 2 * half).astype(x.dtype)
    return ht.concat([turned, x[..., 2 * half :]], axis=-1)


def _angles(length: int, pairs: int, offset: int | Tensor, base: float) -> Tensor:
    if base <= 0:
        raise ValueError(f"rope needs a positive base, got {base}")
    if isinstance(offset, Tensor):
        offset = offset.reshape(()) if offset.size == 1 else offset[..., None]
        offset = offset.astype(DType.int32)
    places = (ht.arange(length) + offset).astype(DType.float32)
    # On the host, since a long sequence magnifies the error of the device's `pow`.
    frequencies = ht.asarray(base ** (-np.arange(pairs) / max(pairs, 1)), dtype=DType.float32)
    return places[..., None] * frequencies


class MultiHeadAttention(Module):
    """Multi-head self-attention or cross-attention, with learned projections.

    The weights are PyTorch's: `in_proj_weight`, of shape `3*dim dim`, `in_proj_bias` and
    `out_proj`. Unlike PyTorch's layer, it takes the batch first, and returns only its output.

    Args:
        dim: The number of features of the input and the output.
        heads: The number of heads, which must divide `dim`.
        bias: Whether the projections add biases.
        dropout: The probability of zeroing each attention weight while training.

    Example:
        >>> layer = nn.MultiHeadAttention(8, heads=2)
        >>> layer(ht.ones((1, 5, 8)), causal=True).shape
        (1, 5, 8)
    """

    dropout = 0.0  # For the layers in older pickles, which lack the attribute.

    def __init__(self, dim: int, heads: int, *, bias: bool = True, dropout: float = 0.0) -> None:
        check_probability(dropout)
        if heads < 1 or dim % heads != 0:
            raise ShapeError(f"MultiHeadAttention cannot split {dim} into {heads} heads")
        self.dim = dim
        self.heads = heads
        self.dropout = dropout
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
        dropout_p = self.dropout if self.training else 0.0
        y = attention(q, k, v, mask=mask, causal=causal, dropout_p=dropout_p)
        return self.out_proj(y.swapaxes(1, 2).reshape(x.shape))

    def _project(self, x: Tensor, first: int, stop: int) -> tuple[Tensor, ...]:
        """Those of the queries, keys and values in `range(first, stop)`, as `b heads t e`."""
        rows = slice(first * self.dim, stop * self.dim)
        bias = None if self.in_proj_bias is None else self.in_proj_bias[rows]
        y = linear(x, self.in_proj_weight[rows], bias)
        parts = y.reshape(*x.shape[:2], stop - first, self.heads, self.dim // self.heads)
        return ht.unstack(parts.transpose(2, 0, 3, 1, 4))
