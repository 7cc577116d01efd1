"""Quantises activations to Q8_1 for the integer matvec, fused with any RMSNorm before it."""

from dataclasses import dataclass
from typing import Final

from hesper_typed.graph import build
from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node
from hesper_typed.graph.primitives import Function
from hesper_typed.lowering.codegen.kernel_builder import workgroup_grid
from hesper_typed.lowering.codegen.template_kernel import Job
from hesper_typed.lowering.codegen.templates import render
from hesper_typed.lowering.ir.registry import lowers
from hesper_typed.lowering.ir.views import unreshaped
from hesper_typed.shapes.dtypes import DType

_GROUP: Final = 32
_GROUP_WORDS: Final = 12


@dataclass(frozen=True, slots=True)
class RoundToQ8(p.Primitive):
    """`(x,)`, or `(x, weight)` for `x * rsqrt(sum(x * x) / divisor + epsilon) * weight`.

    The operands are `rows depth`. `quantized/quantize_q8_1.wgsl` gives the layout of the result.
    """

    divisor: float = 1.0
    epsilon: float = 0.0


def rounded(x: Node) -> Node:
    """The words that hold the matrix `x` as Q8_1."""
    op, operands = _as_rms_norm(unreshaped(x), x.shape[1]) or (RoundToQ8(), (x,))
    matrices = tuple(build.reshape(operand, x.shape) for operand in operands)
    return Node(op, matrices, (x.shape[0], x.shape[1] // _GROUP * _GROUP_WORDS), DType.uint32)


def _as_rms_norm(node: Node, depth: int) -> tuple[RoundToQ8, tuple[Node, Node]] | None:
    """Pattern-matches the graph that `nn.rms_norm` builds over rows of `depth`."""
    try:
        normalised, weight = _operands(node, Function.MULTIPLY)
        x, factors = _operands(normalised, Function.MULTIPLY)
        (factor,) = _operands(factors, p.Expand())
        (variance,) = _operands(factor, Function.RSQRT)
        mean, epsilon = _operands(variance, Function.ADD)
        total, count = _operands(mean, Function.DIVIDE)
        (squares,) = _operands(total, p.Reduce(p.Reduction.SUM, (x.ndim - 1,)))
        is_norm = _operands(squares, Function.MULTIPLY) == (x, x) and x.shape[-1] == depth
    except LookupError:
        return None
    if is_norm and isinstance(count.op, p.Constant) and isinstance(epsilon.op, p.Constant):
        return RoundToQ8(float(count.op.value), float(epsilon.op.value)), (x, weight)
    return None


def _operands(node: Node, op: Function | p.Primitive) -> tuple[Node, ...]:
    if node.op != (p.Elementwise(op) if isinstance(op, Function) else op):
        raise LookupError(op)
    return node.inputs


@lowers(RoundToQ8, has_epilogue=False)
def _lower(job: Job) -> None:
    op = job.node.op
    assert isinstance(op, RoundToQ8)
    rows, depth = job.operands[0].shape
    normalises = len(job.operands) == 2
    kernel = job.kernel("rms_norm_quantize_q8_1" if normalises else "quantize_q8_1")
    kernel.parameters(groups=rows, depth=depth, divisor=op.divisor, epsilon=op.epsilon)
    for name, view in zip(("x", "weight"), job.operands, strict=False):
        kernel.read(name, view)
        layout = {"offset": view.offset, "row_stride": view.strides[0], "stride": view.strides[1]}
        kernel.parameters(**{f"{name}_{field}": value for field, value in layout.items()})
    kernel.write("rounded", job.output, vectors=True)
    lanes = 8 if job.target.prefers_small_workgroups else 64
    kernel.launch(
        render("quantized/quantize_q8_1", LANES=lanes, NORMALISES=normalises),
        workgroup_grid(rows, job.target),
        flops=rows * depth * (8 if normalises else 4),
        accumulator=DType.float32,
    )
