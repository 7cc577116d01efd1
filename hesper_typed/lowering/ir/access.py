"""Access functions: which operand elements a primitive reads, and where a write stores."""

import math
from typing import TypeAlias

from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node
from hesper_typed.lowering.ir.index_algebra import (
    Lookup,
    Position,
    Shifted,
    coordinates,
    position_of,
    row_major,
    strided,
    total,
)
from hesper_typed.lowering.ir.primitives import SAME_POSITION, Pad, Put
from hesper_typed.lowering.ir.views import slice_strides, view_strides

Access: TypeAlias = tuple[Node, Position]


def accesses(node: Node, position: Position) -> list[Access]:
    """The operands' elements that the element of a pointwise `node` at `position` may need."""
    op = node.op
    if type(op) in SAME_POSITION:
        return [(operand, position) for operand in node.inputs]
    match op:
        case p.Permute() | p.Expand() | p.Slice():
            (operand,) = node.inputs
            strides, offset = view_strides(node, row_major(operand.shape))
            return [(operand, strided(position, node.shape, strides, offset))]
        case p.Gather(axis):
            table, indices = node.inputs
            lookup, source = _indexed(table, indices, axis, position)
            return [(table, source), (indices, lookup.position)]
        case p.Concat() | Pad():
            return [access for access, _ in regions(node, position)]
        case p.RandomBits():
            stream, _ = noise_coordinates(node, position)
            return [(node.inputs[0], total(word, [(stream, 4)])) for word in range(4)]
    return []


def noise_coordinates(node: Node, position: Position) -> list[Position]:
    """Which state an element of `RandomBits` is drawn from, and its number among that state's."""
    streams = node.inputs[0].size // 4
    if streams == 1:
        return [Position(0, ()), position]
    return coordinates(position, (streams, node.size // streams))


def _indexed(table: Node, indices: Node, axis: int, position: Position) -> tuple[Lookup, Position]:
    """The index that a gather uses for its element at `position`, and the table's position."""
    outer, length, inner = around(table, axis)
    before, which, after = coordinates(position, (outer, indices.size, inner))
    lookup = Lookup(indices, which, length)
    return lookup, total(0, ((after, 1), (position_of(lookup), inner), (before, length * inner)))


def around(node: Node, axis: int) -> tuple[int, int, int]:
    """The node's shape as `outer length inner`, where `length` is that of `axis`."""
    return math.prod(node.shape[:axis]), node.shape[axis], math.prod(node.shape[axis + 1 :])


def regions(node: Node, position: Position) -> list[tuple[Access, list[Shifted]]]:
    """For each operand of a `Concat` or `Pad`, its element and the guards that select it.

    An operand is selected if each of its guards is in range and on a step. The first operand is the
    default.
    """
    if isinstance(node.op, Pad):
        return [((node.inputs[0], position), []), _padded_region(node, node.op, position)]
    assert isinstance(node.op, p.Concat)
    outer, length, inner = around(node, node.op.axis)
    before, within = coordinates(position, (outer, length * inner))
    found = []
    start = 0
    for part in node.inputs:
        extent = part.size // outer
        shifted = Shifted(within, start, 1, extent)
        found.append(((part, total(0, ((position_of(shifted), 1), (before, extent)))), [shifted]))
        start += extent
    return found


def _padded_region(node: Node, op: Pad, position: Position) -> tuple[Access, list[Shifted]]:
    values = node.inputs[1]
    sizes: list[int] = []
    windows: list[tuple[int, int, int] | None] = []
    for size, start, step, length in zip(
        node.shape, op.starts, op.steps, values.shape, strict=True
    ):
        is_whole = (length, step) == (size, 1)
        if is_whole and windows and windows[-1] is None:
            sizes[-1] *= size
        else:
            sizes.append(size)
            windows.append(None if is_whole else (start, step, length))
    parts, conditions = [], []
    stride = values.size
    for coordinate, size, window in zip(coordinates(position, sizes), sizes, windows, strict=True):
        if window is not None:
            conditions.append(Shifted(coordinate, *window))
            coordinate, size = position_of(conditions[-1]), window[2]
        stride //= size
        parts.append((coordinate, stride))
    return (values, total(0, parts)), conditions


def destination(node: Node, position: Position) -> tuple[Position, list[Access]]:
    """Where `node` stores its last operand's element at `position`, and the indices read for it.

    `node` is a write, a `Permute` or a `Reshape`.
    """
    moved = node.inputs[-1]
    match node.op:
        case p.WriteSlice(starts, steps):
            strides, offset = slice_strides(starts, steps, row_major(node.shape))
            return strided(position, moved.shape, strides, offset), []
        case Put(axis):
            lookup, place = _indexed(node, node.inputs[1], axis, position)
            return place, [(lookup.indices, lookup.position)]
        case p.Permute(axes):
            units = row_major(node.shape)
            strides = tuple(units[axes.index(axis)] for axis in range(node.ndim))
            return strided(position, moved.shape, strides), []
    return position, []
