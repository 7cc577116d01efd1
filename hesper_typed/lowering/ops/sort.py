"""A stable merge sort, in a launch for each doubling of the sorted runs, and a top-k tournament."""

import math
from dataclasses import dataclass
from typing import Final

from hesper_typed.graph import build
from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node
from hesper_typed.lowering.codegen.accumulators import sort_key
from hesper_typed.lowering.codegen.buffer_access import computed_type
from hesper_typed.lowering.codegen.template_kernel import Job, Kernel
from hesper_typed.lowering.ir.registry import lowers, rewrites
from hesper_typed.lowering.ir.target import Target
from hesper_typed.lowering.ir.views import View, unreshaped
from hesper_typed.lowering.ops.oversized import in_halves
from hesper_typed.shapes.dtypes import DType
from hesper_typed.wgsl.expression import name

_FIRST_RUN: Final = {True: 32, False: 128}
"""The length of the first sorted runs, by `Target.is_cpu`.

The first pass is quadratic in it, but each doubling saves a launch.
"""
_LONGEST_CHUNK: Final = 32
_MOST_CHOSEN: Final = 1024
"""Ranking loops over every chosen chunk, and Mesa 22 ends loops after 65,535 iterations."""


@dataclass(frozen=True, slots=True)
class ChunkBest(p.Primitive):
    """The least sort key of each `chunk` consecutive values in a row."""

    descending: bool
    chunk: int


@dataclass(frozen=True, slots=True)
class RankChosen(p.Primitive):
    """`(x, best, chosen)`: the first `k` of each row's order, from its best `k` chunks, sorted."""

    descending: bool
    chunk: int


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


@rewrites(p.Slice)
def _top_k(node: Node, target: Target) -> Node | None:
    """The first `k` of a long row's order, which lie in the `k` chunks that have the best values.

    Choosing those chunks is a top-k of a shorter row, to which this applies again.
    """
    assert isinstance(node.op, p.Slice)
    (whole,) = node.inputs
    order = unreshaped(whole)
    if not isinstance(order.op, p.Argsort) or any(node.op.starts) or set(node.op.steps) != {1}:
        return None
    (rows, length), k = order.shape, node.shape[-1]
    # Ranking is quadratic in k, and past this bound a sort is as fast (lavapipe).
    if whole.shape != (*node.shape[:-1], length) or k > min(math.isqrt(2 * length), _MOST_CHOSEN):
        return None
    # The last round sorts about so many chunks. It has to save launches, and leave at least k.
    reduction = length / max(2 * k, _FIRST_RUN[target.is_cpu])
    if reduction <= 4:
        return None
    chunk = math.ceil(reduction ** (1 / math.ceil(math.log(reduction, _LONGEST_CHUNK))))
    x, descending = order.inputs[0], order.op.descending
    best = Node(ChunkBest(descending, chunk), (x,), (rows, -(-length // chunk)), DType.uint32)
    chosen = build.narrow(build.argsort(best), 1, 0, k)
    first = Node(RankChosen(descending, chunk), (x, best, chosen), (rows, k), node.dtype)
    return build.reshape(first, node.shape)


@lowers(ChunkBest)
def _lower_chunk_best(job: Job) -> None:
    kernel = _round(job, "chunk_best")
    kernel.launch_tasks("top_k", job.node.size, RANKS=False)


@lowers(RankChosen)
def _lower_rank_chosen(job: Job) -> None:
    assert isinstance(job.node.op, RankChosen)
    kernel, (_, best, chosen) = _round(job, "top_k"), job.operands
    kernel.read("best", best)
    kernel.read("chosen", chosen)
    kernel.parameters(k=chosen.shape[1], chosen_stride=chosen.strides[0])
    kernel.launch_tasks("top_k", chosen.size * job.node.op.chunk, RANKS=True)


def _round(job: Job, title: str) -> Kernel:
    """A kernel with what both halves of a tournament's round need."""
    op, x = job.node.op, job.operands[0]
    assert isinstance(op, ChunkBest | RankChosen)
    kernel, length = job.kernel(title), x.shape[1]
    kernel.parameters(length=length, chunk=op.chunk, chunks=-(-length // op.chunk))
    _read_values(kernel, x, descending=op.descending)
    kernel.result()
    return kernel


def _read_values(kernel: Kernel, x: View, *, descending: bool) -> None:
    row_stride, column_stride = x.strides
    kernel.parameters(offset=x.offset, row_stride=row_stride, column_stride=column_stride)
    kernel.parameters(flip=0xFFFFFFFF if descending else 0)
    kernel.read("x", x)
    type = computed_type(x.dtype)
    key_of = kernel.builder.shader.function(f"fn key_of(value: {type}) -> u32")
    key_of.return_(sort_key(name("value", type)))
