"""Batching rules: from the graph of one example to that of many, along a new first axis."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, singledispatch
from typing import Final, NamedTuple, TypeAlias

from hesper_typed.graph import build
from hesper_typed.graph import primitives as p
from hesper_typed.graph.build import Ints
from hesper_typed.graph.checkpoints import After, Checkpoint, Fence
from hesper_typed.graph.custom import Differentiated, Dispatch, Part, Rule
from hesper_typed.graph.gradients import Gradients
from hesper_typed.graph.node import Node, in_order
from hesper_typed.graph.quantized import Dequantize
from hesper_typed.shapes.errors import ShapeError

_MOST_POSITIONS: Final = 2**31 - 1

RuleTracer: TypeAlias = Callable[[Callable[[], Gradients], int], tuple[Gradients, dict[Node, Node]]]
"""Calls a custom gradient for one of so many examples, and gives any further inputs that it has."""


class Batched(NamedTuple):
    """What stands for a node of the example's graph."""

    node: Node
    is_mapped: bool
    """Whether it has the new axis. If not, all the examples share it."""


class Batcher:
    """Rewrites a graph for `size` examples. `inputs` gives the whole batch for some of its leaves.

    What depends on none of those is left as it is, and the search for that stops at `outside`.
    """

    def __init__(
        self,
        size: int,
        inputs: Mapping[Node, Node],
        outside: Container[Node] = (),
        tracer: RuleTracer = lambda rule, _: (rule(), {}),
    ) -> None:
        self.size, self.tracer = size, tracer
        self.inputs = dict(inputs)
        self.launches: dict[Node, list[Node]] = {}
        """For the result of a user's kernel, that of each example's own launch."""
        self._outside = outside
        self._done = {leaf: Batched(whole, True) for leaf, whole in inputs.items()}

    def __call__(self, root: Node) -> Batched:
        done = self._done
        for node in in_order([root], self._is_leaf):
            if node in done:
                continue
            operands = [] if self._is_leaf(node) else [done[x] for x in node.inputs]
            if any(operand.is_mapped for operand in operands):
                made = batch(node.op, node, operands, self)
                done[node] = Batched(made, made.ndim > node.ndim)
            elif all(new.node is old for new, old in zip(operands, node.inputs, strict=False)):
                done[node] = Batched(node, False)
            else:
                done[node] = Batched(_rebuilt(node, operands, is_mapped=False), False)
        return done[root]

    def stacked(self, operand: Batched) -> Node:
        """The operand with the new axis, along which a shared one is repeated."""
        node, shape = operand.node, (self.size, *operand.node.shape)
        if operand.is_mapped:
            return node
        if isinstance(node.op, p.Constant):
            return build.constant(node.op.value, shape, node.dtype)
        return build.broadcast(node, shape)

    def apply(self, op: p.Primitive, node: Node, operands: Iterable[Batched]) -> Node:
        """`op` in place of the node's own, on operands that all have the new axis."""
        return Node(op, tuple(map(self.stacked, operands)), (self.size, *node.shape), node.dtype)

    def _is_leaf(self, node: Node) -> bool:
        return node in self._done or node.value is not None or node in self._outside


def move_axis(x: Node, source: int, destination: int) -> Node:
    axes = [axis for axis in range(x.ndim) if axis != source]
    axes.insert(destination, source)
    return build.permute(x, tuple(axes))


def row(x: Node, index: int) -> Node:
    """`x[index]`."""
    return build.reshape(build.narrow(x, 0, index, 1), x.shape[1:])


@singledispatch
def batch(op: p.Primitive, node: Node, operands: Sequence[Batched], batcher: Batcher) -> Node:
    """`node` for every example, given that at least one of its operands is mapped.

    The result has the new first axis, or else the node's own shape if the examples share it.
    """
    raise TypeError(f"vmap: {type(op).__name__} has no batching rule")


@batch.register
def _unchanged(
    op: p.Elementwise
    | p.Cast
    | p.Bitcast
    | p.Identity
    | p.CheckIndex
    | p.Reshape
    | p.Expand
    | p.Argsort
    | p.RandomBits
    | Dequantize,
    node: Node,
    operands: Sequence[Batched],
    batcher: Batcher,
) -> Node:
    return batcher.apply(op, node, operands)


