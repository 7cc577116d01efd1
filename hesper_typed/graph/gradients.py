"""Reverse-mode differentiation. A gradient is a graph too, so it has gradients of its own."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import reduce, singledispatch
from typing import Final, TypeAlias

from hesper_typed.graph import attention, build, convolution
from hesper_typed.graph import primitives as p
from hesper_typed.graph.checkpoints import After, Checkpoint, after, fence, recomputed
from hesper_typed.graph.derivatives import DERIVATIVES, PIECEWISE_CONSTANT, Term
from hesper_typed.graph.node import Node, in_order
from hesper_typed.graph.primitives import Function, Reduction
from hesper_typed.shapes.dtypes import FLOATING

Gradients: TypeAlias = Sequence[Node | None]
_Parts: TypeAlias = dict[Node, list[Node]]
"""For some nodes, the terms of their gradients that are known so far."""

_SPARSE_SHARE: Final = 16
"""A part is sparse if at most one element in so many is set. Denser ones are added faster fused."""


def backpropagate(result: Node, sources: Sequence[Node]) -> list[Node]:
    """The gradient of the sum of `result` with respect to each of `sources`."""
    parts = {result: [build.constant_like(1, result)]}
    _propagate(parts, sources)
    totals = {x: _sum(parts[x]) if x in parts else build.constant_like(0, x) for x in sources}
    return [totals[source] for source in sources]


def _propagate(parts: _Parts, sources: Iterable[Node]) -> None:
    """Carries the gradients in `parts` back, until those that are left are of `sources`."""
    active = depending_on(sources, parts)
    steps = [node for node, is_source in active.items() if not is_source]
    regions: dict[tuple[Node, ...], list[Node]] = {}
    for node in steps:
        if isinstance(node.op, Checkpoint):
            regions.setdefault(node.inputs, []).append(node)

    for node in reversed(steps):
        if isinstance(node.op, Checkpoint):
            # By the earliest of a region's results, the gradients of all of them are complete.
            if node is regions[node.inputs][0]:
                _recompute(regions[node.inputs], parts, active)
        elif node in parts and node.size:
            gradient = _sum(parts.pop(node))
            for operand, part in zip(node.inputs, pullback(node.op, node, gradient), strict=True):
                if part is not None and operand in active:
                    parts.setdefault(operand, []).append(part)


def _recompute(checkpoints: Sequence[Node], parts: _Parts, active: Mapping[Node, bool]) -> None:
    """The backward pass of a checkpointed region, through a copy of it between two fences.

    The first keeps the copy from being computed early. The second has all its gradients computed
    before the backward pass goes on, so that the copy's memory is free for the next region.
    """
    results, gradients, operands = [], [], set()
    for node in checkpoints:
        assert isinstance(node.op, Checkpoint)
        operands = set(node.inputs[node.op.count :])
        if node in parts and node.size:
            results.append(node.inputs[node.op.which])
            gradients.append(_sum(parts.pop(node)))
    copies, starts = recomputed(
        results, lambda x: x in operands or active.get(x, False), fence(gradients)
    )
    inner: _Parts = {}
    for copy, gradient in zip(copies, gradients, strict=True):
        inner.setdefault(copy, []).append(gradient)
    wanted = {x: copy for x, copy in starts.items() if x in active}
    _propagate(inner, wanted.values())
    totals = {
        x: _sum(parts.get(x, []) + inner[copy]) for x, copy in wanted.items() if copy in inner
    }
    done = fence(list(totals.values()))
    for x, total in totals.items():
        parts[x] = [total if active[x] else after(total, done)]


def upstream(results: Iterable[Node], sources: Container[Node]) -> list[Node]:
    """The nodes that a gradient of `results` can reach, operands first, as far as `sources`."""
    return in_order(results, is_leaf=lambda node: node in sources or not _passes_gradient(node))


def depending_on(sources: Iterable[Node], results: Iterable[Node]) -> dict[Node, bool]:
    """Activity analysis: the nodes through which a gradient of `results` can reach `sources`.

    They come operands first, each with whether it is a source.
    """
    active = dict.fromkeys(sources, True)
    for node in in_order(results, is_leaf=active.__contains__):
        if _passes_gradient(node) and not active.keys().isdisjoint(node.inputs):
            active.setdefault(node, False)
    return active


def _sum(parts: Sequence[Node]) -> Node:
    """Adds the sparse parts last and in place, so the gradient of a loop over rows takes O(n)."""
    return reduce(_plus, sorted(parts, key=_is_sparse))


def _plus(total: Node, part: Node) -> Node:
    if not _is_sparse(part):
        return (Term(total) + Term(part)).node
    _, *indices, values = part.inputs
    if isinstance(part.op, p.WriteSlice):
        old = build.strided_slice(total, part.op.starts, part.op.steps, values.shape)
        values = (Term(old) + Term(values)).node
    return Node(part.op, (total, *indices, values), part.shape, part.dtype)


def _is_sparse(part: Node) -> bool:
    """Whether it is zeros but for a little, as the gradient of a small slice or gather is."""
    match part.op:
        case p.WriteSlice() | p.Scatter(adds=True) if part.inputs[0].op == p.Constant(0):
            return part.inputs[-1].size * _SPARSE_SHARE <= part.size
    return False


def _passes_gradient(node: Node) -> bool:
    op = node.op
    if isinstance(op, p.Elementwise):
        return node.dtype in FLOATING and op.function not in PIECEWISE_CONSTANT
    return node.dtype in FLOATING and not (isinstance(op, p.Identity) and op.stops_gradient)


@singledispatch
def pullback(op: p.Primitive, node: Node, gradient: Node) -> Gradients:
    """Each operand's gradient, or None for zero, given that of the floating, non-empty `node`."""
    raise TypeError(f"{type(op).__name__} has no gradient; wrap its result in `stop_gradient`")


