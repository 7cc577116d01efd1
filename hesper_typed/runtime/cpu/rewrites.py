"""Graph rewrites that come before instruction selection."""

from hesper_typed.graph import build
from hesper_typed.graph import primitives as p
from hesper_typed.graph.composites import decompose
from hesper_typed.graph.node import Node
from hesper_typed.graph.quantized import Dequantize
from hesper_typed.runtime.cpu.attention import is_supported
from hesper_typed.shapes.dtypes import DType


def rewritten(node: Node) -> Node | None:
    """A graph over the node's operands, or theirs, that has its value and suits the kernels."""
    match node.op, node.inputs:
        case p.Matmul() | p.Convolution(), operands if node.dtype is DType.float16:
            return _in_float32(node, *map(_widened, operands))
        case p.Attention(), (q, *others) if node.dtype is DType.float16:
            return _in_float32(node, _widened(q), *others)  # It widens only the keys that it reads.
        case p.Attention(), _ if not is_supported(node):
            return decompose(node)
        case p.Gather(axis), (Node(op=Dequantize()) as table, indices) if axis < table.ndim - 1:
            # An embedding decodes only the rows that it takes.
            rows = build.gather(table.inputs[0], indices, axis)
            return Node(table.op, (rows,), node.shape, node.dtype)
    return None


def _in_float32(node: Node, *operands: Node) -> Node:
    """BLAS has no `float16`, and products accumulate in `float32` anyway."""
    return build.cast(Node(node.op, operands, node.shape, DType.float32), node.dtype)


def _widened(x: Node) -> Node:
    """The cast goes below a transpose, where it is of the stored weight and can be kept."""
    if isinstance(x.op, p.Permute) and x.value is None:
        return build.permute(build.cast(x.inputs[0], DType.float32), x.op.axes)
    return build.cast(x, DType.float32)
