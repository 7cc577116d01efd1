"""Attention in tiles whose scores stay in the cache, over only the keys that a tile can see.

The tiles assume finite numbers: a weight of zero would not hide a masked NaN. So a result that is
not finite is computed again, by the reference.
"""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Final

import numpy as np

from hesper_typed.graph.node import Node
from hesper_typed.graph.primitives import Attention
from hesper_typed.runtime.cpu.ir import Kernel
from hesper_typed.runtime.cpu.kernels import for_blas, reference
from hesper_typed.runtime.executor import Array
from hesper_typed.shapes.dtypes import DType

_SCORES_IN_A_TILE: Final = 1 << 17
_FEWEST_QUERIES: Final = 128
"""With fewer in a tile, BLAS would spend its time packing the keys."""
_LOWEST: Final = np.finfo(np.float32).min


def is_supported(node: Node) -> bool:
    """Whether the node has no option and no operand beyond those that the kernel knows."""
    op = node.op
    assert isinstance(op, Attention)
    is_plain = op == Attention(op.scale, op.causal)
    return is_plain and [x.dtype for x in node.inputs[3:]] in ([], [DType.bool])


def attention_kernel(node: Node) -> Kernel:
    """It fills `b t heads f`. The mask may have size 1 along any axis."""
    assert isinstance(node.op, Attention)
    shapes = [operand.shape for operand in node.inputs]
    return Kernel(partial(_attend, node.op, reference(node), shapes))


def _attend(
    op: Attention, exact: Kernel, shapes: list[tuple[int, ...]], *operands: Array, out: Array
) -> None:
    q, k, v, *masks = operands
    (b, heads, t, _), (_, kv_heads, s, _) = q.shape, k.shape
    out = out.transpose(0, 2, 1, 3)
    # From here on, arrays are `b kv_heads group rows columns`.
    queries, results = (_grouped(x, kv_heads) for x in (for_blas(q * op.scale), out))
    keys, values = (for_blas(x)[:, :, None] for x in (k, v))
    masks = [_grouped(mask, kv_heads) for mask in masks]
    for tile in _tiles(b, kv_heads, heads // kv_heads, t, s, op.causal):
        allowed = [_part(mask, tile) for mask in masks]
        seen = range(s)
        if op.causal:
            last = np.arange(tile[3].start, tile[3].stop)[:, None] + (s - t)
            seen = range(max(tile[3].stop + s - t, 0))
            allowed.append(np.arange(s) <= last)
        for mask in allowed:
            seen = _narrowed(seen, mask)
        if not seen:
            results[tile] = 0
            continue
        columns = slice(seen.start, seen.stop)
        of_keys = (*tile[:2], slice(None), columns)
        scores = queries[tile] @ keys[of_keys].mT
        for mask in allowed:
            if mask.shape[-1] > 1:
                mask = mask[..., columns]
            if not mask.all():
                np.copyto(scores, -np.inf, where=~mask)
        # Both bounds act only on a row with no key, and turn its 0/0 into 0.
        scores -= np.maximum.reduce(scores, -1, keepdims=True, initial=_LOWEST)
        np.exp(scores, out=scores)
        totals = np.maximum(scores @ np.ones((len(seen), 1), np.float32), 1e-30)
        np.divide(scores @ values[of_keys], totals, out=results[tile])
    if not np.isfinite(out).all():
        exact.call(*map(np.broadcast_to, operands, shapes), out=out)


def _grouped(x: Array, kv_heads: int) -> Array:
    b, heads, *matrix = x.shape
    return x.reshape(b, min(heads, kv_heads), -1, *matrix)


def _tiles(
    b: int, kv_heads: int, group: int, t: int, s: int, causal: bool
) -> Iterator[tuple[slice, ...]]:
    """Causal tiles are short, so that the earlier ones skip most keys."""
    rows = min(t, _FEWEST_QUERIES if causal else max(_SCORES_IN_A_TILE // s, _FEWEST_QUERIES))
    room, cuts = _SCORES_IN_A_TILE // (rows * s), [_cut(t, rows)]
    for size in (group, kv_heads, b):
        cuts.append(_cut(size, max(room, 1)))
        room //= size
    return itertools.product(*reversed(cuts))


def _cut(size: int, most: int) -> list[slice]:
    return [slice(start, min(start + most, size)) for start in range(0, size, most)]


def _part(mask: Array, tile: tuple[slice, ...]) -> Array:
    cuts = zip(tile, mask.shape, strict=False)
    return mask[tuple(cut if size > 1 else slice(None) for cut, size in cuts)]


def _narrowed(keys: range, mask: Array) -> range:
    """Leaves out the keys at either end that no query sees, such as a cache's unused room."""
    (visible,) = np.logical_or.reduce(mask, tuple(range(mask.ndim - 1))).nonzero()
    if not visible.size:
        return range(0)
    if mask.shape[-1] == 1:
        return keys
    return range(max(keys.start, visible[0]), min(keys.stop, visible[-1] + 1))
