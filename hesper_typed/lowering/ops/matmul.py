"""Matmul and convolution as GEMMs, with split-K for long sums and for small results."""

import math
from dataclasses import dataclass
from typing import Final

from hesper_typed.graph import build
from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node
from hesper_typed.lowering.codegen.buffer_access import computed_type
from hesper_typed.lowering.codegen.template_kernel import Job
from hesper_typed.lowering.ir.registry import lowers, multiplies, rewrites
from hesper_typed.lowering.ir.target import Target
from hesper_typed.lowering.ops.gemm import Gemm, Placement, launch_gemm
from hesper_typed.lowering.ops.gemm_operands import PatchOperand, StridedOperand
from hesper_typed.lowering.ops.oversized import in_halves
from hesper_typed.lowering.ops.quantized import PackedProduct, as_packed_product

_LONGEST_PART: Final = 16_384
"""Bounds the rounding error of a running sum, and keeps loops under Mesa 22's limit."""
_SHORTEST_PART: Final = 512
_MOST_PARTIAL_SUMS: Final = 1 << 24
_PART_GRANULE: Final = 32
"""Parts are multiples of this, so that no block of depths straddles two."""
_WORTH_ALIGNING: Final = 256
"""From this size, vector loads repay repacking an unaligned operand (lavapipe, Mesa 26)."""


@dataclass(frozen=True, slots=True)
class PartialProduct(p.Primitive):
    """Split-K: the sums of `whole` over each `depth` terms, on a new first axis.

    They are never `float16`.
    """

    whole: p.Primitive
    depth: int


@multiplies(p.Matmul, p.Convolution, PartialProduct, PackedProduct)
def _depth(node: Node) -> int:
    if isinstance(node.op, PartialProduct | PackedProduct):
        return node.op.depth
    left, right = node.inputs
    return left.shape[-1] if isinstance(node.op, p.Matmul) else math.prod(right.shape[1:])


# First, because the rewrites below would have a quantised operand decoded.
rewrites(p.Matmul)(as_packed_product)
rewrites(p.Matmul)(in_halves)
rewrites(p.Convolution)(in_halves)


@rewrites(p.Matmul)
def _dot_as_reduction(node: Node, target: Target) -> Node | None:
    """A long dot product as a reduction, since a tile of one output has no data to reuse."""
    if node.shape[-2:] != (1, 1) or node.inputs[0].shape[-1] < 4 * _SHORTEST_PART:
        return None
    left, right = (build.cast(x, computed_type(node.dtype).dtype) for x in node.inputs)
    products = build.elementwise(p.Function.MULTIPLY, left, build.reshape(right, left.shape))
    return build.cast(build.reduce(products, p.Reduction.SUM, [node.ndim - 1]), node.dtype)


@rewrites(p.Matmul)
@rewrites(p.Convolution)
def _split_k(node: Node, target: Target) -> Node | None:
    """Split-K, for a sum that is too long for one invocation or would leave the device idle."""
    left, right = node.inputs
    depth, sums = _depth(node), target.parallelism
    if depth > _LONGEST_PART:
        # Short parts round less, and this many partial sums cost little beside the operands.
        sums = max(sums, min((left.size + right.size) // 8, _MOST_PARTIAL_SUMS))
    is_matvec = node.shape[-2:].count(1) == 1
    parts = 1 if is_matvec and depth <= _LONGEST_PART else sums // node.size
    parts = max(min(parts, depth // _SHORTEST_PART), -(-depth // _LONGEST_PART))
    if parts == 1 or depth < 4 * _SHORTEST_PART:
        return None
    part_depth = -(-depth // (parts * _PART_GRANULE)) * _PART_GRANULE
    shape = (-(-depth // part_depth), *node.shape)
    wide = computed_type(node.dtype).dtype
    partial = Node(PartialProduct(node.op, part_depth), node.inputs, shape, wide)
    total = build.reduce(partial, p.Reduction.SUM, [0])
    return build.cast(build.reshape(total, node.shape), node.dtype)


@lowers(p.Matmul)
@lowers(p.Convolution)
@lowers(PartialProduct)
def _lower(job: Job) -> None:
    op, part_depth = job.node.op, _LONGEST_PART
    if isinstance(op, PartialProduct):
        part_depth, op = op.depth, op.whole
    if isinstance(op, p.Convolution):
        launch_gemm(job, _convolution(job, op, part_depth), "convolution_")
    else:
        launch_gemm(job, _matmul(job, part_depth))


def _matmul(job: Job, part_depth: int) -> Gemm:
    left, right = job.operands
    *batch, rows, depth = left.shape
    batches, columns = math.prod(batch), right.shape[-1]
    right = right.permute((*range(len(batch)), len(batch) + 1, len(batch)))
    # Where the whole batch has one right operand, as in a linear layer, its rows make one matrix.
    is_shared = not any(
        size > 1 and stride for size, stride in zip(batch, right.strides, strict=False)
    )
    if is_shared and (stacked := left.reshape((batches * rows, depth))):
        left, batches = stacked, 1
    placement = Placement(batch_stride=rows * columns, row_stride=columns)
    operands = StridedOperand.of(left, job), StridedOperand.of(right, job)
    if min(rows, columns, depth) >= _WORTH_ALIGNING:
        operands = operands[0].aligned(job), operands[1].aligned(job)
    return Gemm(*operands, batches, depth, part_depth, placement)


def _convolution(job: Job, op: p.Convolution, part_depth: int) -> Gemm:
    image, weight = job.operands
    channels, positions = weight.shape[0], math.prod(job.node.shape[-2:])
    shape = (op.groups, channels // op.groups, math.prod(weight.shape[1:]))
    filters = weight.reshape(shape) or job.copy(weight).reshape(shape)
    assert filters is not None
    patches = PatchOperand(image, op, weight.shape[2:], job.node.shape[-2:])
    placement = Placement(shape[1] * positions, positions, fold=(positions, channels * positions))
    return Gemm(StridedOperand(filters), patches, op.groups, shape[2], part_depth, placement)
