"""Finds the small parts of an array to set aside before a write, so that it can be in place.

A loop that reads one row and writes another would otherwise copy the whole array at each step,
whenever fusion or a gradient puts off the read until after the write.
"""

from collections import defaultdict
from collections.abc import Container, Sequence
from typing import Final

from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node, in_order
from hesper_typed.lowering.ir.primitives import VIEWS
from hesper_typed.lowering.passes.inlining import base_of

_SMALL_SHARE: Final = 8
"""A part of at most one in so many elements is worth a launch of its own."""


def save_parts(order: Sequence[Node], protected: Container[Node]) -> tuple[list[Node], set[Node]]:
    """The parts to store, after a new order in which each comes before the write."""
    writes = {base: node for node in order if (base := base_of(node)) and base not in protected}
    if not writes:
        return list(order), set()
    sinks = _sinks(order)
    parts: defaultdict[Node, list[Node]] = defaultdict(list)
    for part, base in _small_parts(order, writes).items():
        # One that feeds nothing but the write is read in time as it is.
        if sinks.get(part) is not writes[base]:
            parts[writes[base]].append(part)

    placed: dict[Node, None] = {}
    saved: set[Node] = set()
    for node in order:
        for part in parts.get(node, ()):
            steps = in_order([part], placed.__contains__)
            if node not in steps:  # The indices of a gather may come from what is written.
                placed.update(dict.fromkeys(steps))
                saved.add(part)
        placed[node] = None
    return list(placed), saved


def _small_parts(order: Sequence[Node], bases: Container[Node]) -> dict[Node, Node]:
    """The first slice or gather in each chain of views of a base to be small, with that base."""
    viewed: dict[Node, Node] = {}
    parts: dict[Node, Node] = {}
    for node in order:
        if node in bases:
            viewed[node] = node
        if not node.inputs or (base := viewed.get(node.inputs[0])) is None:
            continue
        if isinstance(node.op, p.Slice | p.Gather) and node.size * _SMALL_SHARE <= base.size:
            parts[node] = base
        elif type(node.op) in VIEWS:
            viewed.setdefault(node, base)
    return parts


def _sinks(order: Sequence[Node]) -> dict[Node, Node | None]:
    """For each node, the write that all of its uses lead to first, if there is such a one."""
    sinks: dict[Node, Node | None] = {}
    for node in reversed(order):
        sink = node if base_of(node) else sinks.get(node)
        for operand in node.inputs:
            sinks[operand] = sink if sinks.get(operand, sink) is sink else None
    return sinks
