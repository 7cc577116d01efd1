"""Producer-consumer fusion.

A stage joins its producer's kernel if it reads only elements that the same invocation computes, or
the result of its own row. That gives multi-output elementwise kernels, matmul epilogues, and
kernels with several reductions. The pass is greedy, in topological order.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Final

from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node
from hesper_typed.lowering.ir.index_algebra import Position, row_major, strided
from hesper_typed.lowering.ir.registry import LOWERINGS
from hesper_typed.lowering.ir.stages import Group, Kind, Rows, Stage, each_of
from hesper_typed.lowering.ir.target import Target
from hesper_typed.lowering.passes.split_stages import bindings

_MOST_NODES: Final = 192
_MOST_EPILOGUE_NODES: Final = 64
"""These two bound a kernel's compile time."""

MOST_REDUCTIONS: Final = 8
"""Each may loop over the row, and Mesa 22 ends an invocation's loops after 65,535 iterations."""


class _Level(Enum):
    """Whether a stage runs once for each element of a kernel, or once for each of its rows."""

    ELEMENT = auto()
    ROW = auto()


@dataclass(eq=False, slots=True)
class _OpenGroup(Group):
    """A group that may still grow."""

    rank: int = 0
    """Its place in the schedule: it runs after every group of a lower rank."""
    is_read: bool = False
    """Whether another group depends on it, which keeps it from moving later."""
    uses: Counter[Node] = field(default_factory=Counter)
    """How many of its stages need each node."""
    weight: int = 0
    """Its number of nodes."""


def fuse_stages(
    stages: Sequence[Stage],
    required: Collection[Node],
    target: Target,
    fuse: bool,
    epochs: Mapping[Node, int],
    limited: Mapping[Node, Node | None],
) -> list[Group]:
    """The fusion groups, in topological order. None has nodes of two `epochs`.

    A product in `limited` takes no epilogue but the one given there.
    """
    fuser = _Fuser(stages, required, target, epochs, limited)
    for stage in stages:
        fuser.add(stage, may_join=fuse and stage.kind is not Kind.TUNED)
    groups = sorted(set(fuser.groups.values()), key=lambda group: group.rank)
    return list(groups)


