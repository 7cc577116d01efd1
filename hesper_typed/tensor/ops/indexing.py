"""`x[index]` and `x[index] = value`: a strided slice, and then at most one gather or scatter."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import EllipsisType
from typing import TypeAlias

import numpy as np

from hesper_typed.graph import build
from hesper_typed.graph.build import Ints
from hesper_typed.graph.node import Node
from hesper_typed.shapes.dtypes import DType
from hesper_typed.shapes.errors import ShapeError
from hesper_typed.tensor.core import Entry, Index, Operand, Tensor
from hesper_typed.tensor.handle import assign, node_of
from hesper_typed.tensor.operands import as_node, check_positions
from hesper_typed.tensor.operation import ArgumentError, check, describe_type
from hesper_typed.tensor.ops import binary, creation, gather

_Entry: TypeAlias = int | slice | EllipsisType | Tensor | None


@dataclass
class _Selection:
    """A parsed index: basic indexing as a strided slice, and NumPy's advanced indices."""

    ranges: list[range] = field(default_factory=list)
    """The positions that are kept along each axis of the tensor."""
    shape: list[int] = field(default_factory=list)
    """The shape after basic indexing: integers drop an axis, and `None` adds one."""
    advanced: dict[int, Tensor] = field(default_factory=dict)
    """The advanced indices, by axis of `shape`."""
    is_noncontiguous: bool = False
    """Whether a slice separates the advanced indices, which makes NumPy put their axes first."""

    @property
    def window(self) -> tuple[Ints, Ints, Ints]:
        """The starts, steps and shape of the strided slice."""
        starts = tuple(kept.start if kept else 0 for kept in self.ranges)
        steps = tuple(kept.step if len(kept) > 1 else 1 for kept in self.ranges)
        return starts, steps, tuple(map(len, self.ranges))

    @property
    def axis(self) -> int:
        """The position of the advanced axes, once they are merged into one."""
        return min(self.advanced)

    @property
    def order(self) -> Ints:
        """The permutation of `shape` that makes the advanced axes adjacent."""
        others = [axis for axis in range(len(self.shape)) if axis not in self.advanced]
        return (*others[: self.axis], *self.advanced, *others[self.axis :])

    def merged(self, window: Node) -> Node:
        together = build.permute(build.reshape(window, tuple(self.shape)), self.order)
        shape, stop = together.shape, self.axis + len(self.advanced)
        sizes = (*shape[: self.axis], math.prod(shape[self.axis : stop]), *shape[stop:])
        return build.reshape(together, sizes)

    def unmerged(self, merged: Node) -> Node:
        together = build.reshape(merged, tuple(self.shape[axis] for axis in self.order))
        return build.permute(together, _inverse(self.order))

    def offsets(self) -> Node:
        """The advanced indices as linear offsets along the merged axis."""
        check_positions(math.prod(self.shape[axis] for axis in self.advanced))
        (_, total), *others = self.advanced.items()
        for axis, places in others:
            _check_data_dependent("indexing", "add", total, places)
            total = total * self.shape[axis] + places
        return node_of(total)

    def result_order(self, offsets: Node) -> Ints:
        """The permutation from what the gather gives to NumPy's order."""
        axes = range(len(self.shape) - len(self.advanced) + offsets.ndim)
        picked = axes[self.axis : self.axis + offsets.ndim] if self.is_noncontiguous else ()
        return (*picked, *(axis for axis in axes if axis not in picked))


def select(x: Tensor, index: Index) -> Tensor:
    entries = _entries(index)
    check("Tensor.__getitem__", x, entries)
    selection = _select(x.shape, entries)
    window = build.strided_slice(node_of(x), *selection.window)
    if not selection.advanced:
        return Tensor(build.reshape(window, tuple(selection.shape)))
    offsets = selection.offsets()
    gathered = build.gather(selection.merged(window), offsets, selection.axis)
    return Tensor(build.permute(gathered, selection.result_order(offsets)))


def write(x: Tensor, index: Index, value: Operand) -> None:
    entries = _entries(index)
    check("Tensor.__setitem__", x, entries, value)
    if (mask := _fill_mask(x, entries, value)) is not None:
        assign(x, node_of(binary.where(mask, Tensor(_broadcast_value(value, x.shape, x.dtype)), x)))
        return
    selection = _select(x.shape, entries)
    base = node_of(x)
    starts, steps, lengths = selection.window
    window = build.strided_slice(base, starts, steps, lengths)
    if selection.advanced:
        offsets, merged = selection.offsets(), selection.merged(window)
        order = selection.result_order(offsets)
        gathered = build.replaced(merged.shape, selection.axis, *offsets.shape)
        values = _broadcast_value(value, tuple(gathered[axis] for axis in order), x.dtype)
        values = build.permute(values, _inverse(order))
        new = selection.unmerged(build.scatter(merged, offsets, values, selection.axis, adds=False))
    else:
        new = _broadcast_value(value, tuple(selection.shape), x.dtype)
    new = build.reshape(new, lengths)
    assign(x, new if window is base else build.write_slice(base, starts, steps, new))


