"""Lowers graphs to WGSL, and runs them on a wgpu device."""

from collections.abc import Container, Sequence
from dataclasses import replace

import numpy as np
import wgpu

from hesper_typed.graph.node import Node, is_retaining
from hesper_typed.lowering.ir import layout
from hesper_typed.lowering.ir.target import Target
from hesper_typed.runtime import options
from hesper_typed.runtime.executor import Array, Program, Stats, computable
from hesper_typed.runtime.garbage import retried_without_garbage
from hesper_typed.runtime.interrupts import interrupts
from hesper_typed.runtime.planning import plan_for
from hesper_typed.runtime.webgpu.deferred_errors import raise_any
from hesper_typed.runtime.webgpu.device import Connection
from hesper_typed.runtime.webgpu.executable import DeviceProgram
from hesper_typed.runtime.webgpu.memory import Memory, Stored


class WgpuExecutor:
    def __init__(self, adapter: wgpu.GPUAdapter) -> None:
        self.connection = Connection(adapter, Stats())
        self.memory = Memory(self.connection)
        self.device = self.connection.description
        self.features = frozenset(self.connection.device.features)

    def target(self) -> Target:
        return options.current().applied_to(self.connection.target)

    def stats(self) -> Stats:
        self.memory.collect_if_free()
        return replace(self.connection.stats)

    def has_room(self, nbytes: int) -> bool:
        pool = self.memory.pool
        with self.memory:
            if pool.limit is None:
                return pool.has_room(nbytes)
            return self.connection.stats.live_bytes + nbytes <= pool.limit

    @retried_without_garbage
    def evaluate(self, nodes: Sequence[Node]) -> None:
        with self.memory:
            self.enqueue(nodes)
            for node in nodes:
                if node.size:
                    self.memory.resident(node)
            self.memory.mailbox.deliver()

    @retried_without_garbage
    def read(self, node: Node) -> Array:
        memory = self.memory
        with memory:
            self.enqueue([node])
            if isinstance(node.value, np.ndarray):
                return np.array(node.value, order="C")
            value = memory.resident(node)
            if not node.size:  # Its buffer is only there to carry an index check.
                self.raise_bad_index(value)
                return _empty(node)
            if value.letter and value.allocation.is_pooled:
                data: bytes | bytearray = memory.receive(value.letter)
            else:
                data = memory.download(value.allocation.buffer, layout.device_bytes(node))
            self.raise_bad_index(value)
        array = layout.unpack(data, node.shape, node.dtype)
        return array if array.flags.writeable else array.copy()

    @retried_without_garbage
    def compile(
        self, inputs: Sequence[Node], outputs: Sequence[Node], returned: Container[Node]
    ) -> Program:
        target = self.target()
        plan = plan_for(outputs, target)
        with self.memory:
            prepared = DeviceProgram(self.memory, plan, target, returned)
        input_positions = {node: position for position, node in enumerate(inputs)}
        output_positions = {node: position for position, node in enumerate(plan.outputs)}
        sources = [input_positions[node] for node in plan.inputs]
        places = [(node, output_positions.get(node)) for node in outputs]

        @retried_without_garbage
        def program(inputs: Sequence[Node], spent: Container[Node]) -> list[object]:
            with self.memory:
                self.enqueue(inputs)
                values = prepared.run([inputs[source] for source in sources], spent)
            return [_empty(node) if place is None else values[place] for node, place in places]

        return program

    def enqueue(self, nodes: Sequence[Node]) -> None:
        """Within a batch, settles those of `nodes` that are not yet computed."""
        wanted = [node for node in nodes if node.value is None]
        if not wanted:
            return
        target = self.target()
        with interrupts.allowed():
            computable(wanted)
            plan = plan_for(list(dict.fromkeys(wanted)), target)
        spent = () if is_retaining() else {node for node in plan.inputs if not node.holders}
        values = DeviceProgram(self.memory, plan, target).run(list(plan.inputs), spent)
        for node, value in zip(plan.outputs, values, strict=True):
            node.settle(value)
        for node in wanted:
            if node.value is None:
                node.settle(_empty(node))

    def raise_bad_index(self, value: Stored) -> None:
        """Within a batch, raises `IndexError` if `value` depends on an index out of range."""
        if any(report.is_pending for report in value.reports):
            self.memory.mailbox.deliver()
        raise_any(value.reports)


def _empty(node: Node) -> Array:
    return np.empty(node.shape, node.dtype.value)
