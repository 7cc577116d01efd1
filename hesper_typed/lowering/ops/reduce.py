"""Two-level reduction. A long row is reduced in chunks, and the partial results again."""

import math
from typing import Final

from hesper_typed.graph import build
from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node, in_order
from hesper_typed.graph.primitives import Function, Reduction
from hesper_typed.lowering.codegen.buffer_access import computed_type
from hesper_typed.lowering.codegen.reduction_layout import LONGEST_SERIAL, VARIANTS
from hesper_typed.lowering.ir.layout import array_bytes, device_bytes, page_bytes
from hesper_typed.lowering.ir.primitives import POINTWISE, PartialReduce
from hesper_typed.lowering.ir.registry import rewrites
from hesper_typed.lowering.ir.stages import Rows
from hesper_typed.lowering.ir.target import Target
from hesper_typed.shapes.dtypes import FLOATING, DType

_LONGEST_SHARED: Final = 65_536
"""A row of logits is one workgroup's work. A longer row would leave most of a GPU idle."""

_CHUNK: Final = 1024

# Down the columns of a wide matrix, lavapipe (on Zen 4) misses the cache at every step, unless it
# takes so few rows at a time that the processor can prefetch each.
_STREAMS: Final = 16
_WIDE: Final = 256
_UNCACHED: Final = 1 << 18


def partial(x: Node, reduction: Reduction, axes: tuple[int, ...], chunk: int) -> Node:
    """The reduction of each `chunk` elements, along a new first axis."""
    whole = build.reduce(x, reduction, axes)
    parts = -(-x.size // whole.size // chunk)
    return Node(PartialReduce(reduction, axes, chunk), (x,), (parts, *whole.shape), whole.dtype)


def widened(x: Node) -> Node:
    """`float16` as `float32`, in which partial results are kept."""
    return build.cast(x, computed_type(x.dtype).dtype)


@rewrites(p.Reduce)
def _in_chunks(node: Node, target: Target) -> Node | None:
    assert isinstance(node.op, p.Reduce)
    reduction, axes, (x,) = node.op.reduction, node.op.axes, node.inputs
    chunk = _chunk(node, reduction, target)
    if chunk is None:
        return None
    if reduction in (Reduction.ARGMAX, Reduction.ARGMIN):
        return build.reshape(_position_in_chunks(x, reduction, axes, chunk), node.shape)
    whole = build.reduce(partial(widened(x), reduction, axes, chunk), reduction, (0,))
    return build.cast(build.reshape(whole, node.shape), node.dtype)


def _chunk(node: Node, reduction: Reduction, target: Target) -> int | None:
    rows, elements = Rows.of(node), node.inputs[0].size
    length, runs_along_row = elements // node.size, rows.are_reduced[-1]
    is_wide = not runs_along_row and rows.sizes[-1] >= _WIDE and elements >= _UNCACHED
    if not runs_along_row and (paged := _chunk_of_one_page(node.inputs[0], rows, target)) < length:
        return min(paged, _CHUNK)
    is_column_sum = reduction is Reduction.SUM and is_wide and length > 4 * _STREAMS
    if target.has_slow_column_reads and is_column_sum:
        return _STREAMS
    can_share = runs_along_row and target.variant("reduce", "subgroup", VARIANTS) != "serial"
    return _CHUNK if length > (_LONGEST_SHARED if can_share else LONGEST_SERIAL) else None


def _chunk_of_one_page(x: Node, rows: Rows, target: Target) -> int:
    """How many rows a launch may reduce down its columns: all, unless bindings would run out."""
    room = target.max_storage_buffers // 2 * page_bytes(target)
    if device_bytes(x) <= room:
        return x.size
    # An inlined broadcast of smaller arrays takes no pages, however large it is.
    sources = in_order([x], lambda node: type(node.op) not in POINTWISE)
    if sum(device_bytes(node) for node in sources if type(node.op) not in POINTWISE) <= room:
        return x.size
    axes = list(zip(rows.sizes, rows.are_reduced, strict=True))[rows.are_reduced.index(True) :]
    width = math.prod(size for size, is_reduced in axes if not is_reduced)
    return max(page_bytes(target) // array_bytes(width, x.dtype), 2)


def _position_in_chunks(x: Node, reduction: Reduction, axes: tuple[int, ...], chunk: int) -> Node:
    """Argmax or argmin: the first position in the chunks whose extreme equals the whole row's."""
    extreme = Reduction.MAX if reduction is Reduction.ARGMAX else Reduction.MIN
    values, positions = partial(x, extreme, axes, chunk), partial(x, reduction, axes, chunk)
    best = build.broadcast(build.reduce(values, extreme, (0,)), values.shape)
    is_best = build.elementwise(Function.EQUAL, values, best)
    if x.dtype in FLOATING:
        is_nan = build.elementwise(Function.ISNAN, values)
        is_best = build.elementwise(Function.BITWISE_OR, is_best, is_nan)
    never = build.constant(2**31 - 1, values.shape, DType.int32)
    candidates = build.elementwise(Function.WHERE, is_best, positions, never)
    return build.reduce(candidates, Reduction.MIN, (0,))