@pullback.register
def _elementwise(op: p.Elementwise, node: Node, gradient: Node) -> Gradients:
    terms = DERIVATIVES[op.function](Term(gradient), Term(node), *map(Term, node.inputs))
    return [None if term is None else term.node for term in terms]


@pullback.register
def _cast(op: p.Cast | p.Identity, node: Node, gradient: Node) -> Gradients:
    return [build.cast(gradient, node.inputs[0].dtype)]


@pullback.register
def _after(op: After, node: Node, gradient: Node) -> Gradients:
    return [gradient, None]


@pullback.register
def _reshape(op: p.Reshape, node: Node, gradient: Node) -> Gradients:
    return [build.reshape(gradient, node.inputs[0].shape)]


@pullback.register
def _permute(op: p.Permute, node: Node, gradient: Node) -> Gradients:
    return [build.permute(gradient, _inverse(op.axes))]


@pullback.register
def _expand(op: p.Expand, node: Node, gradient: Node) -> Gradients:
    axes = [axis for axis, size in enumerate(node.inputs[0].shape) if size != node.shape[axis]]
    return [build.reduce(gradient, Reduction.SUM, axes)]


@pullback.register
def _slice(op: p.Slice, node: Node, gradient: Node) -> Gradients:
    zeros = build.constant_like(0, node.inputs[0])
    return [build.write_slice(zeros, op.starts, op.steps, gradient)]


@pullback.register
def _write_slice(op: p.WriteSlice, node: Node, gradient: Node) -> Gradients:
    values = node.inputs[1]
    return [
        build.write_slice(gradient, op.starts, op.steps, build.constant_like(0, values)),
        build.strided_slice(gradient, op.starts, op.steps, values.shape),
    ]


@pullback.register
def _concat(op: p.Concat, node: Node, gradient: Node) -> Gradients:
    parts, start = [], 0
    for operand in node.inputs:
        parts.append(build.narrow(gradient, op.axis, start, operand.shape[op.axis]))
        start += operand.shape[op.axis]
    return parts


@pullback.register
def _gather(op: p.Gather, node: Node, gradient: Node) -> Gradients:
    table, indices = node.inputs
    zeros = build.constant_like(0, table)
    return [build.scatter(zeros, indices, gradient, op.axis, adds=True), None]


