"""The interface for hand-tuned kernels: a template's parameters, loads, stores and epilogue.

A function that is registered with `ir.registry.lowers` gets a `Job`, and makes a `Kernel` for each
launch.
"""

from collections.abc import Hashable
from typing import Final

from hesper_typed.graph.build import Ints
from hesper_typed.lowering.codegen import scalar_ops
from hesper_typed.lowering.codegen.buffer_access import computed_type
from hesper_typed.lowering.codegen.elementwise import copy, stage_flops
from hesper_typed.lowering.codegen.emitter import BufferMap, Emitter, Scope
from hesper_typed.lowering.codegen.kernel_builder import Grid, KernelBuilder, workgroup_grid
from hesper_typed.lowering.codegen.naming import kernel_name
from hesper_typed.lowering.codegen.templates import render
from hesper_typed.lowering.ir.index_algebra import Counter
from hesper_typed.lowering.ir.plan import Launch
from hesper_typed.lowering.ir.stages import FLAT, Group, each_of
from hesper_typed.lowering.ir.target import Target
from hesper_typed.lowering.ir.views import View
from hesper_typed.shapes.dtypes import DType
from hesper_typed.wgsl.expression import name
from hesper_typed.wgsl.types import U32

_WORKGROUP: Final = 64


class Job:
    """One node to lower, with its operands as strided views, and the launches made so far."""

    def __init__(self, group: Group, buffer_map: BufferMap, target: Target) -> None:
        stage = group.stages[0]
        self.node = stage.node
        self.target = target
        self.operands = tuple(
            View(buffer_map.buffers[source], view.dtype, view.shape, view.strides, view.offset)
            for source, view in stage.operands
        )
        self.launches: list[Launch] = []
        self.group = group
        self.buffer_map = buffer_map

    @property
    def output(self) -> View:
        """The result's buffer, for a primitive that has no epilogue."""
        return View.contiguous(self.node.shape, self.node.dtype, self.buffer_map.buffers[self.node])

    def scratch(self, shape: Ints, dtype: DType) -> View:
        """A new contiguous array, uninitialised."""
        return View.contiguous(shape, dtype)

    def copy(self, view: View) -> View:
        """A contiguous copy."""
        result = View.contiguous(view.shape, view.dtype)
        self.launches += copy(view, result.buffer, self.target)
        return result

    def kernel(self, name: str) -> "Kernel":
        return Kernel(self, name)


class Kernel:
    """Declares the functions that a template calls, and launches it.

    `float16` is loaded and stored as `f32`.
    """

    def __init__(self, job: Job, name: str) -> None:
        self.builder = KernelBuilder(name, job.target)
        self._job = job
        self._elements = 0

    def parameters(self, **values: float) -> None:
        """Defines `p.NAME`: an `f32` for a `float`, and otherwise a `u32`, which may wrap."""
        for field, value in values.items():
            dtype = DType.float32 if isinstance(value, float) else DType.uint32
            self.builder.define(field, value, dtype)

    def read(self, name: str, view: View, *, vectors: bool = False) -> None:
        """Defines `load_NAME(i)`, and with `vectors` also `load4_NAME(i / 4)`.

        `i` is a position in the view's buffer, offset included. What is loaded from outside the
        view's bounds may be anything.
        """
        for kind, lanes in (("load", 1), ("load4", 4))[: 1 + vectors]:
            type = computed_type(view.dtype, lanes)
            self.builder.shader.declare(
                f"fn {kind}_{name}(i: u32) -> {type} {{ return {self._accessor(view, kind)}(i); }}"
            )

    def write(self, name: str, view: View, *, vectors: bool = False) -> None:
        """Defines `store_NAME(i, value)`, or with `vectors` only `store4_NAME(i / 4, value)`."""
        kind, type = "store4" if vectors else "store", computed_type(view.dtype, 1 + 3 * vectors)
        self.builder.shader.declare(
            f"fn {kind}_{name}(i: u32, v: {type}) {{ {self._accessor(view, kind)}(i, v); }}"
        )
        self._elements = max(self._elements, view.size)

    def update(self, name: str, view: View, elements: int, *, vectors: bool = False) -> None:
        """`read` and `write`, for a kernel that touches no more than `elements` of the view."""
        self.read(name, view, vectors=vectors)
        self.write(name, view, vectors=vectors)
        self._elements = min(elements, view.size)
        self.builder.access(view.buffer, view.dtype).reach(view.bounds, view, self._elements)

    def result(self, *, vectors: bool = False, span: range | None = None) -> None:
        """Defines `store(i, value)`, or with `vectors` only `store4(i / 4, value)`.

        They run the fused epilogue, so each call site inlines a copy of it. `i` is the row-major
        position in the whole result, of which this launch stores only `span`.
        """
        group = self._job.group
        first, *epilogue = group.stages
        counter, position = Counter(FLAT, group.size), each_of(group.size)
        self._elements = len(span) if span else group.size
        scope = Scope(
            self.builder, self._job.buffer_map, self._elements, {counter: span} if span else {}
        )
        type = computed_type(first.node.dtype, 4 if vectors else 1)
        block = self.builder.shader.function(
            f"fn store{'4' if vectors else ''}(index: u32, value: {type})"
        )
        index, value = name("index", U32), name("value", type)
        if vectors:
            index = block.let(index * 4, FLAT)
        if first.node.dtype is DType.float16:
            value = block.let(scalar_ops.convert(value, DType.float16))
        emitter = Emitter(
            scope, block, {counter: index}, counter if vectors else None, {first.node: value}
        )
        emitter.store_stage(first, position, value)
        for stage in epilogue:
            emitter.store_stage(stage, position, emitter.run_stage(stage, position))
        self.builder.name = kernel_name(epilogue, self.builder.name)
        self.builder.flops += stage_flops(epilogue) * self._elements // group.size

    def launch(
        self, source: str, workgroups: Grid, *, flops: int = 0, accumulator: DType | None = None
    ) -> None:
        """Adds the launch to the job. `source` has the entry point `main`."""
        self.builder.shader.declare(source)
        self.builder.flops += flops
        self._job.launches.append(self.builder.launch(workgroups, self._elements, accumulator))

    def launch_tasks(
        self,
        template: str,
        tasks: int,
        *,
        flops: int = 0,
        accumulator: DType | None = None,
        **constants: Hashable,
    ) -> None:
        """Launches a template that ends with `#include invocation`, calling `run` for each task."""
        self.parameters(tasks=tasks)
        source = render(template, WORKGROUP=_WORKGROUP, **constants)
        workgroups = workgroup_grid(-(-tasks // _WORKGROUP), self._job.target)
        self.launch(source, workgroups, flops=flops, accumulator=accumulator)

    def _accessor(self, view: View, kind: str) -> str:
        access = self.builder.access(view.buffer, view.dtype)
        access.reach(view.bounds, view, view.distinct)
        return access.accessor(kind)
