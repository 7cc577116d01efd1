"""Rematerialisation. An elementwise chain is recomputed in a later kernel, to save storing it.

An activation's gradient needs most of the activation's intermediates. Each would be an array to
store and to load, though all follow from the activation's one input.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Final

from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node
from hesper_typed.lowering.ir.stages import Group, Kind, Stage, each_of

_FEWEST_ARRAYS_SAVED: Final = 2
"""With at least two, a result that is merely shared is still computed once."""

_STEPS: Final = (p.Elementwise, p.Cast, p.Constant, p.Reshape)


def rematerialize(groups: Sequence[Group], required: Collection[Node]) -> None:
    """Copies stages into the groups that read them, in place."""
    readers: defaultdict[Node, set[Group]] = defaultdict(set)
    for group in groups:
        for node in group.needs():
            readers[node].add(group)
    for group in groups:
        for root, steps in _chains_by_root(group).items():
            private = [x for x in steps if len(readers[x.node]) == 1 and x.node not in required]
            for reader in {reader for x in private for reader in readers[x.node]}:
                wanted = {x.node for x in private if reader in readers[x.node]}
                is_stored = root in required or bool(readers[root])
                recomputed = _with_inputs(steps, wanted)
                saved = len(wanted) - (not is_stored)
                is_worthwhile = saved >= _FEWEST_ARRAYS_SAVED
                if is_worthwhile and _reads_in_order(reader, recomputed, group.size):
                    first = int(reader.is_tuned)
                    copies = [replace(x, is_rematerialized=True) for x in recomputed]
                    reader.stages[first:first] = copies
                    readers[root].add(reader)


def _chains_by_root(group: Group) -> dict[Node, list[Stage]]:
    """The stages that are elementwise functions of a single node, grouped by that node."""
    roots: dict[Node, Node] = {}
    found: defaultdict[Node, list[Stage]] = defaultdict(list)
    in_order = each_of(group.size)
    recomputed = {stage.node for stage in group.stages if stage.is_rematerialized}
    for stage in group.stages:
        if stage.kind is not Kind.MAP or stage.is_per_row or stage.is_rematerialized:
            continue
        sources = {roots.get(node, node) for node, _ in stage.reads}
        is_plain = all(isinstance(node.op, _STEPS) for node in (*stage.inlined, stage.node))
        if is_plain and len(sources) == 1 and all(at == in_order for _, at in stage.reads):
            roots[stage.node] = sources.pop()
            found[roots[stage.node]].append(stage)
    return {root: steps for root, steps in found.items() if root not in recomputed}


def _with_inputs(steps: list[Stage], wanted: set[Node]) -> list[Stage]:
    needed = set(wanted)
    for step in reversed(steps):
        if step.node in needed:
            needed.update(node for node, _ in step.reads)
    return [step for step in steps if step.node in needed]


def _reads_in_order(reader: Group, steps: list[Stage], size: int) -> bool:
    """Whether `reader` reads the steps only at its own element's position."""
    nodes = {step.node for step in steps}
    for stage in reader.stages:
        if stage.node in nodes or stage.base in nodes:
            return False
        if any(operand.source in nodes for operand in stage.operands):
            return False
        is_per_element = stage.kind is Kind.REDUCE or not stage.is_per_row
        for node, at in stage.reads:
            if node in nodes and not (is_per_element and at == each_of(size)):
                return False
    return reader.size == size
