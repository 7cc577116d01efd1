"""Puts a stage in the kernel of one that it reads, where that has it at hand.

That makes chains with shared parts, matmul epilogues, and row kernels with several reductions.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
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
"""These two keep the time to compile a kernel in bounds."""

MOST_REDUCTIONS: Final = 8
"""Each may take a pass over the row, and Mesa 22 ends an invocation's loops after 65,535 turns."""


class _Level(Enum):
    """Whether a stage runs once for each element of a kernel, or once for each of its rows."""

    ELEMENT = auto()
    ROW = auto()


@dataclass(eq=False, slots=True)
class _Draft(Group):
    """A group that may still grow."""

    turn: int = 0
    """It runs after every group with an earlier turn."""
    is_read: bool = False
    uses: Counter[Node] = field(default_factory=Counter)
    """How many of its stages need each node."""
    weight: int = 0


def make_groups(
    stages: Sequence[Stage], required: Collection[Node], target: Target, fuse: bool
) -> list[Group]:
    """The groups, in an order in which they can run."""
    grouper = _Grouper(stages, required, target)
    for stage in stages:
        grouper.add(stage, may_join=fuse and stage.kind is not Kind.TUNED)
    drafts = sorted(set(grouper.drafts.values()), key=lambda draft: draft.turn)
    return list(drafts)


class _Grouper:
    def __init__(self, stages: Sequence[Stage], required: Iterable[Node], target: Target) -> None:
        self.drafts: dict[Node, _Draft] = {}
        self._stages = {stage.node: stage for stage in stages}
        self._target = target
        self._turns = itertools.count()
        self._read_by: defaultdict[Node, list[Node]] = defaultdict(list)
        # A node is stored unless all of its readers are in its group.
        self._readers = Counter(required)
        for stage in stages:
            self._readers.update(set(stage.needs()))

    def add(self, stage: Stage, *, may_join: bool) -> None:
        draft = self._alone(stage)
        needed = self._must_precede(stage)
        levels = {other: self._level(stage, other) for other in needed} if may_join else {}
        # A kernel with a shape of its own cannot be taken into another, so it is asked first.
        hosts = sorted(
            (other for other, level in levels.items() if level is not None),
            key=lambda other: (other.rows is None and not other.is_tuned, -other.turn),
        )
        for host in hosts:
            is_last = all(other.turn <= host.turn for other in needed)
            if (is_last or not host.is_read) and self._fits(host, draft):
                host.turn = host.turn if is_last else draft.turn
                stage.is_per_row |= levels[host] is _Level.ROW
                self._merge(host, draft, len(host.stages))
                draft = host
                for other in hosts:
                    if levels[other] is levels[host] and self._can_absorb(host, other):
                        self._merge(host, other, len(host.stages) - 1)
                break
        for other in needed - {draft}:
            other.is_read = True

    def _must_precede(self, stage: Stage) -> set[_Draft]:
        """The groups that it reads, and those that have read what it is about to overwrite."""
        earlier = [*stage.needs(), *(self._read_by[stage.base] if stage.base else ())]
        for node in set(stage.needs()) - {stage.base}:
            self._read_by[node].append(stage.node)
        return {self.drafts[node] for node in earlier if node in self.drafts}

    def _alone(self, stage: Stage) -> _Draft:
        draft = _Draft(stage.source.size, [stage], turn=next(self._turns))
        if stage.kind is Kind.REDUCE:
            draft.rows, stage.is_per_row = Rows.of(stage.node), True
        draft.uses.update(set(stage.needs()))
        draft.weight = 1 + len(stage.inlined)
        self.drafts[stage.node] = draft
        return draft

    def _level(self, stage: Stage, host: _Draft) -> _Level | None:
        """Where in `host` the stage could run, reading its stages only where it computes them."""
        if host.is_tuned and not LOWERINGS[type(host.stages[0].node.op)].has_epilogue:
            return None
        is_reduction = stage.kind is Kind.REDUCE
        if is_reduction and (host.is_tuned or host.rows not in (None, Rows.of(stage.node))):
            return None
        reads = [(self._stages[x], at) for x, at in stage.reads if self.drafts.get(x) is host]
        if not reads or any(read.kind is Kind.MOVE for read, _ in reads):
            return None
        size = stage.source.size
        in_order = each_of(size)
        if size == host.size and all(
            at == (_row_of_each(host) if read.is_per_row else in_order) for read, at in reads
        ):
            return _Level.ELEMENT
        if not is_reduction and all(
            read.is_per_row and read.node.size == size and at == in_order for read, at in reads
        ):
            return _Level.ROW
        return None

    def _can_absorb(self, host: _Draft, other: _Draft) -> bool:
        """Whether a second kernel that the new stage reads can become part of `host`."""
        if other is host or other.is_read or other.is_tuned:
            return False
        return (
            other.size == host.size and other.rows in (None, host.rows) and self._fits(host, other)
        )

    def _fits(self, host: _Draft, other: _Draft) -> bool:
        if host.weight + other.weight > (_MOST_EPILOGUE_NODES if host.is_tuned else _MOST_NODES):
            return False
        stages = host.stages + other.stages
        if sum(stage.kind is Kind.REDUCE for stage in stages) > MOST_REDUCTIONS:
            return False
        uses = host.uses + other.uses
        members = {stage.node for stage in stages}
        bases = {stage.base for stage in stages if stage.base}
        if any(base in members or uses[base] > 1 for base in bases):
            return False  # It could not be overwritten while this kernel has another use for it.
        stored = [node for node in members if self._readers[node] > uses[node]]
        buffers = (*stored, *(uses.keys() - members - bases))
        count = sum(bindings(node, self._target) for node in buffers)
        count += sum(_extra_bindings(stage, self._target) for stage in stages)
        return count <= self._target.max_storage_buffers

    def _merge(self, host: _Draft, other: _Draft, place: int) -> None:
        host.stages[place:place] = other.stages
        host.rows = host.rows or other.rows
        host.uses += other.uses
        host.weight += other.weight
        for stage in other.stages:
            self.drafts[stage.node] = host


def _extra_bindings(stage: Stage, target: Target) -> int:
    """Those for reports of bad indices, and for a hand-tuned kernel's scratch buffers."""
    checks = sum(isinstance(node.op, p.CheckIndex) for node in (*stage.inlined, stage.node))
    # There may be two of the result's size, which take the place of an operand.
    scratch = 2 * bindings(stage.node, target) - 1 if stage.kind is Kind.TUNED else 0
    return checks + scratch


def _row_of_each(group: Group) -> Position | None:
    """For each element in turn, the position of its row's result."""
    assert group.rows is not None
    sizes, are_reduced, chunk = group.rows
    if chunk is not None:
        return None
    kept = [1 if is_reduced else size for size, is_reduced in zip(sizes, are_reduced, strict=True)]
    strides = [unit * (size > 1) for size, unit in zip(kept, row_major(kept), strict=True)]
    return strided(each_of(group.size), sizes, strides)
