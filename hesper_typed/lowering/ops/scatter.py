"""Deterministic scatter. Repeated indices are found by sorting, so no atomic arithmetic is used."""

from dataclasses import dataclass
from typing import Final

from hesper_typed.graph import build
from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node
from hesper_typed.graph.primitives import Function
from hesper_typed.lowering.codegen import scalar_ops
from hesper_typed.lowering.codegen.buffer_access import computed_type
from hesper_typed.lowering.codegen.elementwise import wants_vectors
from hesper_typed.lowering.codegen.template_kernel import Job
from hesper_typed.lowering.ir.access import around
from hesper_typed.lowering.ir.primitives import Put, Unset
from hesper_typed.lowering.ir.registry import lowers, rewrites
from hesper_typed.lowering.ir.target import Target
from hesper_typed.lowering.ops.oversized import scatter_in_ranges
from hesper_typed.shapes.dtypes import DType
from hesper_typed.wgsl.expression import name

_TERMS_PER_PASS: Final = 1024


@dataclass(frozen=True, slots=True)
class SortedAdd(p.Primitive):
    """`(base, values, sorted indices, their order)`: a segmented sum along the middle of 3 axes."""


# First, because the rewrite below never declines.
rewrites(p.Scatter)(scatter_in_ranges)


@rewrites(p.Scatter)
def _by_sorting(node: Node, target: Target) -> Node:
    assert isinstance(node.op, p.Scatter)
    axis, (base, indices, values) = node.op.axis, node.inputs
    if node.op.adds:
        order = build.argsort(indices)
        base, values = (build.reshape(x, around(x, axis)) for x in (base, values))
        operands = (base, values, build.gather(indices, order, 0), order)
        return build.reshape(Node(SortedAdd(), operands, base.shape, base.dtype), node.shape)
    if indices.size > 1:
        values = build.gather(values, _last_uses(indices, base.shape[axis]), axis)
    return Node(Put(axis), (base, indices, values), node.shape, node.dtype)


def _last_uses(indices: Node, size: int) -> Node:
    """For each of the indices, which are in `range(size)`, the position of its last duplicate."""
    order = build.argsort(indices)
    ascending = build.gather(indices, order, 0)
    following = build.pad(build.narrow(ascending, 0, 1, indices.size - 1), [(0, 1)], size)
    is_last = build.elementwise(Function.NOT_EQUAL, ascending, following)
    # All but the last of equal indices write to a spare slot.
    slots = build.elementwise(Function.WHERE, is_last, ascending, build.constant_like(size, order))
    table = Node(Unset(), (), (size + 1,), DType.int32)
    return build.gather(Node(Put(0), (table, slots, order), table.shape, table.dtype), indices, 0)


@lowers(SortedAdd, has_epilogue=False, updates_first=True)
def _lower(job: Job) -> None:
    _, values, ascending, order = job.operands
    _, count, inner = values.shape
    vectors = values.is_aligned(-1) and wants_vectors(values.size, job.target)
    type = computed_type(values.dtype, 4 if vectors else 1)
    sums = job.scratch(values.shape, type.dtype)
    outer_stride, count_stride, inner_stride = values.strides
    step = 1
    while True:
        reach = min(step * _TERMS_PER_PASS, count)
        is_first, is_last = step == 1, reach == count
        kernel = job.kernel("scatter_add")
        kernel.parameters(count=count, inner=inner, rows=job.node.shape[1], step=step, reach=reach)
        kernel.read("sorted", ascending)
        if is_first:
            kernel.parameters(offset=values.offset, outer_stride=outer_stride)
            kernel.parameters(count_stride=count_stride, inner_stride=inner_stride)
            kernel.read("order", order)
            kernel.read("values", values, vectors=vectors)
        else:
            kernel.read("sums", sums, vectors=vectors)
        if is_last:
            kernel.update("result", job.output, values.size, vectors=vectors)
            rounded = kernel.builder.shader.function(f"fn rounded(sum: {type}) -> {type}")
            rounded.return_(scalar_ops.convert(name("sum", type), values.dtype))
        else:
            kernel.write("sums", sums, vectors=vectors)
        kernel.launch_tasks(
            "scatter_add",
            values.size // type.lanes,
            flops=values.size // step,
            accumulator=type.dtype,
            TYPE=str(type),
            LANES=type.lanes,
            OPERATOR="|" if values.dtype is DType.bool else "+",
            FIRST=is_first,
            LAST=is_last,
        )
        if is_last:
            return
        step = reach
