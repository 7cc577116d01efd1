"""Decides which nodes are computed once, and which wherever they are read.

A pointwise node is inlined into its reader unless that would compute it twice.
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
"""A mask or range made from no buffer in so few cheap steps is faster to redo than to load."""


@dataclass(slots=True)
class Inlining:
    once: set[Node]
    """The leaves, and the nodes that head a stage."""
    operands: dict[Node, tuple[StridedInput, ...]]
    """What each hand-tuned kernel reads."""
    needed: list[Node]
    """The nodes that some kernel computes or loads, operands first."""


@dataclass(slots=True)
class _Demand:
    """How the stages that inline a node would read it."""

    paths: int = 0
    evaluations: int = 0
    is_partial: bool = False


def is_given(node: Node) -> bool:
    """Whether the node has a buffer without being computed."""
    return isinstance(node.op, p.Input | Unset)


def base_of(node: Node) -> Node | None:
    """The stored node that this one is an update of, if it is one."""
    registration = LOWERINGS.get(type(node.op))
    if type(node.op) in WRITES or (registration and registration.updates_first):
        return unreshaped(node.inputs[0])
    return None


def choose(
    order: Sequence[Node], required: Iterable[Node], saved: Collection[Node], fuse: bool
) -> Inlining:
    """The `required` nodes head stages. So do the `saved` ones, and nothing reads past those."""
    inlining = Inlining({*required, *saved, *filter(is_given, order)}, {}, [])
    free = _free_nodes(order)
    demands: dict[Node, _Demand] = {}
    for node in reversed(order):
        demand = demands.get(node)
        if demand is not None and not _is_inlined(node, demand, free, fuse):
            inlining.once.add(node)
        if node in inlining.once:
            _pass_on(node, _start(node, inlining, saved), demands)
        elif demand is not None:
            _pass_on(node, demand, demands)
    inlining.needed += (node for node in order if node in demands or node in inlining.once)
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
    # It is broadcast. One cheap step on what is loaded anyway is not worth a kernel.
    return _is_cheap(node) and all(x in free or is_given(viewed(x)) for x in node.inputs)


def _start(node: Node, inlining: Inlining, saved: Collection[Node]) -> _Demand:
    """Notes what a stage needs to find stored, and gives its own demand."""
    if base := base_of(node):
        inlining.once.add(base)
    if type(node.op) in LOWERINGS:
        operands = tuple(_strided_operand(x, saved) for x in node.inputs[1 if base else 0 :])
        if base:
            operands = (StridedInput(base, View.contiguous(node.shape, node.dtype)), *operands)
        inlining.operands[node] = operands
        inlining.once.update(operand.source for operand in operands)
    elif not (is_given(node) or type(node.op) in POINTWISE | REDUCTIONS | WRITES):
        raise NotImplementedError(f"{type(node.op).__name__} has no kernel")
    is_over_operand = type(node.op) in REDUCTIONS | WRITES
    return _Demand(1, node.inputs[-1].size if is_over_operand else node.size)


def _strided_operand(node: Node, saved: Collection[Node]) -> StridedInput:
    """The node as a view of one to be stored, which is a copy only where strides cannot do."""
    chain: list[Node] = []
    while type(node.op) in VIEWS and node not in saved:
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


def _pass_on(node: Node, demand: _Demand, demands: dict[Node, _Demand]) -> None:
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
