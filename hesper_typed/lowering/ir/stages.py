"""What fusion decides: stages, which are computed once, and the groups that share a kernel."""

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


def each_of(size: int) -> Position:
    """The position that visits `size` elements in order."""
    return position_of(Counter(FLAT, size))


class Rows(NamedTuple):
    """The work of a reduction: the runs of kept and of reduced axes, and any chunking."""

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
    """An operand of a hand-tuned kernel, as a view whose buffer is yet to be that of `source`."""

    source: Node
    view: View


class Kind(Enum):
    """What a stage does at each position of its `source`."""

    MAP = auto()
    """Keeps the value."""
    MOVE = auto()
    """Stores the value at another position: in a transpose of it, or in a part of a base."""
    REDUCE = auto()
    TUNED = auto()
    """Runs a hand-tuned kernel."""


@dataclass(eq=False, slots=True)
class Stage:
    """A node that is computed once, with all that is inlined into it."""

    node: Node
    kind: Kind
    source: Node
    reads: list[Access]
    """The leaves and other stages that it reads, at positions in terms of `each_of` its source."""
    inlined: list[Node]
    path: tuple[Node, ...] = ()
    """For a move, the nodes from `source` (left out) to `node`."""
    operands: tuple[StridedInput, ...] = ()
    base: Node | None = None
    """The stored node that its buffer starts out as."""
    is_per_row: bool = False
    """Whether its group has one value of it for each row, and not for each element."""
    is_redone: bool = False
    """Whether it repeats a stage of an earlier group, and so is not stored here."""

    def needs(self) -> list[Node]:
        """The stored nodes that it reads, and its base."""
        operands = self.operands[1:] if self.base else self.operands
        read = [*(node for node, _ in self.reads), *(operand.source for operand in operands)]
        return [*read, self.base] if self.base else read


@dataclass(eq=False, slots=True)
class Group:
    """Stages that one kernel computes, each after those that it reads."""

    size: int
    stages: list[Stage] = field(default_factory=list)
    rows: Rows | None = None

    @property
    def is_tuned(self) -> bool:
        return self.stages[0].kind is Kind.TUNED

    def needs(self) -> list[Node]:
        """What its stages need from outside it, once for each use."""
        own = {stage.node for stage in self.stages}
        return [node for stage in self.stages for node in stage.needs() if node not in own]
