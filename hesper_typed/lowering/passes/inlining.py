"""Inlining. It picks the roots, which are computed once; other nodes are inlined at each use.

A pointwise node is inlined into its consumer unless that would duplicate work.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Final

from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node
from hesper_typed.lowering.ir.primitives import (
    POINTWISE,
    REDUCTIONS,
    VIEWS,
    WRITES,
    Pad,
    Unset,
    function_flops,
)
from hesper_typed.lowering.ir.registry import LOWERINGS
from hesper_typed.lowering.ir.stages import StridedInput
from hesper_typed.lowering.ir.views import View, unreshaped, viewed

_MOST_FREE_STEPS: Final = 12
"""A mask or range that takes no load and so few cheap steps is faster to recompute than to load."""


@dataclass(slots=True)
class Inlining:
    roots: set[Node]
    """The leaves, and the nodes that each become a stage."""
    operands: dict[Node, tuple[StridedInput, ...]]
    """What each hand-tuned kernel reads."""
    needed: list[Node]
    """The nodes that some kernel computes or loads, operands first."""


@dataclass(slots=True)
class _Demand:
    """How a node would be evaluated if it were inlined."""

    paths: int = 0
    """The number of separate copies of its expression."""
    evaluations: int = 0
    """The number of elements evaluated, over all those copies."""
    is_partial: bool = False
    """Whether a slice or gather may skip some elements, whose index checks would be lost."""


def is_given(node: Node) -> bool:
    """Whether the node has a buffer without being computed."""
    return isinstance(node.op, p.Input | Unset)


def base_of(node: Node) -> Node | None:
    """The stored node that this one updates, or None if it is not an update."""
    registration = LOWERINGS.get(type(node.op))
    if type(node.op) in WRITES or (registration and registration.updates_first):
        return unreshaped(node.inputs[0])
    return None


def choose_inlining(
    order: Sequence[Node], required: Iterable[Node], hoisted: Collection[Node], fuse: bool
) -> Inlining:
    """Picks the roots, consumers first. They include the `required` and `hoisted` nodes.

    A hand-tuned kernel reads a hoisted view's own buffer, never the base beneath it.
    """
    inlining = Inlining({*required, *hoisted, *filter(is_given, order)}, {}, [])
    free = _free_nodes(order)
    demands: dict[Node, _Demand] = {}
    for node in reversed(order):
        demand = demands.get(node)
        if demand is not None and not _is_inlined(node, demand, free, fuse):
            inlining.roots.add(node)
        if node in inlining.roots:
            _propagate(node, _begin_stage(node, inlining, hoisted), demands)
        elif demand is not None:
            _propagate(node, demand, demands)
    inlining.needed += (node for node in order if node in demands or node in inlining.roots)
    return inlining


def _is_cheap(node: Node) -> bool:
    if isinstance(node.op, p.Elementwise):
        return function_flops(node.op.function) <= 1
    return type(node.op) in VIEWS or isinstance(node.op, p.Cast | p.Bitcast | p.CheckIndex)


def _free_nodes(order: Sequence[Node]) -> dict[Node, int]:
    """The nodes that are cheaply made from constants and counters, with their numbers of steps."""
    free: dict[Node, int] = {}
    for node in order:
        if isinstance(node.op, p.Constant | p.Iota):
            free[node] = 0
        elif all(operand in free for operand in node.inputs) and _is_cheap(node):
            steps = 1 + sum(free[operand] for operand in node.inputs)
            if steps <= _MOST_FREE_STEPS:
                free[node] = steps
    return free


def _is_inlined(node: Node, demand: _Demand, free: dict[Node, int], fuse: bool) -> bool:
    kind = type(node.op)
    if kind in VIEWS or kind is p.Constant:
        return True
    if not fuse or kind not in POINTWISE or (kind is p.CheckIndex and demand.is_partial):
        return False
    if node in free:
        return True
    if demand.paths > 1:
        return False
    if demand.evaluations <= node.size:
        return True
    # It is broadcast, but one cheap operation on leaves is not worth a kernel of its own.
    return _is_cheap(node) and all(x in free or is_given(viewed(x)) for x in node.inputs)


def _begin_stage(node: Node, inlining: Inlining, hoisted: Collection[Node]) -> _Demand:
    """Makes roots of the nodes that a stage must find in memory, and returns its own demand."""
    if base := base_of(node):
        inlining.roots.add(base)
    if type(node.op) in LOWERINGS:
        operands = tuple(_strided_operand(x, hoisted) for x in node.inputs[1 if base else 0 :])
        if base:
            operands = (StridedInput(base, View.contiguous(node.shape, node.dtype)), *operands)
        inlining.operands[node] = operands
        inlining.roots.update(operand.source for operand in operands)
    elif not (is_given(node) or type(node.op) in POINTWISE | REDUCTIONS | WRITES):
        raise NotImplementedError(f"{type(node.op).__name__} has no kernel")
    is_over_operand = type(node.op) in REDUCTIONS | WRITES
    return _Demand(1, node.inputs[-1].size if is_over_operand else node.size)


def _strided_operand(node: Node, hoisted: Collection[Node]) -> StridedInput:
    """The node as a strided view of a root. A copy is made only where no strides describe it."""
    chain: list[Node] = []
    while type(node.op) in VIEWS and node not in hoisted:
        chain.append(node)
        node = node.inputs[0]
    view = View.contiguous(node.shape, node.dtype)
    for step in reversed(chain):
        if (through := view.through(step)) is None:
            node, through = unreshaped(step), View.contiguous(step.shape, step.dtype)
        view = through
    return StridedInput(node, view)


def inlinable_operands(node: Node) -> Iterable[Node]:
    if type(node.op) in LOWERINGS:
        return ()
    return dict.fromkeys(node.inputs[1:] if type(node.op) in WRITES else node.inputs)


def _propagate(node: Node, demand: _Demand, demands: dict[Node, _Demand]) -> None:
    is_joining = isinstance(node.op, p.Concat | Pad)
    for operand in inlinable_operands(node):
        passed = demands.get(operand)
        if passed is None:
            passed = demands[operand] = _Demand()
        # Two operands of a pointwise node are read at one position; those of the others are not.
        passed.paths += demand.paths * (node.inputs.count(operand) if is_joining else 1)
        share = operand.size / node.size if is_joining else 1
        passed.evaluations += int(demand.evaluations * share)
        is_table = isinstance(node.op, p.Gather) and operand is node.inputs[0]
        passed.is_partial |= demand.is_partial or is_table or isinstance(node.op, p.Slice)
