"""Rewrites that split an operation whose arrays need more pages than a kernel has bindings."""

from collections.abc import Iterator
from typing import Final

from hesper_typed.graph import build
from hesper_typed.graph import primitives as p
from hesper_typed.graph.derivatives import Term
from hesper_typed.graph.node import Node
from hesper_typed.graph.primitives import Function
from hesper_typed.graph.quantized import Dequantize
from hesper_typed.lowering.ir.access import around
from hesper_typed.lowering.ir.layout import device_bytes, element_bytes, largest_buffer, page_bytes
from hesper_typed.lowering.ir.registry import rewrites
from hesper_typed.lowering.ir.target import Target
from hesper_typed.lowering.ir.views import viewed
from hesper_typed.shapes.dtypes import DType

_OTHER_BINDINGS: Final = 4
"""A gather's indices, their report, the result, and the page that a window may spill into."""
_ARRAYS: Final = 4
"""A pass of a sort or of a scatter binds so many arrays."""


@rewrites(p.Gather)
def _gather(node: Node, target: Target) -> Node | None:
    """Gathers from each range of the table in turn, and keeps the rows whose index lies in it."""
    assert isinstance(node.op, p.Gather)
    axis, (table, indices) = node.op.axis, node.inputs
    outer, rows, inner = around(table, axis)
    room = (target.max_storage_buffers - _OTHER_BINDINGS) * page_bytes(target)
    most = room // (inner * element_bytes(table.dtype))
    # A quantised table is gathered as packed words, and this rule then applies to those.
    if outer > 1 or not 0 < most < rows or isinstance(table.op, Dequantize):
        return None
    result: Term | None = None
    for start, part in _ranges(table, axis, most):
        within, is_inside = _within(indices, start, part.shape[axis])
        found = Term(build.reshape(build.gather(part, within, axis), (indices.size, inner)))
        result = found if result is None else found.where(is_inside, result)
    assert result is not None
    return build.reshape(result.node, node.shape)


def scatter_in_ranges(node: Node, target: Target) -> Node | None:
    """Writes a range of the values at a time, or adds to a range of the base at a time."""
    assert isinstance(node.op, p.Scatter)
    axis, adds, (base, indices, values) = node.op.axis, node.op.adds, node.inputs
    if most := _most_at_once(values, axis, target):
        for start, part in _ranges(values, axis, most):
            own = build.narrow(indices, 0, start, part.shape[axis])
            base = build.scatter(base, own, part, axis, adds=adds)
        return base
    if adds and (most := _most_at_once(base, axis, target)):
        rows, sums = Term(build.reshape(values, around(values, axis))), []
        for start, part in _ranges(base, axis, most):
            within, is_inside = _within(indices, start, part.shape[axis])
            sums.append(build.scatter(part, within, rows.where(is_inside).node, axis, adds=True))
        return build.concat(sums, axis)
    return None


def in_halves(node: Node, target: Target) -> Node | None:
    """Splits the first axis in two, if its halves are independent and the whole does not fit."""
    count = _operands_along_first_axis(node)
    halved, others = node.inputs[:count], node.inputs[count:]
    # A sort has arrays of keys and of positions, to merge from and to merge into.
    arrays = [node] * _ARRAYS if isinstance(node.op, p.Argsort) else [node, *halved]
    needed = sum(_pages(x, target) for x in arrays) + len(others) + isinstance(node.op, p.Scan)
    if not halved or node.shape[0] == 1 or needed <= target.max_storage_buffers:
        return None
    halves = []
    for start, half in _ranges(node, 0, -(-node.shape[0] // 2)):
        parts = (build.narrow(x, 0, start, half.shape[0]) for x in halved)
        halves.append(Node(node.op, (*parts, *others), half.shape, node.dtype))
    return build.concat(halves, 0)


def _operands_along_first_axis(node: Node) -> int:
    """How many leading operands share the result's first axis as a batch axis."""
    match node.op:
        case p.Matmul():
            return 2 if node.ndim > 2 else 1
        case p.Attention():
            return len(node.inputs)
        case p.Scan(_, axis):
            return int(axis > 0)
    return int(node.ndim > 1)


def _pages(x: Node, target: Target) -> int:
    """The pages that `x` may need: at most its source's, and a window may start a little early."""
    nbytes = min(device_bytes(x), device_bytes(viewed(x)))
    return (nbytes + _lead(x, target)) // page_bytes(target) + 1


def _lead(x: Node, target: Target) -> int:
    """How far before its first element a window may begin: in segments, it begins on a page."""
    source = device_bytes(viewed(x))
    is_part_of_segments = source > max(largest_buffer(target), device_bytes(x))
    return page_bytes(target) if is_part_of_segments else target.binding_alignment


def _most_at_once(x: Node, axis: int, target: Target) -> int | None:
    """The length of a range of `axis`, if the whole is too large and a range would not be."""
    outer, length, inner = around(x, axis)
    room = target.max_storage_buffers // _ARRAYS * page_bytes(target)
    row_bytes = inner * element_bytes(DType.float32)  # Keys and sums are never `float16`.
    if outer > 1 or length * row_bytes <= room:
        return None
    # A range's window may begin before it, at the last place where a binding can.
    is_segmented = max(length * row_bytes, device_bytes(viewed(x))) > largest_buffer(target)
    lead = page_bytes(target) if is_segmented else target.binding_alignment
    return (room - lead) // row_bytes or None


def _ranges(x: Node, axis: int, most: int) -> Iterator[tuple[int, Node]]:
    for start in range(0, x.shape[axis], most):
        yield start, build.narrow(x, axis, start, min(most, x.shape[axis] - start))


def _within(indices: Node, start: int, length: int) -> tuple[Node, Term]:
    """The indices clamped to a range and relative to its start, and a mask of those inside it."""
    shifted = Term(indices) - start
    nearest = shifted.apply(Function.MAXIMUM, 0).apply(Function.MINIMUM, length - 1)
    is_inside = nearest.apply(Function.EQUAL, shifted).node
    return nearest.node, Term(build.reshape(is_inside, (indices.size, 1)))