@batch.register
def _along_axis(
    op: p.Concat | p.Scan, node: Node, operands: Sequence[Batched], batcher: Batcher
) -> Node:
    return batcher.apply(replace(op, axis=op.axis + 1), node, operands)


@batch.register
def _reduce(op: p.Reduce, node: Node, operands: Sequence[Batched], batcher: Batcher) -> Node:
    return batcher.apply(replace(op, axes=_shifted(op.axes)), node, operands)


@batch.register
def _permute(op: p.Permute, node: Node, operands: Sequence[Batched], batcher: Batcher) -> Node:
    return batcher.apply(p.Permute((0, *_shifted(op.axes))), node, operands)


@batch.register
def _slice(
    op: p.Slice | p.WriteSlice, node: Node, operands: Sequence[Batched], batcher: Batcher
) -> Node:
    return batcher.apply(replace(op, starts=(0, *op.starts), steps=(1, *op.steps)), node, operands)


@batch.register
def _gather(op: p.Gather, node: Node, operands: Sequence[Batched], batcher: Batcher) -> Node:
    table, indices = operands
    if not indices.is_mapped:
        return build.gather(table.node, indices.node, op.axis + 1)
    if not table.is_mapped:
        return move_axis(build.gather(table.node, indices.node, op.axis), op.axis, 0)
    places = _offset(indices.node, table.node.shape[op.axis + 1])
    return move_axis(build.gather(_merged(table.node, op.axis), places, op.axis), op.axis, 0)


@batch.register
def _scatter(op: p.Scatter, node: Node, operands: Sequence[Batched], batcher: Batcher) -> Node:
    base, indices, values = map(batcher.stacked, operands)
    if not operands[1].is_mapped:
        inputs = (base, operands[1].node, values)
        return Node(replace(op, axis=op.axis + 1), inputs, base.shape, node.dtype)
    table, places = _merged(base, op.axis), _merged(_offset(indices, node.shape[op.axis]), 0)
    written = Node(op, (table, places, _merged(values, op.axis)), table.shape, node.dtype)
    return _split(written, op.axis, batcher.size, node.shape)


@batch.register
def _matmul(op: p.Matmul, node: Node, operands: Sequence[Batched], batcher: Batcher) -> Node:
    left, right = operands
    if node.ndim > 2 or left.is_mapped == right.is_mapped:
        return batcher.apply(op, node, operands)
    # Folding the batch into the rows gives one GEMM, and one for the shared matrix's gradient.
    if left.is_mapped:
        return _split(build.matmul(_merged(left.node, 0), right.node), 0, batcher.size, node.shape)
    product = build.matmul(_merged(build.transpose(right.node), 0), build.transpose(left.node))
    return build.transpose(_split(product, 0, batcher.size, node.shape[::-1]))


@batch.register
def _attention(op: p.Attention, node: Node, operands: Sequence[Batched], batcher: Batcher) -> Node:
    inputs = tuple(_merged(batcher.stacked(operand), 0) for operand in operands)
    result = Node(op, inputs, (inputs[0].shape[0], *node.shape[1:]), node.dtype)
    return _split(result, 0, batcher.size, node.shape)


@batch.register
def _convolution(
    op: p.Convolution, node: Node, operands: Sequence[Batched], batcher: Batcher
) -> Node:
    x, weight = operands
    if not weight.is_mapped:
        images = build.convolution(_merged(x.node, 0), weight.node, op)
        return _split(images, 0, batcher.size, node.shape)
    # Each example becomes groups of its own.
    grouped = replace(op, groups=op.groups * max(batcher.size, 1))
    channels = build.convolution(_merged(batcher.stacked(x), 1), _merged(weight.node, 0), grouped)
    return _split(channels, 1, batcher.size, node.shape)


@batch.register
def _launch_each(
    op: Dispatch | Part, node: Node, operands: Sequence[Batched], batcher: Batcher
) -> Node:
    """A user's WGSL is opaque, so it is launched once for each example."""

    def own(operand: Batched, index: int) -> Node:
        if operand.node in batcher.launches:
            return batcher.launches[operand.node][index]
        return row(operand.node, index) if operand.is_mapped else operand.node

    results = [
        Node(op, tuple(own(operand, index) for operand in operands), node.shape, node.dtype)
        for index in range(batcher.size)
    ]
    rows = [build.reshape(result, (1, *node.shape)) for result in results]
    whole = build.concat(rows, 0) if rows else build.constant(0, (0, *node.shape), node.dtype)
    batcher.launches[whole] = results
    return whole


