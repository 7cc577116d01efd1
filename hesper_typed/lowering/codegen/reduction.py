"""Code generation for reduction groups: reductions along the same axes, with their fused stages.

The kernel loops over each row once for every level of dependent reductions, and once more if it
stores elements that need the last. In the `serial` variant, which suits lavapipe, one invocation
takes a row. In the `workgroup` and `subgroup` variants, which suit GPUs, several invocations, the
row's sharers, take one together and combine their partial results.
"""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Final

from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node
from hesper_typed.lowering.codegen.accumulators import Accumulator, State
from hesper_typed.lowering.codegen.elementwise import entry_point, stage_flops
from hesper_typed.lowering.codegen.emitter import BufferMap, Emitter, Scope
from hesper_typed.lowering.codegen.kernel_builder import KernelBuilder, workgroup_grid
from hesper_typed.lowering.codegen.naming import kernel_name
from hesper_typed.lowering.codegen.reduction_layout import ReductionLayout
from hesper_typed.lowering.codegen.split_launches import split_launch
from hesper_typed.lowering.codegen.templates import render
from hesper_typed.lowering.ir.plan import Launch
from hesper_typed.lowering.ir.primitives import PartialReduce
from hesper_typed.lowering.ir.stages import Group, Kind, Stage
from hesper_typed.lowering.ir.target import Target
from hesper_typed.shapes.dtypes import DType
from hesper_typed.wgsl.expression import Expr, call, lane, literal, name, vector, where
from hesper_typed.wgsl.types import U32

_BLOCK: Final = 64
"""Blocked summation: a long sum goes by blocks of so many terms, to lose less to rounding."""


