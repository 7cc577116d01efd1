"""Hoists small reads of an array above a write to it, so that the write can be in place.

Fusion or a gradient may sink a read below the write. Because of that anti-dependence, a loop that
reads one row and writes another would copy the whole array at each step.
"""

from collections import defaultdict
from collections.abc import Container, Sequence
from typing import Final

from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node, in_order
from hesper_typed.lowering.ir.primitives import VIEWS
from hesper_typed.lowering.passes.inlining import base_of

_SMALL_RATIO: Final = 8
"""A read is worth a launch of its own if the base is at least so many times larger."""


def hoist_reads(order: Sequence[Node], protected: Container[Node]) -> tuple[list[Node], set[Node]]:
    """A new order with each such read before the write, and the reads, which must be stored."""
    writes = {base: node for node in order if (base := base_of(node)) and base not in protected}
    if not writes:
        return list(order), set()
    sinks = _sinks(order)
    parts: defaultdict[Node, list[Node]] = defaultdict(list)
    for part, base in _small_parts(order, writes).items():
        # A read that feeds only the write already comes before it.
        if sinks.get(part) is not writes[base]:
            parts[writes[base]].append(part)

    placed: dict[Node, None] = {}
    hoisted: set[Node] = set()
    for node in order:
        for part in parts.get(node, ()):
            steps = in_order([part], placed.__contains__)
            if node not in steps:  # The indices of a gather may come from what is written.
                placed.update(dict.fromkeys(steps))
                hoisted.add(part)
        placed[node] = None
    return list(placed), hoisted


def _small_parts(order: Sequence[Node], bases: Container[Node]) -> dict[Node, Node]:
    """The first small slice or gather in each chain of views of a base, with that base."""
    viewed: dict[Node, Node] = {}
    parts: dict[Node, Node] = {}
    for node in order:
        if node in bases:
            viewed[node] = node
        if not node.inputs or (base := viewed.get(node.inputs[0])) is None:
            continue
        if isinstance(node.op, p.Slice | p.Gather) and node.size * _SMALL_RATIO <= base.size:
            parts[node] = base
        elif type(node.op) in VIEWS:
            viewed.setdefault(node, base)
    return parts


def _sinks(order: Sequence[Node]) -> dict[Node, Node | None]:
    """For each node, the nearest write that post-dominates it, or None."""
    sinks: dict[Node, Node | None] = {}
    for node in reversed(order):
        sink = node if base_of(node) else sinks.get(node)
        for operand in node.inputs:
            sinks[operand] = sink if sinks.get(operand, sink) is sink else None
    return sinks