@batch.register
def _alias(
    op: Checkpoint | After | Fence, node: Node, operands: Sequence[Batched], batcher: Batcher
) -> Node:
    """These only refer to their other operands, so a shared value stays shared."""
    value = operands[op.which if isinstance(op, Checkpoint) else 0]
    return _rebuilt(node, operands, is_mapped=value.is_mapped and not isinstance(op, Fence))


@batch.register
def _differentiated(
    op: Differentiated, node: Node, operands: Sequence[Batched], batcher: Batcher
) -> Node:
    results, arguments = operands[: op.count], operands[op.count :]
    are_mapped = tuple(argument.is_mapped for argument in arguments)
    rule = _BatchedRule(op.rule, batcher.tracer, batcher.size, are_mapped, tuple(batcher.inputs))
    inputs = (*map(batcher.stacked, results), *(x.node for x in arguments))
    return Node(
        replace(op, rule=rule),
        (*inputs, *batcher.inputs.values()),
        inputs[op.which].shape,
        node.dtype,
    )


@dataclass(frozen=True, eq=False)
class _BatchedRule:
    """A custom gradient for one example, as one for the batch.

    The rule may have captured values that depend on the `leaves` of the example's graph. Their
    batches therefore follow its own operands: to hold them here would keep their memory.
    """

    __wrapped__: Rule
    tracer: RuleTracer
    size: int
    are_mapped: tuple[bool, ...]
    leaves: tuple[Node, ...]

    def __call__(
        self, gradients: list[Node], results: list[Node], operands: Sequence[Node]
    ) -> Gradients:
        inputs = dict(zip(self.leaves, operands[len(self.are_mapped) :], strict=True))

        def one_of(whole: Node) -> Node:
            leaf = build.placeholder(whole.shape[1:], whole.dtype)
            inputs[leaf] = whole
            return leaf

        flagged = list(zip(operands, self.are_mapped, strict=False))
        arguments = [one_of(x) if is_mapped else x for x, is_mapped in flagged]
        rule = partial(
            self.__wrapped__, [*map(one_of, gradients)], [*map(one_of, results)], arguments
        )
        parts, further = self.tracer(rule, self.size)
        batcher = Batcher(self.size, inputs | further, set(operands), self.tracer)

        def total(part: Node, is_mapped: bool) -> Node:
            each = batcher.stacked(batcher(part))
            return each if is_mapped else row(build.reduce(each, p.Reduction.SUM, [0]), 0)

        pairs = zip(parts, self.are_mapped, strict=True)
        totals = [part and total(part, is_mapped) for part, is_mapped in pairs]
        return [*totals, *(None for _ in self.leaves)]


def _rebuilt(node: Node, operands: Sequence[Batched], *, is_mapped: bool) -> Node:
    mapped = (operand.node.shape[:1] for operand in operands if operand.is_mapped)
    shape = (*next(mapped), *node.shape) if is_mapped else node.shape
    return Node(node.op, tuple(operand.node for operand in operands), shape, node.dtype)


def _shifted(axes: Ints) -> Ints:
    return tuple(axis + 1 for axis in axes)


def _merged(x: Node, axis: int) -> Node:
    """The examples of `x`, joined end to end along their `axis`."""
    size, shape = x.shape[0], x.shape[1:]
    return build.reshape(move_axis(x, 0, axis), build.replaced(shape, axis, size * shape[axis]))


def _split(x: Node, axis: int, size: int, shape: Ints) -> Node:
    """Undoes `_merged`, for `size` examples of `shape`."""
    return move_axis(build.reshape(x, build.replaced(shape, axis, size, shape[axis])), axis, 0)


def _offset(indices: Node, length: int) -> Node:
    """Each example's indices into an axis of `length`, as indices into the merged axis."""
    size = indices.shape[0]
    if size * length > _MOST_POSITIONS:
        raise ShapeError(
            f"vmap: cannot index {size:,} examples of {length:,} positions, which overflows int32",
            "map over a part of the batch at a time",
        )
    counter = build.iota(size)
    starts = build.elementwise(p.Function.MULTIPLY, counter, build.constant_like(length, counter))
    column = build.reshape(starts, (size, *(1,) * (indices.ndim - 1)))
    return build.elementwise(p.Function.ADD, indices, build.broadcast(column, indices.shape))
