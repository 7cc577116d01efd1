"""Gathers from a table that has more pages than a kernel has bindings."""

from typing import Final

from hesper_typed.graph import build
from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node
from hesper_typed.graph.primitives import Function
from hesper_typed.graph.quantized import Dequantize
from hesper_typed.lowering.access import around
from hesper_typed.lowering.ports import page_bytes
from hesper_typed.lowering.storage import element_bytes
from hesper_typed.lowering.target import Target
from hesper_typed.lowering.tuned import rewrites

_OTHER_BINDINGS: Final = 4
"""The indices, their report, the result, and the page that an unaligned window spills into."""


@rewrites(p.Gather)
def _by_ranges_of_rows(node: Node, target: Target) -> Node | None:
    """Gathers from each range in turn, and keeps the rows whose index lies in it."""
    assert isinstance(node.op, p.Gather)
    axis, (table, indices) = node.op.axis, node.inputs
    outer, rows, inner = around(table, axis)
    room = (target.max_storage_buffers - _OTHER_BINDINGS) * page_bytes(target)
    most = room // (inner * element_bytes(table.dtype))
    # Of a quantised table, it is the words that are gathered.
    if outer > 1 or not 0 < most < rows or isinstance(table.op, Dequantize):
        return None

    def step(function: Function, x: Node, number: int) -> Node:
        return build.elementwise(function, x, build.constant_like(number, x))

    result: Node | None = None
    for start in range(0, rows, most):
        length = min(most, rows - start)
        within = step(Function.MAXIMUM, step(Function.SUBTRACT, indices, start), 0)
        within = step(Function.MINIMUM, within, length - 1)
        found = build.gather(build.narrow(table, axis, start, length), within, axis)
        found = build.reshape(found, (indices.size, inner))
        if result is not None:
            is_earlier = build.reshape(step(Function.LESS, indices, start), (indices.size, 1))
            found = build.elementwise(
                Function.WHERE, build.broadcast(is_earlier, found.shape), result, found
            )
        result = found
    return result and build.reshape(result, node.shape)
