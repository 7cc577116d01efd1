"""Runs a graph one primitive at a time in NumPy: the oracle, and the fallback with no adapter."""

import threading
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hesper_typed.graph.node import Node, in_order
from hesper_typed.graph.quantized import stored
from hesper_typed.runtime.executor import Array, CompiledGraph, Device, Stats, computable
from hesper_typed.runtime.finalizers import ReferenceQueue
from hesper_typed.runtime.interrupts import interrupts
from hesper_typed.runtime.memory_limit import memory_limit
from hesper_typed.runtime.reference.primitives import compute


@dataclass(frozen=True)
class _BadIndex:
    """The value of whatever depends on an index out of range. As on a device, reading it raises."""

    message: str


class NumpyExecutor:
    def __init__(self) -> None:
        self.device = Device(backend="numpy", name=f"NumPy {np.__version__}")
        self.features: frozenset[str] = frozenset()
        self._stats = Stats()
        self._lock = threading.RLock()
        self._counting = threading.Lock()
        self._freed: ReferenceQueue[int] = ReferenceQueue()

    def evaluate(self, nodes: Sequence[Node]) -> None:
        with self._lock:
            ordered = computable(nodes)
            held = (node for node in ordered if node.holders and stored(node) is node)
            wanted = [node for node in dict.fromkeys((*nodes, *held)) if node.value is None]
            known = {node: node.value for node in ordered if node.value is not None}
            for node, value in zip(wanted, self._run(ordered, known, wanted), strict=True):
                node.settle(value)

    def stats(self) -> Stats:
        self._count(())
        return replace(self._stats)

    def has_room(self, nbytes: int) -> bool:
        limit = memory_limit(self.device)
        return limit is None or self.stats().live_bytes + nbytes <= limit

    def read(self, node: Node) -> Array:
        self.evaluate([node])
        if isinstance(node.value, _BadIndex):
            raise IndexError(node.value.message)
        return np.array(node.value, order="C")

    def compile(
        self, inputs: Sequence[Node], outputs: Sequence[Node], returned: Container[Node]
    ) -> CompiledGraph:
        placeholders, ordered = inputs, in_order(outputs)

        def program(inputs: Sequence[Node], spent: Container[Node]) -> list[object]:
            with interrupts.allowed():  # Nothing is written in place here.
                self.evaluate(inputs)
                values = (node.value for node in inputs)
                return self._run(ordered, dict(zip(placeholders, values, strict=True)), outputs)

        return program

    def _run(
        self, ordered: Sequence[Node], values: dict[Node, object], outputs: Sequence[Node]
    ) -> list[object]:
        steps = [node for node in ordered if node not in values]
        uses = Counter((*outputs, *(operand for node in steps for operand in node.inputs)))
        for node in steps:
            values[node] = _step(node, [values[operand] for operand in node.inputs])
            for operand in node.inputs:
                uses[operand] -= 1
                if not uses[operand]:
                    del values[operand]
        results = [values[node] for node in outputs]
        self._count([value for value in results if isinstance(value, np.ndarray)])
        return results

    def _count(self, arrays: Sequence[Array]) -> None:
        """Adds these to the live bytes, and takes off the arrays that have been freed."""
        stats = self._stats
        with interrupts, self._counting:
            for array in arrays:
                self._freed.watch(array, array.nbytes)
            stats.live_bytes += sum(array.nbytes for array in arrays) - sum(self._freed.drain())
            stats.reserved_bytes = stats.live_bytes
            stats.peak_bytes = max(stats.peak_bytes, stats.live_bytes)


def _step(node: Node, operands: Sequence[object]) -> object:
    for operand in operands:
        if isinstance(operand, _BadIndex):
            return operand
    try:
        return compute(node, [np.asarray(operand) for operand in operands])
    except IndexError as error:
        return _BadIndex(str(error))