@pullback.register
def _scatter(op: p.Scatter, node: Node, gradient: Node) -> Gradients:
    _, indices, values = node.inputs
    of_values = build.gather(gradient, indices, op.axis)
    if op.adds:
        return [gradient, None, of_values]
    # Of the values written to one place, only the last reaches the result.
    turns = build.iota(indices.size)
    nobody = build.constant(-1, (node.shape[op.axis],), turns.dtype)
    last = build.gather(build.scatter(nobody, indices, turns, 0, adds=False), indices, 0)
    is_last = build.elementwise(Function.EQUAL, last, turns)
    is_last = build.reshape(is_last, build.replaced((1,) * node.ndim, op.axis, indices.size))
    of_base = build.scatter(gradient, indices, build.constant_like(0, values), op.axis, adds=False)
    return [of_base, None, Term(of_values).where(Term(is_last)).node]


@pullback.register
def _reduce(op: p.Reduce, node: Node, gradient: Node) -> Gradients:
    (x,) = node.inputs
    if op.reduction is Reduction.SUM or x.size == 0:
        return [build.broadcast(gradient, x.shape)]
    if op.reduction is Reduction.PROD:
        return [(Term(_product_of_others(x, op.axes)) * Term(gradient)).node]
    is_extreme = build.cast(Term(x).apply(Function.EQUAL, Term(node)).node, x.dtype)
    ties = build.reduce(is_extreme, Reduction.SUM, op.axes)
    return [(Term(is_extreme) * (Term(gradient) / Term(ties))).node]


@pullback.register
def _scan(op: p.Scan, node: Node, gradient: Node) -> Gradients:
    backwards = _flip(gradient, op.axis)
    if op.reduction is Reduction.SUM:
        return [_flip(build.scan(backwards, Reduction.SUM, op.axis), op.axis)]
    # Solves r[i] = g[i] + x[i+1] * r[i+1] by doubling, since dividing by x fails at a zero.
    total, factor = Term(backwards), Term(_shift(_flip(node.inputs[0], op.axis), op.axis, 1, 0))
    for level in range((node.shape[op.axis] - 1).bit_length()):
        total += factor * Term(_shift(total.node, op.axis, 1 << level, 0))
        factor *= Term(_shift(factor.node, op.axis, 1 << level, 0))
    return [(Term(_shift(node, op.axis, 1, 1)) * Term(_flip(total.node, op.axis))).node]


@pullback.register
def _matmul(op: p.Matmul, node: Node, gradient: Node) -> Gradients:
    left, right = node.inputs
    return [
        build.matmul(gradient, build.transpose(right)),
        build.matmul(build.transpose(left), gradient),
    ]


@pullback.register
def _attention(op: p.Attention, node: Node, gradient: Node) -> Gradients:
    return attention.gradients(op, node, gradient)


@pullback.register
def _convolution(op: p.Convolution, node: Node, gradient: Node) -> Gradients:
    return convolution.gradients(op, node, gradient)


def _product_of_others(x: Node, axes: tuple[int, ...]) -> Node:
    """At each position, the product of those before it times the product of those after it."""
    order = (*(axis for axis in range(x.ndim) if axis not in axes), *axes)
    moved = build.permute(x, order)
    length = math.prod(x.shape[axis] for axis in axes)
    rows = build.reshape(moved, (x.size // length, length))
    before = _shift(build.scan(rows, Reduction.PROD, 1), 1, 1, 1)
    after = _flip(_shift(build.scan(_flip(rows, 1), Reduction.PROD, 1), 1, 1, 1), 1)
    others = (Term(before) * Term(after)).node
    return build.permute(build.reshape(others, moved.shape), _inverse(order))


def _inverse(axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def _flip(x: Node, axis: int) -> Node:
    return build.narrow(x, axis, x.shape[axis] - 1, x.shape[axis], step=-1)


def _shift(x: Node, axis: int, distance: int, fill: float) -> Node:
    front = build.constant(fill, build.replaced(x.shape, axis, distance), x.dtype)
    return build.concat([front, build.narrow(x, axis, 0, x.shape[axis] - distance)], axis)
