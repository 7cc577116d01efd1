"""Linking: turns a plan, which is keyed by graph nodes, into an `Executable`, which has none."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from hesper_typed.graph.node import Node
from hesper_typed.lowering.executable import Check, Executable, Input, Output, Role
from hesper_typed.lowering.ir.layout import largest_buffer
from hesper_typed.lowering.ir.plan import Binding, Plan
from hesper_typed.lowering.ir.target import Target
from hesper_typed.lowering.memory_planning import assign_buffers


class Lowered(NamedTuple):
    """An executable, and the nodes of one graph that its inputs and outputs stand for."""

    executable: Executable
    inputs: list[Node]
    outputs: list[Node]

    def named(
        self, inputs: Mapping[Node, tuple[str, Role]], outputs: Mapping[Node, str]
    ) -> Executable:
        """The executable with these names and roles in place of the numbers that it starts with."""
        old = self.executable
        new_inputs = (
            x._replace(name=inputs[node][0], role=inputs[node][1]) if node in inputs else x
            for x, node in zip(old.inputs, self.inputs, strict=True)
        )
        new_outputs = (
            x._replace(name=outputs.get(node, x.name))
            for x, node in zip(old.outputs, self.outputs, strict=True)
        )
        return replace(old, inputs=tuple(new_inputs), outputs=tuple(new_outputs))


def link(plan: Plan, order: Sequence[Node], target: Target) -> Lowered:
    """`order` is the graph that was planned, operands first."""
    numbers, sizes = assign_buffers(plan, largest_buffer(target))
    bits = {node: 1 << position for position, node in enumerate(plan.outputs)}
    dependents = _dependents(order, bits)
    inputs = (
        Input(f"input{position}", "input", node.shape, node.dtype, dependents[node])
        for position, node in enumerate(plan.inputs)
    )
    outputs = (
        Output(f"output{position}", node.shape, node.dtype, numbers[buffer])
        for position, (node, buffer) in enumerate(plan.outputs.items())
    )
    checks = (
        Check(numbers[x.buffer], x.size, x.dtype, sum(bits[node] for node in x.affects), x.failure)
        for x in plan.index_checks
    )

    def numbered(x: Binding) -> Binding[int]:
        return Binding(numbers[x.buffer], x.offset, x.nbytes, x.is_writable)

    launches = tuple(launch.bound_to(map(numbered, launch.bindings)) for launch in plan.launches)
    executable = Executable(tuple(sizes), tuple(inputs), tuple(outputs), launches, tuple(checks))
    return Lowered(executable, list(plan.inputs), list(plan.outputs))


def _dependents(order: Sequence[Node], bits: Mapping[Node, int]) -> Mapping[Node, int]:
    """For each node, the union of the `bits` of the outputs that are computed from it."""
    masks = defaultdict(int, bits)
    for node in reversed(order):
        if node.value is None:
            for operand in node.inputs:
                masks[operand] |= masks[node]
    return masks
