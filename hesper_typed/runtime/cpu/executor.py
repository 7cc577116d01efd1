"""The executor that compiles graphs to NumPy calls, and runs each as a transaction."""

import threading
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from hesper_typed.graph.node import Node
from hesper_typed.lowering.passes.liveness import liveness
from hesper_typed.runtime.cpu.cache import ProgramCache
from hesper_typed.runtime.cpu.compiler import compile_graph
from hesper_typed.runtime.cpu.memory import Memory, Stored
from hesper_typed.runtime.cpu.program import BadIndex, Program, UndoLog
from hesper_typed.runtime.errors import NoRoomError
from hesper_typed.runtime.executor import Array, CompiledGraph, Device, Stats, computable
from hesper_typed.runtime.interrupts import interrupts
from hesper_typed.runtime.memory_limit import retried_without_garbage


class NumpyExecutor:
    def __init__(self) -> None:
        self.device = Device(backend="numpy", name=f"NumPy {np.__version__}")
        self.features: frozenset[str] = frozenset()
        self._memory = Memory(self.device)
        self._programs = ProgramCache()
        self._lock = threading.RLock()

    def stats(self) -> Stats:
        return self._memory.stats()

    def has_room(self, nbytes: int) -> bool:
        return self.stats().live_bytes + nbytes <= self._memory.limit

    @retried_without_garbage
    def evaluate(self, nodes: Sequence[Node]) -> None:
        with self._turn():
            self._settle(nodes)
            self._memory.residents(nodes)

    @retried_without_garbage
    def read(self, node: Node) -> Array:
        with self._turn():
            self._settle([node])
            return np.array(_checked_data(node), order="C")

    def raise_deferred(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            _checked_data(node)

    def compile(
        self, inputs: Sequence[Node], outputs: Sequence[Node], returned: Container[Node]
    ) -> CompiledGraph:
        with np.errstate(all="ignore"):  # It folds constants.
            program = compile_graph(inputs, outputs, {node for node in inputs if not node.holders})

        @retried_without_garbage
        def replay(inputs: Sequence[Node], spent: Container[Node]) -> list[object]:
            with self._turn():
                self._settle(inputs)
                return self._run(program, inputs, spent)

        return replay

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """One thread works at a time, and Ctrl-C takes effect only where it is allowed."""
        with interrupts, self._lock, np.errstate(all="ignore"):
            try:
                yield
            except MemoryError as error:
                self._memory.stop_keeping_weights()
                cause = str(error) or "the system has no more"
                raise NoRoomError(f"out of memory: {cause}") from None

    def _settle(self, nodes: Sequence[Node]) -> None:
        wanted = [node for node in nodes if node.value is None]
        if not wanted:
            return
        with interrupts.allowed():
            order = computable(wanted)
            lives = liveness(order, wanted)
        inputs = [node for node in order if node.value is not None]
        values = self._run(self._programs.program(order, lives), inputs, lives.dead)
        for node, value in zip(lives.kept, values, strict=True):
            node.settle(value)

    def _run(
        self, program: Program, inputs: Sequence[Node], spent: Container[Node]
    ) -> list[object]:
        """The outputs. If this raises, the inputs are as they were."""
        stored = self._memory.residents(inputs)
        consumed = {i for i in program.overwritten if inputs[i] in spent and stored[i].is_writable}
        copied = [position for position in program.overwritten if position not in consumed]
        values = self._load(program, stored, sum(stored[i].nbytes for i in copied))
        log = UndoLog()
        try:
            with interrupts.allowed():
                for position in copied:
                    if not isinstance(values[position], BadIndex):
                        values[position] = values[position].copy()
                outputs = program.run(values, log)
            results: list[object] = [self._memory.store(data) for data in outputs]
        except BaseException:
            log.roll_back()
            raise
        for position in consumed:
            inputs[position].value = None  # Should anything reach it, it fails rather than lies.
        return results

    def _load(self, program: Program, inputs: Sequence[Stored], copied_bytes: int) -> list[Any]:
        """The program's slots, with the inputs and decoded weights. Raises unless a run fits."""
        memory = self._memory
        values: list[Any] = [stored.data for stored in inputs]
        values += program.slots[len(inputs) :]
        needed = copied_bytes + program.peak_bytes
        most = copied_bytes + (program.decoding_peak_bytes or program.peak_bytes)
        for weight in program.weights:
            values[weight.slot] = memory.decoded(inputs[weight.source], weight, most)
            if values[weight.slot] is None:
                needed = min(needed + weight.nbytes, most)
        if not memory.fits(needed):
            for weight in program.weights:
                values[weight.slot] = None
            memory.drop_decoded()
            needed = most
        memory.reserve(needed)
        return values


def _checked_data(node: Node) -> object:
    data = node.value.data if isinstance(node.value, Stored) else node.value
    if isinstance(data, BadIndex):
        raise IndexError(data.message)
    return data