def lower_reduction(group: Group, buffer_map: BufferMap, target: Target) -> list[Launch]:
    assert group.rows is not None
    layout = ReductionLayout(group.rows, target)
    reductions = [stage for stage in group.stages if stage.kind is Kind.REDUCE]
    flops = stage_flops(group.stages) + len(reductions) * group.size
    stored = (stage.node for stage in group.stages if stage.node in buffer_map.buffers)
    elements = min(max(node.size for node in stored), group.size)
    accumulator = _accumulator(reductions[0]).dtype
    tasks = layout.task.extent

    def write(span: range) -> KernelBuilder:
        builder = KernelBuilder(kernel_name(group.stages), target)
        builder.flops = flops * len(span) // tasks
        scope = Scope(builder, buffer_map, group.size * len(span) // tasks, layout.spans(span))
        _ReductionKernel(group, layout, scope, span).write()
        return builder

    return [
        builder.launch(
            workgroup_grid(-(-len(span) // layout.tasks_per_workgroup), target),
            elements * len(span) // tasks,
            accumulator,
        )
        for span, builder in split_launch(write, tasks, layout.tasks_at_once)
    ]


def _accumulator(stage: Stage) -> Accumulator:
    assert isinstance(stage.node.op, p.Reduce | PartialReduce)
    return Accumulator(stage.node.op.reduction, stage.source.dtype)


@dataclass(frozen=True, slots=True)
class _RunningTotal:
    """A reduction's accumulator variables."""

    stage: Stage
    accumulator: Accumulator
    state: State


class _ReductionKernel:
    def __init__(self, group: Group, layout: ReductionLayout, scope: Scope, span: range) -> None:
        self._stages = group.stages
        self._layout = layout
        self._scope = scope
        self._builder = builder = scope.builder
        builtins = ("subgroup_invocation_id", "subgroup_size") if layout.uses_subgroups else ()
        self._block, workgroup, local = entry_point(builder, layout.workgroup_size, *builtins)
        self._local = local
        if layout.uses_subgroups:
            builder.shader.declare(render("subgroup_survey", SIZE=layout.workgroup_size))
            self._block.line("survey_subgroups({}, subgroup_invocation_id, subgroup_size);", local)
        first, end = builder.define("first", span.start), builder.define("end", span.stop)
        if layout.is_serial:
            place = (workgroup * layout.workgroup_size + local) * layout.tasks_at_once
            self._task = self._block.let(first + place, "task")
            with self._block.if_(self._task >= end):
                self._block.return_()
        else:
            self._share_rows(first, end, workgroup, local)
            self._scope = scope = replace(scope, is_busy=self._is_busy)
        self._columns = self._column_range()
        vectorized = layout.task if layout.tasks_at_once > 1 else None
        self._per_row = Emitter(scope, self._block, {layout.task: self._task}, vectorized)
        self._joins: set[str] = set()

    def _share_rows(self, first: Expr, end: Expr, workgroup: Expr, local: Expr) -> None:
        """An invocation with no row must still reach the barriers, so it idles on the last one."""
        layout, block, define = self._layout, self._block, self._builder.define
        sharers, spacing = define("sharers", layout.sharers), define("spacing", layout.spacing)
        self._sharer = block.let(local // spacing % sharers, "sharer")
        place = local // (spacing * sharers) * spacing + local % spacing
        wanted = block.let(first + workgroup * (layout.workgroup_size // sharers) + place, "wanted")
        self._is_busy = block.let(wanted < end, "is_busy")
        self._task = block.let(call("min", U32, wanted, end - 1), "task")

    def _column_range(self) -> tuple[Expr, Expr, Expr]:
        layout, builder = self._layout, self._builder
        start, stop = literal(0, U32), builder.define("columns", layout.column.extent)
        if layout.chunk is not None:
            chunk = builder.define("chunk", layout.chunk)
            start = self._block.let(
                self._task // builder.define("rows", layout.rows) * chunk, "start"
            )
            stop = self._block.let(call("min", U32, start + chunk, stop), "stop")
        step = literal(layout.columns_at_once, U32)
        if layout.is_serial:
            return start, stop, step
        stop = self._block.let(where(self._is_busy, stop, 0), "stop")
        return start + self._sharer * step, stop, name("p.sharers", U32) * step

    def write(self) -> None:
        # A stage's depth is the number of passes that must end before its inputs are known.
        depths: dict[Node, int] = {}
        by_depth: dict[int, list[Stage]] = {}
        for stage in self._stages:
            depth = max((depths.get(node, 0) for node, _ in stage.reads), default=0)
            depths[stage.node] = depth + (stage.kind is Kind.REDUCE)
            by_depth.setdefault(depth, []).append(stage)
        buffers = self._scope.buffer_map.buffers
        for _, stages in sorted(by_depth.items()):
            for stage in stages:
                if stage.is_per_row and stage.kind is not Kind.REDUCE:
                    self._store_per_row(stage, self._per_row.run_stage(stage, self._layout.result))
            reductions = [stage for stage in stages if stage.kind is Kind.REDUCE]
            stored = [stage for stage in stages if not stage.is_per_row and stage.node in buffers]
            if reductions or stored:
                self._pass(reductions, stored)

    def _pass(self, reductions: list[Stage], stored: list[Stage]) -> None:
        layout, block = self._layout, self._block
        totals = [self._begin(stage, "total") for stage in reductions]
        start, stop, step = self._columns
        if layout.has_long_sums and any(total.accumulator.loses_precision for total in totals):
            length = step * _BLOCK
            with block.for_(start, stop, length, "block") as first:
                parts = [self._begin(stage, "part") for stage in reductions]
                last = block.let(call("min", U32, first + length, stop), "last")
                with block.for_(first, last, step, "column") as column:
                    self._visit(column, parts, stored)
                for total, part in zip(totals, parts, strict=True):
                    self._add(total, part.state)
        else:
            with block.for_(start, stop, step, "column") as column:
                self._visit(column, totals, stored)
        for total in totals:
            value = block.let(self._finish(total), total.accumulator.reduction.value + "_of_row")
            self._per_row.known[total.stage.node] = value
            self._store_per_row(total.stage, value)

    def _begin(self, stage: Stage, hint: str) -> _RunningTotal:
        accumulator = _accumulator(stage)
        start = accumulator.start(self._layout.lanes)
        return _RunningTotal(
            stage, accumulator, tuple(self._block.var(part, hint) for part in start)
        )

    def _visit(self, column: Expr, totals: list[_RunningTotal], stored: list[Stage]) -> None:
        layout = self._layout
        counters = {layout.task: self._task, layout.column: column}
        emitter = Emitter(
            self._scope, self._block, counters, layout.vectorized, self._per_row.known
        )
        for stage in self._with_inputs([*stored, *(total.stage for total in totals)]):
            value = emitter.run_stage(stage, layout.element)
            if stage in stored:
                emitter.store_stage(stage, layout.element, value)
        if layout.columns_at_once > 1:
            column = column + vector([literal(k, U32) for k in range(4)])
        for total in totals:
            value = emitter.value(total.stage.source, layout.element)
            self._add(total, total.accumulator.single(value, column, layout.lanes))

    def _with_inputs(self, wanted: Iterable[Stage]) -> list[Stage]:
        """The per-element stages that `wanted` depend on, in topological order."""
        needed = {stage.node for stage in wanted}
        chosen = []
        for stage in reversed(self._stages):
            if stage.node in needed and stage.node not in self._per_row.known:
                needed.update(node for node, _ in stage.reads)
                if not stage.is_per_row:
                    chosen.append(stage)
        return chosen[::-1]

    def _add(self, total: _RunningTotal, state: State) -> None:
        joined = total.accumulator.join(total.state, state)
        if len(joined) > 1:
            joined = tuple(map(self._block.let, joined))  # Each depends on the other's old value.
        for variable, value in zip(total.state, joined, strict=True):
            self._block.assign(variable, value)

    def _finish(self, total: _RunningTotal) -> Expr:
        accumulator, state = total.accumulator, total.state
        if self._layout.columns_at_once > 1:
            lanes = (tuple(lane(part, k) for part in state) for k in range(4))
            state = functools.reduce(accumulator.join, lanes)
        if not self._layout.is_serial:
            shared = self._block.let(self._across_sharers(accumulator, vector(state)))
            state = tuple(lane(shared, k) for k in range(len(state)))
        return accumulator.result(state, total.stage.node.dtype)

    def _across_sharers(self, accumulator: Accumulator, packed: Expr) -> Expr:
        type = packed.type
        title = f"{accumulator.reduction.value}_{type.scalar}"
        shuffles = self._layout.uses_subgroups and type.dtype is not DType.bool
        if title not in self._joins:
            self._joins.add(title)
            shader = self._builder.shader
            pair = shader.function(f"fn {title}_of_pair(a: {type}, b: {type}) -> {type}")
            a, b = (tuple(lane(name(x, type), k) for k in range(type.lanes)) for x in "ab")
            pair.return_(vector(accumulator.join(a, b)))
            size = self._layout.workgroup_size
            shader.declare(
                render("reduce", NAME=title, TYPE=str(type), SIZE=size, SUBGROUPS=shuffles)
            )
        width = [name("subgroup_size", U32)] if shuffles else []
        return call(f"{title}_of_sharers", type, packed, self._local, self._sharer, *width)

    def _store_per_row(self, stage: Stage, value: Expr) -> None:
        if self._layout.is_serial:
            self._per_row.store_stage(stage, self._layout.result, value)
        elif stage.node in self._scope.buffer_map.buffers:
            with self._block.if_(self._is_busy & (self._sharer == 0)):
                counters = {self._layout.task: self._task}
                within = Emitter(self._scope, self._block, counters, None, self._per_row.known)
                within.store_stage(stage, self._layout.result, value)
