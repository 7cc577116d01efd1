"""Concatenation, splitting, repetition and padding."""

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
    """Joins tensors along an existing axis.

    Args:
        tensors: Tensors of one dtype, whose shapes differ only along `axis`.
        axis: The axis to join along, or `None` to flatten each tensor first.

    Example:
        >>> ht.concat([ht.ones((2, 3)), ht.ones((2, 1))], axis=1).shape
        (2, 4)
    """
    if axis is None:
        return concat([x.flatten() for x in tensors])
    return Tensor(build.concat([node_of(x) for x in tensors], as_axis(axis, tensors[0].ndim)))


@operation
def stack(tensors: Sequence[Tensor], /, axis: int = 0) -> Tensor:
    """Joins tensors along a new axis.

    Args:
        tensors: Tensors of one shape and dtype.
        axis: The position of the new axis in the result.

    Example:
        >>> ht.stack([ht.ones(3), ht.zeros(3)], axis=1).shape
        (3, 2)
    """
    shape = tensors[0].shape
    axis = as_axis(axis, len(shape) + 1)
    layer = (*shape[:axis], 1, *shape[axis:])
    return Tensor(build.concat([build.reshape(node_of(x), layer) for x in tensors], axis))


@operation
def unstack(x: Tensor, /, axis: int = 0) -> tuple[Tensor, ...]:
    """Splits a tensor into its slices along an axis, like PyTorch's `unbind`.

    Args:
        x: The tensor.
        axis: The axis to split, which the slices lack.

    Example:
        >>> [column.tolist() for column in ht.unstack(ht.arange(4).reshape(2, 2), axis=1)]
        [[0, 2], [1, 3]]
    """
    axis = as_axis(axis, x.ndim)
    layers = (build.narrow(node_of(x), axis, at, 1) for at in range(x.shape[axis]))
    return tuple(Tensor(build.reshape(layer, build.replaced(x.shape, axis))) for layer in layers)


@operation
def split(x: Tensor, /, count_or_offsets: Sizes, axis: int = 0) -> tuple[Tensor, ...]:
    """Splits a tensor into parts along an axis.

    Args:
        x: The tensor.
        count_or_offsets: The number of equal parts, which must divide the axis, or the positions at
            which to cut. This follows NumPy; PyTorch's `split` takes the sizes of the parts.
        axis: The axis to split.

    Example:
        >>> [part.tolist() for part in ht.split(ht.arange(6), 2)]
        [[0, 1, 2], [3, 4, 5]]
        >>> [part.tolist() for part in ht.split(ht.arange(6), [1, 4])]
        [[0], [1, 2, 3], [4, 5]]
    """
    axis = as_axis(axis, x.ndim)
    size, offsets = x.shape[axis], count_or_offsets
    if not isinstance(offsets, Sequence):
        offsets = [size // offsets * part for part in range(1, offsets)]
    parts = (range(size)[start:stop] for start, stop in pairwise((None, *offsets, None)))
    return tuple(Tensor(build.narrow(node_of(x), axis, part.start, len(part))) for part in parts)


@operation
def repeat(x: Tensor, /, repeats: Sizes | Tensor, axis: int | None = None) -> Tensor:
    """Repeats each element consecutively, like PyTorch's `repeat_interleave`.

    Args:
        x: The tensor.
        repeats: One count for all, or a count for each position along `axis`. A tensor of counts is
            read from the device, since it decides the result's size, so `jit` cannot trace it.
        axis: The axis to repeat along, or `None` to flatten `x` first.

    Example:
        >>> ht.repeat(ht.asarray([1, 2]), 2).tolist()
        [1, 1, 2, 2]
        >>> ht.repeat(ht.asarray([1, 2]), [3, 1]).tolist()
        [1, 1, 1, 2]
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
    """Repeats the whole tensor, like PyTorch's `x.repeat`.

    Args:
        x: The tensor.
        repetitions: The number of copies along each of the last axes. If there are more counts than
            axes, `x` gains leading axes.

    Example:
        >>> ht.tile(ht.asarray([1, 2]), (2, 2)).tolist()
        [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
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

    Args:
        x: The tensor.
        widths: A `(before, after)` pair for each axis, one pair for all, or one number. The pairs
            are in the order of the axes, where PyTorch starts from the last.
        value: The fill value of the `"constant"` mode.
        mode: `"constant"` fills with `value`, `"edge"` repeats the end elements, `"reflect"`
            mirrors about them, and `"wrap"` continues from the other end.

    Example:
        >>> x = ht.asarray([1, 2, 3])
        >>> ht.pad(x, (1, 2)).tolist()
        [0, 1, 2, 3, 0, 0]
        >>> ht.pad(x, 2, mode="reflect").tolist()
        [3, 2, 1, 2, 3, 2, 1]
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
    """Shifts elements circularly: those that leave one end enter at the other.

    Args:
        x: The tensor.
        shift: How far to shift towards higher positions: one number, or one for each of `axis`.
        axis: The axis or axes to shift along. `None` shifts the flattened tensor, and restores its
            shape.

    Example:
        >>> ht.roll(ht.arange(4), 1).tolist()
        [3, 0, 1, 2]
    """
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
    """Reverses the order of the elements along axes.

    Args:
        x: The tensor.
        axis: The axis or axes to reverse, or `None` for all.

    Example:
        >>> ht.flip(ht.arange(4).reshape(2, 2), axis=1).tolist()
        [[1, 0], [3, 2]]
    """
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
    """The differences between neighbours along an axis, `x[i + 1] - x[i]`.

    Args:
        x: The tensor.
        n: How many times to take differences. Each shortens the axis by one.
        axis: The axis to take them along.
        prepend: A tensor to concatenate before `x` first. Unlike in NumPy, it cannot be a scalar.
        append: A tensor to concatenate after `x` first.

    Example:
        >>> ht.diff(ht.asarray([1, 4, 9, 16])).tolist()
        [3, 5, 7]
    """
    x = concat([part for part in (prepend, x, append) if part is not None], axis)
    before = (slice(None),) * as_axis(axis, x.ndim)
    for _ in range(min(n, x.shape[axis])):
        x = x[*before, 1:] - x[*before, :-1]
    return x
