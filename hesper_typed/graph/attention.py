"""The attention composite in terms of other primitives: its value and its gradients."""

import math

from hesper_typed.graph import build
from hesper_typed.graph.derivatives import Term
from hesper_typed.graph.node import Node
from hesper_typed.graph.primitives import Attention, Function, Reduction
from hesper_typed.shapes.dtypes import DType


def decompose(op: Attention, node: Node) -> Node:
    q, k, v, *mask = node.inputs
    weights = _by_key_head(_weights(op, q, k, *mask), k)
    return _like(node, build.matmul(weights, _wide(v)))


def gradients(op: Attention, node: Node, gradient: Node) -> list[Node | None]:
    """Computes the weights again, so that the forward pass need not store them."""
    q, k, v, *mask = node.inputs
    weights = _by_key_head(_weights(op, q, k, *mask), k)
    queries, of_result, result = (_by_key_head(_wide(x), k) for x in (q, gradient, node))
    of_weights = build.matmul(of_result, build.transpose(_wide(v)))
    expected = build.reduce((Term(of_result) * Term(result)).node, Reduction.SUM, [3])
    of_scores = ((Term(of_weights) - Term(expected)) * Term(weights) * op.scale).node
    return [
        _like(q, build.matmul(of_scores, _wide(k))),
        _like(k, build.matmul(build.transpose(of_scores), queries)),
        _like(v, build.matmul(build.transpose(weights), of_result)),
        *(None for _ in mask),
    ]


def _weights(op: Attention, q: Node, k: Node, mask: Node | None = None) -> Node:
    """The `float32` softmax of the scores, `b heads t s`."""
    shape = (*q.shape[:3], k.shape[2])
    if 0 in shape:
        return build.constant(0, shape, DType.float32)
    products = build.matmul(_by_key_head(_wide(q), k), build.transpose(_wide(k)))
    scores = Term(build.reshape(products, shape)) * op.scale
    for allowed in (mask, _causal_mask(*shape[2:]) if op.causal else None):
        if allowed is not None:
            scores = scores.where(Term(allowed), -math.inf)
    # Both bounds act only on a row with no key, and turn its 0/0 into 0.
    peak = build.identity(build.reduce(scores.node, Reduction.MAX, [3]), stops_gradient=True)
    weights = (scores - Term(peak).apply(Function.MAXIMUM, -3.4e38)).apply(Function.EXP)
    total = Term(build.reduce(weights.node, Reduction.SUM, [3]))
    return (weights / total.apply(Function.MAXIMUM, 1e-30)).node


def _causal_mask(queries: int, keys: int) -> Node:
    last_seen = Term(build.reshape(build.iota(queries), (queries, 1))) + (keys - queries)
    positions = Term(build.broadcast(build.iota(keys), (queries, keys)))
    return positions.apply(Function.LESS_EQUAL, last_seen).node


def _by_key_head(x: Node, k: Node) -> Node:
    """`b heads t n` as `b kv_heads group*t n`: the queries that share a key head, as one matrix."""
    b, heads, t, n = x.shape
    return build.reshape(x, (b, k.shape[1], heads // k.shape[1] * t, n))


def _wide(x: Node) -> Node:
    return build.cast(x, DType.float32)


def _like(model: Node, x: Node) -> Node:
    return build.cast(build.reshape(x, model.shape), model.dtype)
