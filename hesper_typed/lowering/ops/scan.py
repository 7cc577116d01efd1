"""Prefix sums and products by reduce-then-scan. Each chunk adds a carry from the earlier ones."""

from dataclasses import dataclass
from typing import Final

from hesper_typed.graph import build
from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node
from hesper_typed.graph.primitives import Reduction
from hesper_typed.lowering.codegen.buffer_access import computed_type
from hesper_typed.lowering.codegen.kernel_builder import workgroup_grid
from hesper_typed.lowering.codegen.template_kernel import Job
from hesper_typed.lowering.codegen.templates import render
from hesper_typed.lowering.ir.access import around
from hesper_typed.lowering.ir.registry import lowers, rewrites
from hesper_typed.lowering.ir.target import Target
from hesper_typed.lowering.ir.views import View
from hesper_typed.lowering.ops.oversized import in_halves
from hesper_typed.lowering.ops.reduce import partial, widened

_CHUNK: Final = 256
_LONGEST_SERIAL: Final = 32
"""On a GPU, a row this short is one cache line, and would leave most of a workgroup idle."""


@dataclass(frozen=True, slots=True)
class ChunkScan(p.Primitive):
    """`(x)` or `(x, carries)`: the scan of the middle axis of `outer length inner`."""

    reduction: Reduction


# First, because the rewrite below never declines.
rewrites(p.Scan)(in_halves)


@rewrites(p.Scan)
def _in_chunks(node: Node, target: Target) -> Node:
    assert isinstance(node.op, p.Scan)
    reduction = node.op.reduction
    x = build.reshape(node.inputs[0], around(node, node.op.axis))
    operands: tuple[Node, ...] = (x,)
    if x.shape[1] > _CHUNK:
        operands += (build.scan(partial(widened(x), reduction, (1,), _CHUNK), reduction, 0),)
    return build.reshape(Node(ChunkScan(reduction), operands, x.shape, x.dtype), node.shape)


@lowers(ChunkScan)
def _lower(job: Job) -> None:
    assert isinstance(job.node.op, ChunkScan)
    is_sum = job.node.op.reduction is Reduction.SUM
    x, *carries = job.operands
    outer, length, inner = x.shape
    chunks = -(-length // _CHUNK)
    kernel = job.kernel("cumsum" if is_sum else "cumprod")
    kernel.parameters(outer=outer, length=length, inner=inner, chunk=_CHUNK, chunks=chunks)
    outer_stride, stride, inner_stride = x.strides
    kernel.parameters(
        offset=x.offset, outer_stride=outer_stride, stride=stride, inner_stride=inner_stride
    )
    kernel.read("x", x)
    if carries:
        kernel.read("carries", *carries)
    kernel.result()
    type = computed_type(x.dtype)
    constants = {"TYPE": str(type), "OPERATOR": "+" if is_sum else "*", "CARRIES": bool(carries)}
    tasks = outer * chunks * inner
    if _shares_chunks(x, job.target):
        kernel.parameters(groups=tasks)
        source = render("scan_workgroup", LANES=_CHUNK, **constants)
        kernel.launch(
            source, workgroup_grid(tasks, job.target), flops=x.size, accumulator=type.dtype
        )
    else:
        start = 0 if is_sum else 1
        kernel.launch_tasks(
            "scan", tasks, flops=x.size, accumulator=type.dtype, START=start, **constants
        )


def _shares_chunks(x: View, target: Target) -> bool:
    """Whether a workgroup scans each chunk. Along the last axis, that makes the loads coalesce."""
    _, length, inner = x.shape
    usual = "serial" if target.has_slow_barriers or length <= _LONGEST_SERIAL else "workgroup"
    can_share = inner == 1 and target.max_workgroup_invocations >= _CHUNK
    return target.variant("scan", usual, ("serial", "workgroup")) == "workgroup" and can_share
