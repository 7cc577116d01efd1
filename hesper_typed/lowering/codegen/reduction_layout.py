"""How a reduction's rows are shared out among invocations, and how a long one is cut in chunks."""

import math
from typing import Final

from hesper_typed.graph import build
from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node, in_order
from hesper_typed.graph.primitives import Function, Reduction
from hesper_typed.lowering.codegen.buffer_access import computed_type, page_bytes
from hesper_typed.lowering.codegen.elementwise import wants_vectors
from hesper_typed.lowering.codegen.template_kernel import rewrites
from hesper_typed.lowering.ir.index_algebra import (
    Counter,
    coordinates,
    position_of,
    row_major,
    strided,
    total,
)
from hesper_typed.lowering.ir.layout import array_bytes, device_bytes
from hesper_typed.lowering.ir.primitives import POINTWISE, PartialReduce
from hesper_typed.lowering.ir.stages import Rows
from hesper_typed.lowering.ir.target import Target
from hesper_typed.shapes.dtypes import FLOATING, DType

_VARIANTS: Final = ("serial", "subgroup", "workgroup")

_LONGEST_SERIAL: Final = 4096
"""With the most passes that a kernel can have, this stays under Mesa 22's limit on loops."""

_LONGEST_SHARED: Final = 65_536
"""A row of logits is one workgroup's work. A longer row would leave most of a GPU idle."""

_CHUNK: Final = 1024

# Down the columns of a wide matrix, lavapipe (on Zen 4) misses the cache at every step, unless it
# takes so few rows at a time that the processor can prefetch each.
_STREAMS: Final = 16
_WIDE: Final = 256
_UNCACHED: Final = 1 << 18

_SMALL_WORKGROUP: Final = 16
_STEPS_PER_SHARER: Final = 4
_NEIGHBOURING_ROWS: Final = 32
"""Where rows lie side by side in memory, so many are read together, for the loads to coalesce."""


def _split(rows: Rows, *, reduced: bool) -> tuple[list[int], list[int]]:
    """The sizes and strides of the reduced axes, or of the others."""
    axes = zip(rows.sizes, row_major(rows.sizes), rows.are_reduced, strict=True)
    chosen = [(size, stride) for size, stride, is_reduced in axes if is_reduced == reduced]
    return [size for size, _ in chosen], [stride for _, stride in chosen]


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


class RowLayout:
    """A task is one row, or one chunk of one. `column` counts along the whole row."""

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

        has_short_rows = length <= _LONGEST_SERIAL and self.task.extent > 1
        wants_serial = target.has_slow_barriers and has_short_rows
        variant = target.variant("reduce", "serial" if wants_serial else "subgroup", _VARIANTS)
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
    def moving(self) -> Counter | None:
        """The counter along which four elements are taken at a time."""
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


def partial(x: Node, reduction: Reduction, axes: tuple[int, ...], chunk: int) -> Node:
    """The reduction of each `chunk` elements, along a new first axis."""
    whole = build.reduce(x, reduction, axes)
    parts = -(-x.size // whole.size // chunk)
    return Node(PartialReduce(reduction, axes, chunk), (x,), (parts, *whole.shape), whole.dtype)


def widened(x: Node) -> Node:
    """`float16` as `float32`, in which partial results are kept."""
    return build.cast(x, computed_type(x.dtype).dtype)


@rewrites(p.Reduce)
def _in_chunks(node: Node, target: Target) -> Node | None:
    assert isinstance(node.op, p.Reduce)
    reduction, axes, (x,) = node.op.reduction, node.op.axes, node.inputs
    chunk = _chunk(node, reduction, target)
    if chunk is None:
        return None
    if reduction in (Reduction.ARGMAX, Reduction.ARGMIN):
        return build.reshape(_position_in_chunks(x, reduction, axes, chunk), node.shape)
    whole = build.reduce(partial(widened(x), reduction, axes, chunk), reduction, (0,))
    return build.cast(build.reshape(whole, node.shape), node.dtype)


def _chunk(node: Node, reduction: Reduction, target: Target) -> int | None:
    rows, elements = Rows.of(node), node.inputs[0].size
    length, runs_along_row = elements // node.size, rows.are_reduced[-1]
    is_wide = not runs_along_row and rows.sizes[-1] >= _WIDE and elements >= _UNCACHED
    if not runs_along_row and (paged := _chunk_of_one_page(node.inputs[0], rows, target)) < length:
        return min(paged, _CHUNK)
    is_column_sum = reduction is Reduction.SUM and is_wide and length > 4 * _STREAMS
    if target.has_slow_column_reads and is_column_sum:
        return _STREAMS
    can_share = runs_along_row and target.variant("reduce", "subgroup", _VARIANTS) != "serial"
    return _CHUNK if length > (_LONGEST_SHARED if can_share else _LONGEST_SERIAL) else None


def _chunk_of_one_page(x: Node, rows: Rows, target: Target) -> int:
    """How far down its columns a launch may go, which is all the way unless bindings run out."""
    room = target.max_storage_buffers // 2 * page_bytes(target)
    if device_bytes(x) <= room:
        return x.size
    # What is broadcast from smaller arrays takes no pages, however large it is.
    sources = in_order([x], lambda node: type(node.op) not in POINTWISE)
    if sum(device_bytes(node) for node in sources if type(node.op) not in POINTWISE) <= room:
        return x.size
    axes = list(zip(rows.sizes, rows.are_reduced, strict=True))[rows.are_reduced.index(True) :]
    width = math.prod(size for size, is_reduced in axes if not is_reduced)
    return max(page_bytes(target) // array_bytes(width, x.dtype), 2)


def _position_in_chunks(x: Node, reduction: Reduction, axes: tuple[int, ...], chunk: int) -> Node:
    """The first position among those of the chunks whose extreme is the whole row's."""
    extreme = Reduction.MAX if reduction is Reduction.ARGMAX else Reduction.MIN
    values, positions = partial(x, extreme, axes, chunk), partial(x, reduction, axes, chunk)
    best = build.broadcast(build.reduce(values, extreme, (0,)), values.shape)
    is_best = build.elementwise(Function.EQUAL, values, best)
    if x.dtype in FLOATING:
        is_nan = build.elementwise(Function.ISNAN, values)
        is_best = build.elementwise(Function.BITWISE_OR, is_best, is_nan)
    never = build.constant(2**31 - 1, values.shape, DType.int32)
    candidates = build.elementwise(Function.WHERE, is_best, positions, never)
    return build.reduce(candidates, Reduction.MIN, (0,))
