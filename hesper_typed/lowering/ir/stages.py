"""The fusion IR. A stage is a value that is computed once, and a group of stages is a kernel."""

import functools
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Final, NamedTuple

from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node
from hesper_typed.lowering.ir.access import Access
from hesper_typed.lowering.ir.index_algebra import Counter, Position, position_of
from hesper_typed.lowering.ir.primitives import PartialReduce
from hesper_typed.lowering.ir.views import View

FLAT: Final = "i"
"""The name of the counter that runs over a stage's elements."""


@functools.lru_cache(maxsize=256)
def each_of(size: int) -> Position:
    """The identity index over `size` elements."""
    return position_of(Counter(FLAT, size))


class Rows(NamedTuple):
    """A reduction's iteration space: its merged runs of kept and reduced axes, and any chunking."""

    sizes: tuple[int, ...]
    are_reduced: tuple[bool, ...]
    chunk: int | None

    @staticmethod
    def of(node: Node) -> "Rows":
        op = node.op
        assert isinstance(op, p.Reduce | PartialReduce)
        sizes: list[int] = []
        are_reduced: list[bool] = []
        for axis, size in enumerate(node.inputs[0].shape):
            if are_reduced and are_reduced[-1] == (axis in op.axes):
                sizes[-1] *= size
            elif size > 1 or axis in op.axes:
                sizes.append(size)
                are_reduced.append(axis in op.axes)
        chunk = op.chunk if isinstance(op, PartialReduce) else None
        return Rows(tuple(sizes), tuple(are_reduced), chunk)


class StridedInput(NamedTuple):
    """An input of a hand-tuned kernel: a view of `source`, whose buffer is assigned later."""

    source: Node
    view: View


class Kind(Enum):
    """What a stage does at each position of its `source`."""

    MAP = auto()
    """Yields the value at the same position."""
    MOVE = auto()
    """Stores the value at another position: transposed, or into part of a base."""
    REDUCE = auto()
    """Accumulates the value into its row's result."""
    TUNED = auto()
    """Runs a hand-tuned kernel."""


@dataclass(eq=False, slots=True)
class Stage:
    """A node that is computed once, with the expression tree that is inlined into it."""

    node: Node
    kind: Kind
    source: Node
    reads: list[Access]
    """The leaves and stages that it loads, at positions in terms of `each_of(source.size)`."""
    inlined: list[Node]
    path: tuple[Node, ...] = ()
    """For a move, the nodes from `source` (left out) to `node`."""
    operands: tuple[StridedInput, ...] = ()
    base: Node | None = None
    """For an update, the stored node whose contents its buffer starts with."""
    is_per_row: bool = False
    """In a reduction's group, whether it has one value a row and not one an element."""
    is_rematerialized: bool = False
    """Whether it recomputes a stage of an earlier group, and so is not stored here."""

    def needs(self) -> list[Node]:
        """The stored nodes that it reads, and its base."""
        operands = self.operands[1:] if self.base else self.operands
        read = [*(node for node, _ in self.reads), *(operand.source for operand in operands)]
        return [*read, self.base] if self.base else read


@dataclass(eq=False, slots=True)
class Group:
    """A fusion group: the stages that one kernel computes, in topological order."""

    size: int
    stages: list[Stage] = field(default_factory=list)
    rows: Rows | None = None

    @property
    def is_tuned(self) -> bool:
        return self.stages[0].kind is Kind.TUNED

    def needs(self) -> list[Node]:
        """The stored nodes that it reads from other groups or leaves, once for each use."""
        own = {stage.node for stage in self.stages}
        return [node for stage in self.stages for node in stage.needs() if node not in own]
