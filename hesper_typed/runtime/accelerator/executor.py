"""The executor that lowers graphs to kernels, and runs them on a `ComputeDevice`."""

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Final

import numpy as np

from hesper_typed.graph.node import Node, is_retaining
from hesper_typed.lowering.executable import Executable
from hesper_typed.lowering.ir import layout
from hesper_typed.lowering.ir.target import Target
from hesper_typed.runtime import options
from hesper_typed.runtime.accelerator.deferred_errors import raise_any
from hesper_typed.runtime.accelerator.limits import within_buffers_of
from hesper_typed.runtime.accelerator.memory import Memory, Stored
from hesper_typed.runtime.accelerator.progress import Progress
from hesper_typed.runtime.accelerator.protocol import ComputeDevice
from hesper_typed.runtime.accelerator.replay import LoadedExecutable
from hesper_typed.runtime.executor import Array, CompiledGraph, Stats, computable
from hesper_typed.runtime.interrupts import interrupts
from hesper_typed.runtime.memory_limit import retried_without_garbage
from hesper_typed.runtime.planning import lower_for

_TIMED_RUNS: Final = 4


class AcceleratorExecutor:
    def __init__(self, device: ComputeDevice) -> None:
        self.memory = Memory(device)
        self.device = device.description
        self.features = device.features

    def target(self) -> Target:
        target = options.current().applied_to(self.memory.device.target)
        return within_buffers_of(self.memory.pool.largest, target)

    def stats(self) -> Stats:
        self.memory.collect_if_free()
        return replace(self.memory.device.stats)

    def has_room(self, nbytes: int) -> bool:
        pool = self.memory.pool
        with self.memory:
            if pool.limit is None:
                return pool.has_room(nbytes)
            return self.memory.device.stats.live_bytes + nbytes <= pool.limit

    @retried_without_garbage
    def evaluate(self, nodes: Sequence[Node]) -> None:
        with self.memory:
            self.enqueue(nodes)
            for node in nodes:
                if node.size:
                    self.memory.resident(node)
            self.memory.device.wait()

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
            data = memory.download(value, layout.device_bytes(node))
            self.raise_bad_index(value)
        array = layout.unpack(data, node.shape, node.dtype)
        return array if array.flags.writeable else array.copy()

    @retried_without_garbage
    def compile(
        self, inputs: Sequence[Node], outputs: Sequence[Node], returned: Container[Node]
    ) -> CompiledGraph:
        target = self.target()
        executable, used, results = lower_for(outputs, target, _generating)
        likely_read = [position for position, node in enumerate(results) if node in returned]
        with self.memory:
            loaded = LoadedExecutable(self.memory, executable, target, likely_read)
        input_positions = {node: position for position, node in enumerate(inputs)}
        output_positions = {node: position for position, node in enumerate(results)}
        sources = [input_positions[node] for node in used]
        places = [(node, output_positions.get(node)) for node in outputs]

        @retried_without_garbage
        def program(inputs: Sequence[Node], spent: Container[Node]) -> list[object]:
            with self.memory:
                self.enqueue(inputs)
                values = loaded.run([inputs[source] for source in sources], spent)
            return [_empty(node) if place is None else values[place] for node, place in places]

        return program

    @retried_without_garbage
    def time(self, executable: Executable, inputs: Sequence[Node]) -> list[float]:
        """The best of a few runs for each launch, since the first may include compiling."""
        with self.memory:
            self.enqueue(inputs)
            loaded = LoadedExecutable(self.memory, executable, self.target())
        runs = []
        for _ in range(_TIMED_RUNS):
            with self.memory:
                runs.append(loaded.time(inputs))
        return [min(filter(None, seconds), default=0.0) for seconds in zip(*runs, strict=True)]

    def validate(self, name: str, wgsl: str) -> None:
        """Raises `CompileError` now, if the device would refuse the source when it came to run."""
        with self.memory:
            self.memory.device.validate(name, wgsl)

    def enqueue(self, nodes: Sequence[Node]) -> None:
        """Within a batch, settles those of `nodes` that are not yet computed."""
        wanted = [node for node in nodes if node.value is None]
        if not wanted:
            return
        target = self.target()
        with interrupts.allowed():
            computable(wanted)
            executable, inputs, outputs = lower_for(
                list(dict.fromkeys(wanted)), target, _generating
            )
        spent = () if is_retaining() else {node for node in inputs if not node.holders}
        values = LoadedExecutable(self.memory, executable, target).run(inputs, spent)
        for node, value in zip(outputs, values, strict=True):
            node.settle(value)
        for node in wanted:
            if node.value is None:
                node.settle(_empty(node))

    def raise_deferred(self, nodes: Sequence[Node]) -> None:
        values = [node.value for node in nodes]
        if tainted := [value for value in values if isinstance(value, Stored) and value.reports]:
            with self.memory:
                for value in tainted:
                    self.raise_bad_index(value)

    def raise_bad_index(self, value: Stored) -> None:
        """Within a batch, raises `IndexError` if `value` depends on an index out of range."""
        if any(report.is_pending for report in value.reports):
            self.memory.device.wait()
        raise_any(value.reports)


def _generating() -> Progress:
    return Progress("generating kernels")


def _empty(node: Node) -> Array:
    return np.empty(node.shape, node.dtype.value)