class _Fuser:
    def __init__(
        self,
        stages: Sequence[Stage],
        required: Iterable[Node],
        target: Target,
        epochs: Mapping[Node, int],
        limited: Mapping[Node, Node | None],
    ) -> None:
        self._epochs = epochs
        self.groups: dict[Node, _OpenGroup] = {}
        self._stages = {stage.node: stage for stage in stages}
        self._target = target
        self._limited = limited
        self._ranks = itertools.count()
        self._read_by: defaultdict[Node, list[Node]] = defaultdict(list)
        # A node is stored unless all of its readers are in its group.
        self._readers = Counter(required)
        for stage in stages:
            self._readers.update(set(stage.needs()))

    def add(self, stage: Stage, *, may_join: bool) -> None:
        group = self._alone(stage)
        needed = self._must_precede(stage)
        levels = {other: self._level(stage, other) for other in needed} if may_join else {}
        # A reduction or hand-tuned kernel cannot be absorbed by another, so it is tried first.
        producers = sorted(
            (other for other, level in levels.items() if level is not None),
            key=lambda other: (other.rows is None and not other.is_tuned, -other.rank),
        )
        for producer in producers:
            is_last = all(other.rank <= producer.rank for other in needed)
            if (is_last or not producer.is_read) and self._fits(producer, group):
                producer.rank = producer.rank if is_last else group.rank
                stage.is_per_row |= levels[producer] is _Level.ROW
                self._merge(producer, group, len(producer.stages))
                group = producer
                for other in producers:
                    if levels[other] is levels[producer] and self._can_absorb(producer, other):
                        self._merge(producer, other, len(producer.stages) - 1)
                break
        for other in needed - {group}:
            other.is_read = True

    def _must_precede(self, stage: Stage) -> set[_OpenGroup]:
        """Its producers, and its anti-dependencies: the readers of the base that it overwrites."""
        earlier = [*stage.needs(), *(self._read_by[stage.base] if stage.base else ())]
        for node in set(stage.needs()) - {stage.base}:
            self._read_by[node].append(stage.node)
        return {self.groups[node] for node in earlier if node in self.groups}

    def _alone(self, stage: Stage) -> _OpenGroup:
        group = _OpenGroup(stage.source.size, [stage], rank=next(self._ranks))
        if stage.kind is Kind.REDUCE:
            group.rows, stage.is_per_row = Rows.of(stage.node), True
        group.uses.update(set(stage.needs()))
        group.weight = 1 + len(stage.inlined)
        self.groups[stage.node] = group
        return group

    def _level(self, stage: Stage, producer: _OpenGroup) -> _Level | None:
        """The loop level of `producer` at which the stage can run, or None if it cannot fuse."""
        head = producer.stages[0].node
        if self._epochs.get(stage.node) != self._epochs.get(head):
            return None
        if producer.is_tuned and not LOWERINGS[type(head.op)].has_epilogue:
            return None
        if self._limited.get(head, stage.node) is not stage.node:
            return None
        is_reduction = stage.kind is Kind.REDUCE
        if is_reduction and (producer.is_tuned or producer.rows not in (None, Rows.of(stage.node))):
            return None
        reads = [(self._stages[x], at) for x, at in stage.reads if self.groups.get(x) is producer]
        if not reads or any(read.kind is Kind.MOVE for read, _ in reads):
            return None
        size = stage.source.size
        in_order = each_of(size)
        if size == producer.size and all(
            at == (_row_of_each(producer) if read.is_per_row else in_order) for read, at in reads
        ):
            return _Level.ELEMENT
        if not is_reduction and all(
            read.is_per_row and read.node.size == size and at == in_order for read, at in reads
        ):
            return _Level.ROW
        return None

    def _can_absorb(self, producer: _OpenGroup, other: _OpenGroup) -> bool:
        """Whether a second producer of the new stage can be merged into the first."""
        if other is producer or other.is_read or other.is_tuned:
            return False
        return (
            other.size == producer.size
            and other.rows in (None, producer.rows)
            and self._fits(producer, other)
        )

    def _fits(self, producer: _OpenGroup, other: _OpenGroup) -> bool:
        """Whether the merged group stays within the limits on size, reductions and bindings."""
        if producer.weight + other.weight > (
            _MOST_EPILOGUE_NODES if producer.is_tuned else _MOST_NODES
        ):
            return False
        stages = producer.stages + other.stages
        if sum(stage.kind is Kind.REDUCE for stage in stages) > MOST_REDUCTIONS:
            return False
        uses = producer.uses + other.uses
        members = {stage.node for stage in stages}
        bases = {stage.base for stage in stages if stage.base}
        if any(base in members or uses[base] > 1 for base in bases):
            return False  # A base cannot be updated in place while the same kernel reads it.
        stored = [node for node in members if self._readers[node] > uses[node]]
        buffers = (*stored, *(uses.keys() - members - bases))
        count = sum(bindings(node, self._target) for node in buffers)
        count += sum(_extra_bindings(stage, self._target) for stage in stages)
        return count <= self._target.max_storage_buffers

    def _merge(self, producer: _OpenGroup, other: _OpenGroup, place: int) -> None:
        producer.stages[place:place] = other.stages
        producer.rows = producer.rows or other.rows
        producer.uses += other.uses
        producer.weight += other.weight
        for stage in other.stages:
            self.groups[stage.node] = producer


def _extra_bindings(stage: Stage, target: Target) -> int:
    """The bindings for reports of bad indices, and for a hand-tuned kernel's scratch buffers."""
    checks = sum(isinstance(node.op, p.CheckIndex) for node in (*stage.inlined, stage.node))
    # Up to two scratch buffers of the result's size, which are bound in place of an operand.
    scratch = 2 * bindings(stage.node, target) - 1 if stage.kind is Kind.TUNED else 0
    return checks + scratch


def _row_of_each(group: Group) -> Position | None:
    """The index of the row's result for each element, or None if the rows are chunked."""
    assert group.rows is not None
    sizes, are_reduced, chunk = group.rows
    if chunk is not None:
        return None
    kept = [1 if is_reduced else size for size, is_reduced in zip(sizes, are_reduced, strict=True)]
    strides = [unit * (size > 1) for size, unit in zip(kept, row_major(kept), strict=True)]
    return strided(each_of(group.size), sizes, strides)
