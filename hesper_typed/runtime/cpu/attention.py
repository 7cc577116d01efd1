"""Attention in tiles whose scores stay in the cache, over only the keys that a tile can see.

The tiles assume finite numbers: a weight of zero would not hide a masked NaN. So a result that is
not finite is computed again, by the reference.
"""

from typing import Final

import numpy as np

from hesper_typed.graph.attention import extra_operands
from hesper_typed.graph.node import Node
from hesper_typed.graph.primitives import Attention
from hesper_typed.runtime.cpu.blas import TILE_ELEMENTS, for_blas, tiles
from hesper_typed.runtime.cpu.kernels import reference
from hesper_typed.runtime.executor import Array

_FEWEST_QUERIES: Final = 128
"""With fewer in a tile, BLAS would spend its time packing the keys."""
_SHORT_ROW: Final = 128
_LOWEST: Final = np.finfo(np.float32).min


def is_supported(node: Node) -> bool:
    """Whether the node has no option and no operand beyond those that the kernel knows."""
    op = node.op
    assert isinstance(op, Attention)
    has_known_operands = len(node.inputs) == 3 + len(extra_operands(node.inputs))
    return has_known_operands and op == Attention(op.scale, op.causal, op.softcap)


class TiledAttention:
    """Fills `b t heads f`. The mask and the bias may have size 1 along any axis.

    Within it, arrays are `b kv_heads group rows columns`, and a tile cuts the first four axes.
    """

    def __init__(self, node: Node) -> None:
        assert isinstance(node.op, Attention)
        self._op = op = node.op
        self._exact = reference(node).call
        self._shapes = [operand.shape for operand in node.inputs]
        self._roles = list(extra_operands(node.inputs))
        (b, heads, t, _), (_, kv_heads, s, _) = self._shapes[:2]
        self._kv_heads, self._keys, self._lead = kv_heads, s, s - t
        # Causal tiles are short, so that the earlier ones skip most keys.
        rows = _FEWEST_QUERIES if op.causal else max(TILE_ELEMENTS // s, _FEWEST_QUERIES)
        self._tiles = tiles((b, kv_heads, heads // kv_heads, t), rows, s)

    def __call__(self, *operands: Array, out: Array) -> None:
        q, k, v, *others = operands
        op, by_head = self._op, out.transpose(0, 2, 1, 3)
        queries = self._grouped(for_blas(q * (op.scale / (op.softcap or 1))))
        extras = dict(zip(self._roles, map(self._grouped, others), strict=True))
        results = self._grouped(by_head)
        for tile in self._tiles:
            seen, masks = self._visible(tile, extras.get("mask"))
            if seen.start >= seen.stop:
                results[tile] = 0
                continue
            keys, values = (
                for_blas(x[tile[0], tile[1], None, seen].astype(np.float32, copy=False))
                for x in (k, v)
            )
            scores = _products(queries[tile], keys)
            if op.softcap is not None:
                np.multiply(np.tanh(scores, out=scores), op.softcap, out=scores)
            if "bias" in extras:
                scores += _part(extras["bias"], (*tile, seen))
            for mask in masks:
                if not mask.all():
                    np.copyto(scores, -np.inf, where=~mask)
            # Both bounds act only on a row with no key, and turn its 0/0 into 0.
            scores -= np.maximum.reduce(scores, -1, keepdims=True, initial=_LOWEST)
            np.exp(scores, out=scores)
            totals = np.add.reduce(scores, -1, keepdims=True, initial=1e-30)
            np.divide(scores @ values, totals, out=results[tile])
        if not np.isfinite(out).all():
            self._exact(*map(np.broadcast_to, operands, self._shapes), out=by_head)

    def _grouped(self, x: Array) -> Array:
        b, heads, *matrix = x.shape
        return x.reshape(b, min(heads, self._kv_heads), -1, *matrix)

    def _visible(self, tile: tuple[slice, ...], mask: Array | None) -> tuple[slice, list[Array]]:
        """The keys from the first to the last that a query of the tile sees, and their masks."""
        start, stop, rows, masks = 0, self._keys, tile[3], []
        if self._op.causal:
            stop = max(rows.stop + self._lead, 0)
        if mask is not None:
            if mask.shape[-1] > 1:
                (visible,) = np.logical_or.reduce(_part(mask, tile), (0, 1, 2, 3)).nonzero()
                start, stop = (visible[0], min(stop, visible[-1] + 1)) if visible.size else (0, 0)
            masks.append(_part(mask, (*tile, slice(start, stop))))
        if self._op.causal:
            last = np.arange(rows.start, rows.stop) + self._lead
            masks.append(np.arange(start, stop) <= last[:, None])
        return slice(start, stop), masks


def _products(queries: Array, keys: Array) -> Array:
    """NumPy is slow to reduce short rows, so their scores are stored key by key."""
    shape, count = queries.shape[:-1], keys.shape[-2]
    if count > _SHORT_ROW or shape[-1] == 1:
        return np.asarray(queries @ keys.mT)
    scores = np.empty((count, *shape), np.float32).transpose(1, 2, 3, 4, 0)
    np.matmul(keys, queries.mT, out=scores.mT)
    return scores


def _part(x: Array, tile: tuple[slice, ...]) -> Array:
    cuts = zip(tile, x.shape, strict=False)
    return x[tuple(cut if size > 1 else slice(None) for cut, size in cuts)]
