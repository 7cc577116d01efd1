"""The decomposition of attention into other primitives, and its gradients.

A masked weight of zero does not hide a NaN or an infinity from a matmul. So under a mask, the
matmuls that sum over a query's keys, or over a key's queries, are given only finite numbers.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Final, Protocol, TypeVar

from hesper_typed.graph import build
from hesper_typed.graph.derivatives import Term
from hesper_typed.graph.node import Node
from hesper_typed.graph.primitives import Attention, Function, Reduction
from hesper_typed.shapes.dtypes import DType

_LOWEST: Final = -float.fromhex("0x1.fffffep127")
_MOST_SCORES: Final = 1 << 24
_FEWEST_QUERIES: Final = 256
"""A block of queries has `_MOST_SCORES` scores or so many queries a head, whichever is more."""


class _Typed(Protocol):
    @property
    def dtype(self) -> DType: ...


T = TypeVar("T", bound=_Typed)


def extra_operands(operands: Sequence[T]) -> dict[str, T]:
    """The `"mask"` and the `"bias"` among an attention's operands, where it has them."""
    return {"mask" if x.dtype is DType.bool else "bias": x for x in operands[3:]}


@dataclass(frozen=True)
class _Block:
    """A block of consecutive queries, which can see no more than the first `keys` keys.

    Its arrays are `float32`, and those with a row for each query are `b kv_heads group*queries n`:
    the queries that share a key head make one matrix.
    """

    node: Node
    queries: range
    keys: int
    masks: list[Term]
    """A query may see a key where all of these are true."""
    bias: Term | None

    def of_queries(self, x: Node) -> Node:
        rows = build.narrow(x, 2, self.queries.start, len(self.queries))
        return _by_key_head(_wide(rows), self.node)

    def of_keys(self, x: Node) -> Node:
        return _wide(build.narrow(x, 2, 0, self.keys))

    def by_query_head(self, x: Node) -> Node:
        return build.reshape(x, (*self.node.shape[:2], len(self.queries), x.shape[3]))

    def if_allowed(self, pairs: Term, otherwise: float) -> Term:
        for mask in self.masks:
            pairs = pairs.where(mask, otherwise)
        return pairs

    def safe(self, x: Node) -> Node:
        """Under a mask, `x` with zeros in place of its NaNs and infinities."""
        return Term(x).where(_is_finite(Term(x))).node if self.masks else x


def decompose(op: Attention, node: Node) -> Node:
    results = []
    for block in _blocks(op, node):
        values = block.of_keys(node.inputs[2])
        weights = _weights(block, _scores(op, block))
        result = Term(build.matmul(weights.node, block.safe(values)))
        if block.masks:
            result += _seen_infinities(block.if_allowed(weights.like(1), 0), Term(values))
        results.append(block.by_query_head(result.node))
    return build.cast(build.concat(results, 2), node.dtype)


def gradients(op: Attention, node: Node, gradient: Node) -> list[Node | None]:
    """The backward pass. It recomputes the weights, so the forward pass need not store them."""
    if node.inputs[1].shape[2] == 0:
        return [None] * len(node.inputs)
    blocks, of_bias = zip(
        *(_block_gradients(op, block, gradient) for block in _blocks(op, node)), strict=True
    )
    # The last block has the most keys, so the others can use its memory after it.
    totals = blocks[0] if len(blocks) == 1 else _summed_in_turn(blocks[::-1])
    extras = (
        build.cast(build.concat(of_bias, 2), x.dtype) if role == "bias" else None
        for role, x in extra_operands(node.inputs).items()
    )
    return [*(build.cast(total, node.dtype) for total in totals), *extras]


