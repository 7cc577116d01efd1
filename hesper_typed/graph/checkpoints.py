"""The primitives for activation checkpointing, and the copy of a region that recomputes it.

`Checkpoint` marks a region of the forward pass. Its backward pass reads a copy of the region, which
waits behind a `Fence` until the gradient has arrived.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hesper_typed.graph.node import Node, in_order
from hesper_typed.graph.primitives import Constant, Iota, Primitive
from hesper_typed.graph.quantized import Dequantize
from hesper_typed.shapes.dtypes import DType


@dataclass(frozen=True, slots=True)
class Checkpoint(Primitive):
    """`(*results, *operands)`: result number `which` of the region that starts at the operands."""

    which: int
    count: int


@dataclass(frozen=True, slots=True)
class Fence(Primitive):
    """A point in the schedule that comes after all its operands. Its value means nothing."""


@dataclass(frozen=True, slots=True)
class After(Primitive):
    """`(x, fence)`: `x`, for work that may not start before the fence nor be shared across it."""


def checkpointed(results: Sequence[Node], is_outside: Callable[[Node], bool]) -> list[Node]:
    """`results` again, with a backward pass that recomputes them from the nodes outside."""
    _, operands = _region(results, is_outside)
    inputs = (*results, *operands)
    return [
        Node(Checkpoint(which, len(results)), inputs, result.shape, result.dtype)
        for which, result in enumerate(results)
    ]


def fence(nodes: Sequence[Node]) -> Node:
    return Node(Fence(), tuple(nodes), (), DType.bool)


def after(x: Node, barrier: Node) -> Node:
    return Node(After(), (x, barrier), x.shape, x.dtype)


def recomputed(
    results: Sequence[Node], is_outside: Callable[[Node], bool], barrier: Node
) -> tuple[list[Node], dict[Node, Node]]:
    """Copies of `results` that wait for `barrier`, and the copy of each node that they start at."""
    steps, operands = _region(results, is_outside)
    starts = {operand: after(operand, barrier) for operand in operands}
    copies = dict(starts)
    for node in steps:
        copies[node] = Node(node.op, tuple(copies[x] for x in node.inputs), node.shape, node.dtype)
    return [copies[result] for result in results], starts


def _region(
    results: Sequence[Node], is_outside: Callable[[Node], bool]
) -> tuple[list[Node], list[Node]]:
    """The steps from the nodes outside to `results`, in order, and the nodes that they start at."""

    def is_start(node: Node) -> bool:
        # Lowering has to find a `Dequantize` directly under its use, so it is always a step.
        if isinstance(node.op, Constant | Iota | Dequantize):
            return False
        return is_outside(node) or not node.inputs

    order = in_order(results, is_start)
    return [node for node in order if not is_start(node)], list(filter(is_start, order))
