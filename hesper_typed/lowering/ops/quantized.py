"""Quantised tensors. Products, gathers and slices read the blocks; other uses dequantise."""

from dataclasses import dataclass, replace
from typing import Final

from hesper_typed.graph import build
from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node
from hesper_typed.graph.quantized import Block, Dequantize
from hesper_typed.lowering.codegen.template_kernel import Job
from hesper_typed.lowering.ir.primitives import VIEWS
from hesper_typed.lowering.ir.registry import lowers, rewrites
from hesper_typed.lowering.ir.target import Target
from hesper_typed.lowering.ir.views import View
from hesper_typed.lowering.ops import q8_1
from hesper_typed.lowering.ops.gemm import Gemm, Placement, launch_gemm, launch_tiled
from hesper_typed.lowering.ops.gemm_operands import GemmOperand, StridedOperand
from hesper_typed.lowering.ops.quantized_operands import Q8Operand, QuantizedOperand
from hesper_typed.lowering.ops.variants import QUANTIZED, PackedTiling
from hesper_typed.shapes.dtypes import DType

_LONGEST_ROW: Final = 56 << 10
"""A packed row has no split-K. This length stays under Mesa 22's limit on loops in any tiling."""
_GROUP: Final = 32
"""The weights that share a scale, or in Q6_K two."""
_MOST_VECTORS: Final = 3
"""For more, a tile that decodes each weight once beats a matvec for each (lavapipe)."""


@dataclass(frozen=True, slots=True)
class PackedProduct(p.Primitive):
    """`(x, words)`: `x @ weights.T`, where `x` is Q8_1 if the `matvec` uses integers."""

    block: Block
    depth: int
    matvec: PackedTiling | None


def as_packed_product(node: Node, target: Target) -> Node | None:
    """A `Matmul` whose sum runs along the rows of one quantised matrix."""
    left, right = node.inputs
    if weights := _packed_matrix(build.transpose(right)):
        return build.reshape(_product(left, weights, target), node.shape)
    if weights := _packed_matrix(left):
        transposed = _product(build.transpose(right), weights, target)
        return build.transpose(build.reshape(transposed, build.transpose(node).shape))
    return None


def _packed_matrix(node: Node) -> Node | None:
    """The `Dequantize` whose rows are those of each matrix in `node`, if there is one."""
    views = []
    while type(node.op) in VIEWS:
        views.append(node)
        node = node.inputs[0]
    if not isinstance(node.op, Dequantize) or node.shape[-1] > _LONGEST_ROW:
        return None
    view: View | None = View.contiguous(node.shape, node.dtype)
    for step in reversed(views):
        view = view and view.through(step)
    if view is None or view.shape[-2:] != (node.size // node.shape[-1], node.shape[-1]):
        return None
    wanted = (0,) * (len(view.shape) - 2) + (node.shape[-1], 1)
    axes = zip(view.shape, view.strides, wanted, strict=True)
    return node if all(size == 1 or stride == want for size, stride, want in axes) else None


def _product(x: Node, weights: Node, target: Target) -> Node:
    assert isinstance(weights.op, Dequantize)
    block, depth = weights.op.block, weights.shape[-1]
    x = build.reshape(x, (x.size // depth, depth))
    matvec = None
    if x.shape[0] <= _MOST_VECTORS and block.elements > 1:
        matvec = QUANTIZED.choose("matvec", target)
        matvec = replace(matvec, step=block.elements if matvec.holds_blocks else _GROUP)
    operands = q8_1.rounded(x) if matvec and matvec.uses_integers else x, *weights.inputs
    shape = (x.shape[0], weights.size // depth)
    return Node(PackedProduct(block, depth, matvec), operands, shape, DType.float32)


@lowers(PackedProduct)
def _lower_product(job: Job) -> None:
    op, (x, words) = job.node.op, job.operands
    assert isinstance(op, PackedProduct)
    left: GemmOperand = Q8Operand(x) if x.dtype is DType.uint32 else StridedOperand(x)
    right = replace(QuantizedOperand.of(words, op.block, job), matvec=op.matvec)
    gemm = Gemm(left, right, 1, op.depth, op.depth, Placement(0, right.lines))
    prefix = f"{op.block.lower()}_"
    if op.matvec:
        launch_tiled(job, gemm, f"{prefix}matvec", op.matvec)
    else:
        launch_gemm(job, gemm, prefix)


@rewrites(p.Gather)
@rewrites(p.Slice)
def _choose_rows_first(node: Node, target: Target) -> Node | None:
    """Sinks `Dequantize` below a gather or slice of whole rows, as in an embedding."""
    table, *indices = node.inputs
    if not isinstance(table.op, Dequantize):
        return None
    match node.op:
        case p.Gather(axis) if axis < table.ndim - 1:
            pass
        case p.Slice(_, (*_, 1)) if node.shape[-1] == table.shape[-1]:
            pass
        case _:
            return None
    (words,) = table.inputs
    chosen = Node(node.op, (words, *indices), (*node.shape[:-1], words.shape[-1]), words.dtype)
    return Node(table.op, (chosen,), node.shape, node.dtype)


@lowers(Dequantize)
def _lower_dequantize(job: Job) -> None:
    op, length = job.node.op, job.node.shape[-1]
    assert isinstance(op, Dequantize)
    runs, stores_vectors = -(-length // 4), length % 4 == 0
    for first, rows in QuantizedOperand.of(job.operands[0], op.block, job).pieces(job.target):
        kernel = job.kernel(f"{op.block.lower()}_dequantize")
        span = range(first * length, (first + rows.lines) * length)
        kernel.result(vectors=stores_vectors, span=span)
        kernel.parameters(runs=runs, length=length, first_line=first)
        kernel.launch_tasks(
            "quantized/dequantize",
            rows.lines * runs,
            flops=len(span),
            accumulator=None,
            DEPTHS=4,
            STORES_VECTORS=stores_vectors,
            **rows.bind_rows(kernel),
        )
