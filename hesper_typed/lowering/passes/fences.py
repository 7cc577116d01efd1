"""Turns the fences of activation checkpointing into constraints on the schedule.

Until here, `After` nodes have kept a recomputation from being a common subexpression of the forward
pass, and have placed it after its gradient in the order. They cost no kernel and no memory.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from hesper_typed.graph import primitives as p
from hesper_typed.graph.checkpoints import After, Fence
from hesper_typed.graph.node import Node, in_order
from hesper_typed.lowering.ir.views import viewed


class Schedule(NamedTuple):
    """What the fences leave behind. Each part is empty for a graph without any."""

    epochs: dict[Node, int]
    """The nodes in order, with the number of fences before each. Fusion stays within an epoch."""
    awaited: set[Node]
    """What the fences wait for. It is stored, since inlining would put its work off."""

    def arranged(self, order: list[Node]) -> list[Node]:
        """The nodes of `order`, in an order that respects the fences."""
        places = {node: place for place, node in enumerate(self.epochs)}
        return sorted(order, key=places.__getitem__) if places else order


def remove_fences(
    order: Sequence[Node], kept: Iterable[Node], copies: Mapping[Node, Node]
) -> Schedule:
    """Makes each `After` among the simplified `copies` of `order` into a view, in place."""
    schedule = Schedule({}, set())
    if not any(type(node.op) is After for node in order):
        return schedule
    epoch = 0
    for node in in_order(copies[node] for node in (*kept, *order)):
        if isinstance(node.op, Fence):
            epoch += 1
            schedule.awaited.update(x for x in map(viewed, node.inputs) if x.inputs)
        elif isinstance(node.op, After):
            node.op, node.inputs = p.Reshape(), node.inputs[:1]
        schedule.epochs[node] = epoch
    return schedule