def _fill_mask(x: Tensor, entries: tuple[_Entry, ...], value: Operand) -> Tensor | None:
    """The condition for `where`, if the write is a masked fill: one mask and a uniform value.

    Such a write needs no count from the device, and so works inside `jit`.
    """
    advanced = [entry for entry in entries if isinstance(entry, Tensor)]
    is_whole = all(e is ... or isinstance(e, Tensor) or e == slice(None) for e in entries)
    if len(advanced) != 1 or advanced[0].dtype is not DType.bool or not is_whole:
        return None
    entries = _without_ellipsis(x.ndim, entries)
    after = len(entries) - 1 - [isinstance(entry, Tensor) for entry in entries].index(True)
    is_uniform = not isinstance(value, Tensor) or math.prod(value.shape[: -after or None]) == 1
    return advanced[0].reshape(*advanced[0].shape, *[1] * after) if is_uniform else None


def _broadcast_value(value: Operand, shape: Ints, dtype: DType) -> Node:
    if isinstance(value, Tensor):
        spare = max(0, value.ndim - len(shape))
        value = value.reshape(value.shape[spare:])
        _check_data_dependent("assignment", "broadcast_to", value, shape)
    return as_node(value, shape, dtype)


def _check_data_dependent(name: str, rule: str, *arguments: object) -> None:
    """Checks a shape that depends on a mask's count, which the rule of `name` could not know."""
    try:
        check(rule, *arguments)
    except ShapeError as error:
        raise ShapeError(str(error).replace(rule, name, 1)) from None


def _entries(index: Index) -> tuple[_Entry, ...]:
    return tuple(map(_entry, index if isinstance(index, tuple) else (index,)))


def _entry(entry: Entry) -> _Entry:
    if entry is None or isinstance(entry, slice | EllipsisType | Tensor):
        return entry
    if isinstance(entry, int | np.integer) and not isinstance(entry, bool):
        return operator.index(entry)
    if not isinstance(entry, bool | np.bool_ | Sequence | np.ndarray) or isinstance(entry, str):
        raise ArgumentError(f"indexing: an index cannot be {describe_type(type(entry))}")
    array = creation.asarray(entry)
    return array if array.size or isinstance(entry, np.ndarray) else array.astype(DType.int32)


def _width(entry: _Entry) -> int:
    if isinstance(entry, Tensor):
        return entry.ndim if entry.dtype is DType.bool else 1
    return int(isinstance(entry, int | slice))


def _without_ellipsis(rank: int, entries: tuple[_Entry, ...]) -> tuple[_Entry, ...]:
    gap = next((at for at, entry in enumerate(entries) if entry is ...), len(entries))
    whole = [slice(None)] * (rank - sum(map(_width, entries)))
    return (*entries[:gap], *whole, *entries[gap + 1 :])


def _select(shape: Ints, entries: tuple[_Entry, ...]) -> _Selection:
    picking = [at for at, entry in enumerate(entries) if isinstance(entry, int | Tensor)]
    selection = _Selection(
        is_noncontiguous=bool(picking) and picking[-1] - picking[0] >= len(picking)
    )
    for entry in _without_ellipsis(len(shape), entries):
        sizes = shape[len(selection.ranges) :][: _width(entry)]
        if isinstance(entry, Tensor):
            selection.advanced[len(selection.shape)] = (
                gather.true_offsets(entry)
                if entry.dtype is DType.bool
                else Tensor(gather.positions(node_of(entry), sizes[0]))
            )
            selection.ranges += map(range, sizes)
            selection.shape.append(math.prod(sizes))
        elif isinstance(entry, slice):
            selection.ranges.append(range(sizes[0])[entry])
            selection.shape.append(len(selection.ranges[-1]))
        elif isinstance(entry, int):
            selection.ranges.append(range(entry % sizes[0], entry % sizes[0] + 1))
        else:
            selection.shape.append(1)
    return selection


def _inverse(order: Ints) -> Ints:
    return tuple(map(order.index, range(len(order))))
