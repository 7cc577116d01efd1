"""Memoises the programs of eager graphs by structure, since a loop builds the same one again."""

from collections.abc import Hashable, Sequence
from typing import Final

from hesper_typed.graph.node import Node
from hesper_typed.lowering.cache import structure_of
from hesper_typed.lowering.passes.liveness import Liveness
from hesper_typed.runtime.cpu.compiler import compile_graph
from hesper_typed.runtime.cpu.program import Program
from hesper_typed.runtime.interrupts import interrupts

_CAPACITY_BYTES: Final = 32 << 20
_BYTES_PER_NODE: Final = 1 << 10


class ProgramCache:
    """The most recently used programs. For one thread at a time, with Ctrl-C held."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[Program, int]] = {}
        self._nbytes = 0

    def program(self, order: Sequence[Node], lives: Liveness) -> Program:
        """Its inputs are the computed nodes of `order`, and its outputs are `lives.kept`."""
        key = structure_of(order, lives)
        if (entry := self._entries.pop(key, None)) is None:
            with interrupts.allowed():
                inputs = [node for node in order if node.value is not None]
                program = compile_graph(inputs, lives.kept, lives.dead)
            constants = sum(array.nbytes for array in program.slots if array is not None)
            entry = program, constants + len(order) * _BYTES_PER_NODE
            self._nbytes += entry[1]
        self._entries[key] = entry
        while self._nbytes > _CAPACITY_BYTES:
            self._nbytes -= self._entries.pop(next(iter(self._entries)))[1]
        return entry[0]
