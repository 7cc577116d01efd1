"""Functions that join, cut, repeat and pad along axes."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hesper_typed.graph import build
from hesper_typed.graph.node import Node
from hesper_typed.shapes.errors import ShapeError
from hesper_typed.tensor.core import Operand, Tensor
from hesper_typed.tensor.handle import node_of
from hesper_typed.tensor.operands import Sizes, as_axes, as_axis, as_ints, as_node, check_positions
from hesper_typed.tensor.operation import operation
from hesper_typed.tensor.ops import reshaping

Widths: TypeAlias = int | Sequence[int] | Sequence[Sequence[int]]


@operation
def concat(tensors: Sequence[Tensor], /, axis: int | None = 0) -> Tensor:
    """Joins tensors along an axis that they have, or all their elements if `axis` is None."""
    if axis is None:
        return concat([x.flatten() for x in tensors])
    return Tensor(build.concat([node_of(x) for x in tensors], as_axis(axis, tensors[0].ndim)))


@operation
def stack(tensors: Sequence[Tensor], /, axis: int = 0) -> Tensor:
    """Joins tensors of one shape along a new axis."""
    shape = tensors[0].shape
    axis = as_axis(axis, len(shape) + 1)
    layer = (*shape[:axis], 1, *shape[axis:])
    return Tensor(build.concat([build.reshape(node_of(x), layer) for x in tensors], axis))


@operation
def unstack(x: Tensor, /, axis: int = 0) -> tuple[Tensor, ...]:
    """The tensors at each position of `axis`, without that axis."""
    axis = as_axis(axis, x.ndim)
    layers = (build.narrow(node_of(x), axis, at, 1) for at in range(x.shape[axis]))
    return tuple(Tensor(build.reshape(layer, build.replaced(x.shape, axis))) for layer in layers)


@operation
def split(x: Tensor, /, count_or_offsets: Sizes, axis: int = 0) -> tuple[Tensor, ...]:
    """Cuts `axis` into a number of equal parts, or at a list of positions."""
    axis = as_axis(axis, x.ndim)
    size, offsets = x.shape[axis], count_or_offsets
    if not isinstance(offsets, Sequence):
        offsets = [size // offsets * part for part in range(1, offsets)]
    parts = (range(size)[start:stop] for start, stop in pairwise((None, *offsets, None)))
    return tuple(Tensor(build.narrow(node_of(x), axis, part.start, len(part))) for part in parts)


@operation
def repeat(x: Tensor, /, repeats: Sizes | Tensor, axis: int | None = None) -> Tensor:
    """Repeats each element in place, along `axis` or in the flattened tensor.

    A list or a tensor gives a count for each element. A tensor is read, since the result's size
    depends on it.
    """
    if axis is None:
        return repeat(x.flatten(), repeats, 0)
    axis = as_axis(axis, x.ndim)
    size = x.shape[axis]
    if isinstance(repeats, Tensor | Sequence):
        counts = np.broadcast_to(np.asarray(repeats, np.int64), size)
        if (counts < 0).any():
            raise ShapeError(f"repeat: cannot repeat {counts.min()} times")
        check_positions(sum(counts.tolist()))
        return Tensor(_pick(node_of(x), axis, np.repeat(np.arange(size), counts)))
    single = build.reshape(node_of(x), build.replaced(x.shape, axis, size, 1))
    copies = build.broadcast(single, build.replaced(x.shape, axis, size, int(repeats)))
    return Tensor(build.reshape(copies, build.replaced(x.shape, axis, size * int(repeats))))


def _pick(x: Node, axis: int, positions: NDArray[np.int64]) -> Node:
    check_positions(x.shape[axis])
    return build.gather(x, build.from_array(positions.astype(np.int32)), axis)


@operation
def tile(x: Tensor, /, repetitions: Sizes) -> Tensor:
    """Lays copies of `x` side by side, as many along each of the last axes as given."""
    counts = as_ints(repetitions)
    counts, sizes = (1,) * (x.ndim - len(counts)) + counts, (1,) * (len(counts) - x.ndim) + x.shape
    pairs = list(zip(counts, sizes, strict=True))
    single = x.reshape([part for size in sizes for part in (1, size)])
    copies = reshaping.broadcast_to(single, [part for pair in pairs for part in pair])
    return copies.reshape([count * size for count, size in pairs])


@operation
def pad(
    x: Tensor,
    /,
    widths: Widths,
    value: Operand = 0,
    *,
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
) -> Tensor:
    """Adds elements before and after each axis, as NumPy's `pad` does.

    `widths` is a `(before, after)` pair for each axis, one pair for all, or one number.
    """
    if x.ndim == 0:
        return Tensor(node_of(x))
    pairs = [as_ints(pair) for pair in np.broadcast_to(widths, (x.ndim, 2)).tolist()]
    node = node_of(x)
    if mode == "constant":
        shape = tuple(size + sum(pair) for size, pair in zip(x.shape, pairs, strict=True))
        starts = tuple(before for before, _ in pairs)
        if shape != x.shape:
            node = build.write_slice(as_node(value, shape, x.dtype), starts, (1,) * x.ndim, node)
        return Tensor(node)
    for axis, (size, pair) in enumerate(zip(x.shape, pairs, strict=True)):
        if any(pair) and size == 0:
            raise ShapeError(f"pad: the mode {mode!r} cannot extend the empty axis {axis}")
        if any(pair):
            node = _pick(node, axis, np.pad(np.arange(size), pair, mode))
    return Tensor(node)


@operation
def roll(x: Tensor, /, shift: Sizes, axis: Sizes | None = None) -> Tensor:
    """Shifts the elements along axes, or in the flattened tensor. The last come round again."""
    if axis is None:
        return roll(x.flatten(), shift, 0).reshape(x.shape)
    node, axes, shifts = node_of(x), as_axes(axis, x.ndim), as_ints(shift)
    for at, by in zip(axes, shifts * len(axes), strict=False):
        size = x.shape[at]
        if size and (moved := by % size):
            kept = size - moved
            parts = [build.narrow(node, at, kept, moved), build.narrow(node, at, 0, kept)]
            node = build.concat(parts, at)
    return Tensor(node)


@operation
def flip(x: Tensor, /, axis: Sizes | None = None) -> Tensor:
    """Reverses the order along the given axes, or along all."""
    axes = as_axes(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if at in axes else 1) for at in range(x.ndim))]


@operation
def diff(
    x: Tensor,
    /,
    n: int = 1,
    axis: int = -1,
    *,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """The differences between neighbours, taken `n` times."""
    x = concat([part for part in (prepend, x, append) if part is not None], axis)
    before = (slice(None),) * as_axis(axis, x.ndim)
    for _ in range(min(n, x.shape[axis])):
        x = x[*before, 1:] - x[*before, :-1]
    return x
