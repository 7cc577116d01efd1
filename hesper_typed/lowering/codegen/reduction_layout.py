"""The thread mapping of a reduction: how its rows and columns are divided among invocations."""

import math
from typing import Final

from hesper_typed.lowering.codegen.elementwise import wants_vectors
from hesper_typed.lowering.ir.index_algebra import (
    Counter,
    coordinates,
    position_of,
    row_major,
    strided,
    total,
)
from hesper_typed.lowering.ir.stages import Rows
from hesper_typed.lowering.ir.target import Target

VARIANTS: Final = ("serial", "subgroup", "workgroup")

LONGEST_SERIAL: Final = 4096
"""Even with the most reductions that fuse, this stays under Mesa 22's limit on loops."""

_SMALL_WORKGROUP: Final = 16
_STEPS_PER_SHARER: Final = 4
_NEIGHBOURING_ROWS: Final = 32
"""Where rows are interleaved in memory, so many are read together, for the loads to coalesce."""


def _split(rows: Rows, *, reduced: bool) -> tuple[list[int], list[int]]:
    """The sizes and strides of the reduced axes, or of the others."""
    axes = zip(rows.sizes, row_major(rows.sizes), rows.are_reduced, strict=True)
    chosen = [(size, stride) for size, stride, is_reduced in axes if is_reduced == reduced]
    return [size for size, _ in chosen], [stride for _, stride in chosen]


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


class ReductionLayout:
    """A task is one row, or one chunk of a row, and `column` counts along the whole row.

    `sharers` invocations, which lie `spacing` apart in the workgroup, work on each task.
    """

    def __init__(self, rows: Rows, target: Target) -> None:
        kept, reduced = _split(rows, reduced=False), _split(rows, reduced=True)
        self.rows, columns = math.prod(kept[0]), math.prod(reduced[0])
        self.chunk = rows.chunk
        length = rows.chunk or columns
        parts = -(-columns // length)
        self.task, self.column = Counter("task", parts * self.rows), Counter("column", columns)
        self.result = position_of(self.task)
        _, row = coordinates(self.result, (parts, self.rows))
        along = strided(position_of(self.column), *reduced)
        self.element = total(0, ((along, 1), (strided(row, *kept), 1)))

        has_short_rows = length <= LONGEST_SERIAL and self.task.extent > 1
        wants_serial = target.has_slow_barriers and has_short_rows
        variant = target.variant("reduce", "serial" if wants_serial else "subgroup", VARIANTS)
        runs_along_row = rows.are_reduced[-1]
        self.is_serial = variant == "serial"
        self.uses_subgroups = variant == "subgroup" and target.has_subgroups and runs_along_row
        has_vectors = rows.sizes[-1] % 4 == 0 and wants_vectors(self.rows * columns, target)
        self.columns_at_once = 4 if has_vectors and runs_along_row else 1
        self.tasks_at_once = 4 if has_vectors and not runs_along_row and self.is_serial else 1

        self.has_long_sums = self.is_serial or target.prefers_small_workgroups
        self.workgroup_size, self.sharers, self.spacing = _SMALL_WORKGROUP, 1, 1
        if not self.is_serial:
            size = _SMALL_WORKGROUP if target.prefers_small_workgroups else target.full_workgroup
            self.workgroup_size = size
            side_by_side = 1 if runs_along_row else min(self.rows, _NEIGHBOURING_ROWS, size)
            steps = -(-length // (self.columns_at_once * _STEPS_PER_SHARER))
            self.sharers = min(_power_of_two(steps), size // _power_of_two(side_by_side))
            self.spacing = 1 if runs_along_row else size // self.sharers

    @property
    def lanes(self) -> int:
        return self.columns_at_once * self.tasks_at_once

    @property
    def vectorized(self) -> Counter | None:
        """The counter along which four elements are taken at a time, if any."""
        if self.lanes == 1:
            return None
        return self.column if self.columns_at_once > 1 else self.task

    @property
    def tasks_per_workgroup(self) -> int:
        return self.workgroup_size // self.sharers * self.tasks_at_once

    def spans(self, tasks: range) -> dict[Counter, range]:
        """The values that the counters take in a launch of these tasks."""
        if self.chunk is None:
            return {self.task: tasks}
        first, last = tasks[0] // self.rows, tasks[-1] // self.rows
        stop = min((last + 1) * self.chunk, self.column.extent)
        return {self.task: tasks, self.column: range(first * self.chunk, stop)}
