"""The composite primitives in terms of the others, for gradients and the reference."""

import itertools
import math

from hesper_typed.graph import build
from hesper_typed.graph.node import Node
from hesper_typed.graph.primitives import Attention, Convolution, Function, Reduction
from hesper_typed.shapes.dtypes import DType


def decompose(node: Node) -> Node:
    """A graph over the same inputs that has the composite's value."""
    if node.size == 0:
        return build.constant_like(0, node)
    if isinstance(node.op, Attention):
        q, k, v, *mask = node.inputs
        weights = attention_weights(node.op, q, k, *mask)
        result = build.matmul(by_key_head(weights, k), build.cast(v, DType.float32))
    elif isinstance(node.op, Convolution):
        x, weight = node.inputs
        windows = convolution_windows(node.op, x, weight.shape[2:], node.shape[2:])
        rows = (node.op.groups, weight.shape[0] // node.op.groups, windows.shape[2])
        filters = build.broadcast(build.reshape(weight, rows), (x.shape[0], *rows))
        result = build.matmul(filters, windows)
    else:
        raise TypeError(f"{type(node.op).__name__} is not a composite")
    return build.cast(build.reshape(result, node.shape), node.dtype)


def by_key_head(x: Node, k: Node) -> Node:
    """`b heads t n` as `b kv_heads group*t n`: the queries that share a key head, as one matrix."""
    b, heads, t, n = x.shape
    return build.reshape(x, (b, k.shape[1], heads // k.shape[1] * t, n))


def attention_weights(op: Attention, q: Node, k: Node, mask: Node | None = None) -> Node:
    """The `float32` softmax of the scores, `b heads t s`."""
    shape = (*q.shape[:3], k.shape[2])
    if 0 in shape:
        return build.constant(0, shape, DType.float32)
    q, k = build.cast(q, DType.float32), build.cast(k, DType.float32)
    scores = build.reshape(build.matmul(by_key_head(q, k), build.transpose(k)), shape)

    def apply(function: Function, *operands: Node | float) -> Node:
        nodes = (
            build.broadcast(x, shape) if isinstance(x, Node) else build.constant_like(x, scores)
            for x in operands
        )
        return build.elementwise(function, *nodes)

    scores = apply(Function.MULTIPLY, scores, op.scale)
    for allowed in (mask, _causal_mask(*shape[2:]) if op.causal else None):
        if allowed is not None:
            scores = apply(Function.WHERE, allowed, scores, -math.inf)
    # Both bounds only act on a row with no key, and turn its 0/0 into 0.
    peak = build.identity(build.reduce(scores, Reduction.MAX, [3]), stops_gradient=True)
    peak = apply(Function.MAXIMUM, peak, -3.4e38)
    weights = apply(Function.EXP, apply(Function.SUBTRACT, scores, peak))
    total = apply(Function.MAXIMUM, build.reduce(weights, Reduction.SUM, [3]), 1e-30)
    return apply(Function.DIVIDE, weights, total)


def _causal_mask(queries: int, keys: int) -> Node:
    rows = build.reshape(build.iota(queries), (queries, 1))
    last = build.elementwise(Function.ADD, rows, build.constant_like(keys - queries, rows))
    columns, last = (build.broadcast(x, (queries, keys)) for x in (build.iota(keys), last))
    return build.elementwise(Function.LESS_EQUAL, columns, last)


def convolution_windows(
    op: Convolution, x: Node, kernel: tuple[int, ...], output: tuple[int, ...]
) -> Node:
    """What each output position sees, as `b groups c//groups*kh*kw out_h*out_w`."""
    b, c = x.shape[:2]
    padded = build.pad(x, ((0, 0), (0, 0), *op.padding))
    taps = []
    for row, column in itertools.product(*map(range, kernel)):
        starts = (0, 0, row * op.dilations[0], column * op.dilations[1])
        tap = build.strided_slice(padded, starts, (1, 1, *op.strides), (b, c, *output))
        taps.append(build.reshape(tap, (b, c, 1, *output)))
    shape = (b, op.groups, c // op.groups * len(taps), math.prod(output))
    return build.reshape(build.concat(taps, 2), shape)
