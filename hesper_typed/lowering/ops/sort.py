"""A stable merge sort, in one launch for each doubling of the sorted runs."""

from typing import Final

from hesper_typed.graph import build
from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node
from hesper_typed.lowering.codegen.accumulators import sort_key
from hesper_typed.lowering.codegen.buffer_access import computed_type
from hesper_typed.lowering.codegen.template_kernel import Job, Kernel
from hesper_typed.lowering.ir.registry import lowers, rewrites
from hesper_typed.lowering.ir.target import Target
from hesper_typed.lowering.ir.views import View
from hesper_typed.lowering.ops.oversized import in_halves
from hesper_typed.shapes.dtypes import DType
from hesper_typed.wgsl.expression import name

_FIRST_RUN: Final = {True: 32, False: 128}
"""The length of the first sorted runs, by `Target.is_cpu`.

The first pass is quadratic in it, but each doubling saves a launch.
"""


@rewrites(p.Argsort)
def _as_rows(node: Node, target: Target) -> Node | None:
    if node.ndim == 2:
        return in_halves(node, target)
    rows = build.reshape(node.inputs[0], (node.size // node.shape[-1], node.shape[-1]))
    return build.reshape(Node(node.op, (rows,), rows.shape, node.dtype), node.shape)


@lowers(p.Argsort)
def _lower(job: Job) -> None:
    assert isinstance(job.node.op, p.Argsort)
    (x,) = job.operands
    length = x.shape[-1]
    run = sorted_run = _FIRST_RUN[job.target.is_cpu]
    runs: tuple[View, View] | None = None
    while True:
        is_last = sorted_run >= length
        kernel = job.kernel("merge" if runs else "sort")
        kernel.parameters(length=length, run=run)
        is_first = runs is None
        if runs is None:
            _read_values(kernel, x, descending=job.node.op.descending)
        else:
            kernel.read("keys", runs[0])
            kernel.read("positions", runs[1])
        if is_last:
            kernel.result()
        else:
            runs = job.scratch(x.shape, DType.uint32), job.scratch(x.shape, DType.int32)
            kernel.write("merged_keys", runs[0])
            kernel.write("merged_positions", runs[1])
        kernel.launch_tasks("sort", x.size, FIRST=is_first, LAST=is_last)
        if is_last:
            return
        run, sorted_run = sorted_run, 2 * sorted_run


def _read_values(kernel: Kernel, x: View, *, descending: bool) -> None:
    row_stride, column_stride = x.strides
    kernel.parameters(offset=x.offset, row_stride=row_stride, column_stride=column_stride)
    kernel.parameters(flip=0xFFFFFFFF if descending else 0)
    kernel.read("x", x)
    type = computed_type(x.dtype)
    key_of = kernel.builder.shader.function(f"fn key_of(value: {type}) -> u32")
    key_of.return_(sort_key(name("value", type)))
