"""Gather and stream compaction."""

import math

import numpy as np

from hesper_typed.graph import build
from hesper_typed.graph.node import Node
from hesper_typed.shapes.dtypes import DType
from hesper_typed.shapes.errors import OutOfRangeError
from hesper_typed.tensor.core import Tensor
from hesper_typed.tensor.handle import node_of
from hesper_typed.tensor.operands import as_axis, check_positions
from hesper_typed.tensor.operation import operation
from hesper_typed.tensor.ops import binary


def positions(indices: Node, size: int, *, wraps: bool = True) -> Node:
    """`indices` as positions in `range(size)`. Data that is still on the host is checked now."""
    check_positions(size)
    if indices.size and size == 0:
        raise OutOfRangeError("every index is out of range for an axis of size 0")
    if indices.size and isinstance(known := indices.value, np.ndarray):
        for extreme in (int(known.min()), int(known.max())):
            if not (-size if wraps else 0) <= extreme < size:
                raise OutOfRangeError(f"index {extreme} is out of range for an axis of size {size}")
    return build.check_index(indices, size, wraps=wraps)


@operation
def take(x: Tensor, /, indices: Tensor, axis: int | None = None) -> Tensor:
    """Gathers the slices of `x` at `indices` along an axis.

    Args:
        x: The tensor.
        indices: Integer positions along `axis`, of any shape. Negative ones count from the end.
        axis: The axis to index, or `None` to index the flattened tensor.

    Returns:
        The shape of `x`, with that of `indices` in place of `axis`.

    Raises:
        IndexError: An index is out of range. If the device computes the indices, this is raised
            when a result that depends on them is read.

    Example:
        >>> x = ht.arange(6).reshape(2, 3)
        >>> ht.take(x, ht.asarray([2, 0]), axis=1).tolist()
        [[2, 0], [5, 3]]
    """
    x, axis = (x.flatten(), 0) if axis is None else (x, as_axis(axis, x.ndim))
    return Tensor(build.gather(node_of(x), positions(node_of(indices), x.shape[axis]), axis))


@operation
def take_along_axis(x: Tensor, /, indices: Tensor, axis: int = -1) -> Tensor:
    """Gathers one element of `x` for each index, like PyTorch's `gather`.

    Args:
        x: The tensor.
        indices: Integer positions along `axis`, with the rank of `x`. The other axes broadcast.
        axis: The axis to index.

    Example:
        >>> x = ht.asarray([[10, 30, 20], [60, 40, 50]])
        >>> ht.take_along_axis(x, ht.asarray([[1], [0]]), axis=1).tolist()
        [[30], [60]]
    """
    axis = as_axis(axis, x.ndim)
    return pick_along(x, Tensor(positions(node_of(indices), x.shape[axis])), axis)


def pick_along(x: Tensor, places: Tensor, axis: int) -> Tensor:
    """`take_along_axis`, for `int32` places that are known to be in range."""
    return Tensor(build.gather(node_of(x.flatten()), node_of(offsets_along(x, places, axis)), 0))


def offsets_along(x: Tensor, places: Tensor, axis: int) -> Tensor:
    """Where in the flattened `x` the elements at `places` along an axis lie."""
    check_positions(x.size)
    offsets = places * math.prod(x.shape[axis + 1 :]) if axis < x.ndim - 1 else places
    for other, size in enumerate(x.shape):
        if other != axis and size != 1:
            steps = Tensor(build.iota(size)).reshape(build.replaced((1,) * x.ndim, other, size))
            offsets = offsets + steps * math.prod(x.shape[other + 1 :])
    return offsets


@operation
def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    """The positions of the elements that are not zero, as a vector for each axis.

    Their number is read from the device, so this cannot be used inside `jit`.
    """
    offsets = true_offsets(x.astype(DType.bool))
    if x.ndim == 1 or offsets.size == 0:
        return tuple(Tensor(node_of(offsets)) for _ in x.shape)
    return tuple(offsets // math.prod(x.shape[at + 1 :]) % n for at, n in enumerate(x.shape))


def true_offsets(mask: Tensor) -> Tensor:
    """Stream compaction: the positions in the flattened `mask` at which it is true."""
    check_positions(mask.size)
    flat = mask.flatten()
    ranks = flat.cumsum()
    count = int(ranks[-1]) if flat.size else 0
    # Each false element gets a slot of its own after the true ones, so that no two writes collide.
    offsets = Tensor(build.iota(flat.size))
    slots = binary.where(flat, ranks - 1, offsets - ranks + count)
    blank = build.constant(0, flat.shape, DType.int32)
    return Tensor(build.scatter(blank, node_of(slots), node_of(offsets), 0, adds=False))[:count]