def _blocks(op: Attention, node: Node) -> Iterator[_Block]:
    (batch, heads, queries, _), keys = node.shape, node.inputs[1].shape[2]
    # Each block adds to gradients of the operands' size, so smaller scores would save little.
    scores = max(_MOST_SCORES, sum(operand.size for operand in node.inputs[:3]))
    most = max(scores // max(batch * heads * keys, 1), _FEWEST_QUERIES)
    for start in range(0, queries, most):
        rows = range(start, min(start + most, queries))
        seen = min(max(rows.stop + keys - queries, 1), keys) if op.causal else keys
        yield _block(op, node, rows, seen)


def _block(op: Attention, node: Node, rows: range, keys: int) -> _Block:
    q, k = node.inputs[:2]
    starts, shape = (0, 0, rows.start, 0), (*q.shape[:2], len(rows), keys)
    extras = {
        role: Term(_by_key_head(build.strided_slice(x, starts, (1,) * 4, shape), node))
        for role, x in extra_operands(node.inputs).items()
    }
    masks = [extras["mask"]] if "mask" in extras else []
    bias = Term(_wide(extras["bias"].node)) if "bias" in extras else None
    if bias is not None:
        masks.append(bias.apply(Function.NOT_EQUAL, -math.inf))
    if op.causal:
        last = Term(build.reshape(build.iota(len(rows)), (len(rows), 1)))
        last += rows.start + k.shape[2] - q.shape[2]
        positions = Term(build.broadcast(build.iota(keys), shape[2:]))
        is_past = build.broadcast(positions.apply(Function.LESS_EQUAL, last).node, shape)
        masks.append(Term(_by_key_head(is_past, node)))
    return _Block(node, rows, keys, masks, bias)


def _scores(op: Attention, block: _Block) -> Term:
    """The scaled and soft-capped products, before the bias."""
    q, k = block.node.inputs[:2]
    products = Term(build.matmul(block.of_queries(q), build.transpose(block.of_keys(k))))
    if op.softcap is None:
        return products * op.scale
    return (products * (op.scale / op.softcap)).apply(Function.TANH) * op.softcap


def _weights(block: _Block, scores: Term) -> Term:
    """The softmax of the biased scores. A NaN that a query sees spreads even to its hidden keys."""
    if block.keys == 0:
        return scores
    scores = block.if_allowed(scores if block.bias is None else scores + block.bias, -math.inf)
    # Both bounds act only on a row with no key, and turn its 0/0 into 0.
    peak = build.identity(build.reduce(scores.node, Reduction.MAX, [3]), stops_gradient=True)
    weights = (scores - Term(peak).apply(Function.MAXIMUM, _LOWEST)).apply(Function.EXP)
    total = Term(build.reduce(weights.node, Reduction.SUM, [3]))
    return weights / total.apply(Function.MAXIMUM, 1e-30)


def _seen_infinities(allowed: Term, values: Term) -> Term:
    """The sum of the non-finite values that each query sees. `allowed` is 0 or 1."""
    is_nan = values.apply(Function.ISNAN)

    def where_seen(infinity: float) -> Term:
        # A NaN counts as both infinities, whose sum is a NaN again.
        is_there = values.apply(Function.EQUAL, infinity).apply(Function.BITWISE_OR, is_nan)
        count = Term(build.matmul(allowed.node, _wide(is_there.node)))
        return count.like(infinity).where(count.apply(Function.NOT_EQUAL, 0))

    return where_seen(math.inf) + where_seen(-math.inf)


def _block_gradients(op: Attention, block: _Block, gradient: Node) -> tuple[list[Node], Node]:
    """What the block adds to the gradients of `q`, `k` and `v`, and its rows of the bias's."""
    q, k, v = block.node.inputs[:3]
    scores = _scores(op, block)
    weights, of_result = _weights(block, scores), block.of_queries(gradient)
    of_weights = Term(build.matmul(of_result, build.transpose(block.of_keys(v))))
    products = Term(of_result) * Term(block.of_queries(block.node))
    expected = Term(build.reduce(products.node, Reduction.SUM, [3]))
    if block.masks:
        # `safe` drops a query's non-finite values, so NaN weights carry them to its visible keys.
        weights = block.if_allowed(weights.where(_is_finite(expected), math.nan), 0)
    of_scores = (of_weights - expected) * weights
    of_bias = block.by_query_head(block.if_allowed(of_scores, 0).node)
    if op.softcap is not None:
        tanh = scores / op.softcap
        of_scores *= 1 - tanh * tanh
    of_products = block.if_allowed(of_scores * op.scale, 0).node
    of_q = block.by_query_head(build.matmul(of_products, block.safe(block.of_keys(k))))
    of_k = build.matmul(build.transpose(of_products), block.safe(block.of_queries(q)))
    of_v = build.matmul(build.transpose(weights.node), block.safe(of_result))
    parts = [_placed(of_q, q, block.queries.start), _placed(of_k, k, 0), _placed(of_v, v, 0)]
    return parts, build.pad(of_bias, [(0, 0), (0, 0), (0, 0), (0, k.shape[2] - block.keys)])


def _summed_in_turn(blocks: Sequence[list[Node]]) -> list[Node]:
    """Sums the three gradients as one array, so that each block's scores die before the next.

    With three separate sums, every block's scores would stay live from the first sum to the second.
    """
    first, *others = (
        Term(build.concat([build.reshape(part, (part.size,)) for part in parts], 0))
        for parts in blocks
    )
    total, start, sums = sum(others, first).node, 0, []
    for part in blocks[0]:
        sums.append(build.reshape(build.narrow(total, 0, start, part.size), part.shape))
        start += part.size
    return sums


def _placed(rows: Node, whole: Node, start: int) -> Node:
    """Zeros in the shape of `whole`, but for `rows` from `start`."""
    after = whole.shape[2] - start - rows.shape[2]
    return build.pad(rows, [(0, 0), (0, 0), (start, after), (0, 0)])


def _by_key_head(x: Node, attention: Node) -> Node:
    batch, heads, queries, length = x.shape
    key_heads = attention.inputs[1].shape[1]
    return build.reshape(x, (batch, key_heads, heads // key_heads * queries, length))


def _is_finite(x: Term) -> Term:
    return x.apply(Function.ABS).apply(Function.LESS, math.inf)


def _wide(x: Node) -> Node:
    return build.cast(x, DType.float32)
