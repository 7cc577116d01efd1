"""Shape manipulation: reshapes, permutations and broadcasts."""

import math
from collections.abc import Sequence

from hesper_typed.graph import build
from hesper_typed.tensor.core import Tensor
from hesper_typed.tensor.handle import node_of
from hesper_typed.tensor.operands import Sizes, as_axes, as_axis, as_ints, shared_shape
from hesper_typed.tensor.operation import operation


@operation
def reshape(x: Tensor, /, shape: Sizes, *, copy: bool | None = None) -> Tensor:
    """Arranges the elements, in row-major order, in a new shape.

    Args:
        x: The tensor.
        shape: The new sizes. One may be -1, and is then inferred.
        copy: Ignored, and accepted for the array API. The result is never a view: a write to it
            leaves `x` as it was.

    Example:
        >>> ht.reshape(ht.arange(6), (2, -1)).tolist()
        [[0, 1, 2], [3, 4, 5]]
    """
    sizes = as_ints(shape)
    if -1 in sizes:
        sizes = build.replaced(sizes, sizes.index(-1), x.size // -math.prod(sizes))
    return Tensor(build.reshape(node_of(x), sizes))


@operation
def flatten(x: Tensor, /, start: int = 0, end: int = -1) -> Tensor:
    """Merges the axes from `start` to `end` into one, as PyTorch's `flatten` does.

    Args:
        x: The tensor.
        start: The first axis to merge.
        end: The last axis to merge.

    Example:
        >>> ht.flatten(ht.ones((2, 3, 4)), 1).shape
        (2, 12)
    """
    shape = x.shape or (1,)
    first, stop = as_axis(start, len(shape)), as_axis(end, len(shape)) + 1
    return reshape(x, (*shape[:first], math.prod(shape[first:stop]), *shape[stop:]))


@operation
def permute_dims(x: Tensor, /, axes: Sequence[int]) -> Tensor:
    """Reorders the axes: axis `i` of the result is axis `axes[i]` of `x`."""
    return Tensor(build.permute(node_of(x), as_axes(axes, x.ndim)))


@operation
def swapaxes(x: Tensor, /, axis1: int, axis2: int) -> Tensor:
    """Exchanges two axes."""
    axes = list(range(x.ndim))
    axes[axis1], axes[axis2] = axes[axis2], axes[axis1]
    return Tensor(build.permute(node_of(x), tuple(axes)))


@operation
def matrix_transpose(x: Tensor, /) -> Tensor:
    """Exchanges the last two axes, as `x.mT` does."""
    return x.mT


@operation
def moveaxis(x: Tensor, source: Sizes, destination: Sizes) -> Tensor:
    """Moves the axes `source` to the positions `destination`. The others keep their order."""
    origins, places = as_axes(source, x.ndim), as_axes(destination, x.ndim)
    axes = [axis for axis in range(x.ndim) if axis not in origins]
    for place, origin in sorted(zip(places, origins, strict=True)):
        axes.insert(place, origin)
    return Tensor(build.permute(node_of(x), tuple(axes)))


@operation
def expand_dims(x: Tensor, /, axis: Sizes = 0) -> Tensor:
    """Inserts axes of size 1.

    Args:
        x: The tensor.
        axis: The position, or positions, that the new axes have in the result.

    Example:
        >>> ht.expand_dims(ht.ones((2, 3)), (0, -1)).shape
        (1, 2, 3, 1)
    """
    rank = x.ndim + len(as_ints(axis))
    added, sizes = as_axes(axis, rank), iter(x.shape)
    return reshape(x, [1 if place in added else next(sizes) for place in range(rank)])


@operation
def squeeze(x: Tensor, /, axis: Sizes | None = None) -> Tensor:
    """Removes axes of size 1.

    Args:
        x: The tensor.
        axis: The axis or axes to remove, or `None` for all of size 1. Naming one of another size is
            an error, as in NumPy, where PyTorch would keep it.

    Example:
        >>> ht.squeeze(ht.ones((1, 3, 1)), 0).shape
        (3, 1)
    """
    named = as_axes(axis, x.ndim)
    return reshape(x, [size for at, size in enumerate(x.shape) if size != 1 or at not in named])


@operation
def broadcast_to(x: Tensor, /, shape: Sizes) -> Tensor:
    """Repeats `x` along new leading axes and those of size 1, without using memory."""
    return Tensor(build.broadcast(node_of(x), as_ints(shape)))


@operation
def broadcast_arrays(*arrays: Tensor) -> tuple[Tensor, ...]:
    """The tensors, each broadcast to the shape that they share."""
    shape = shared_shape(*arrays)
    return tuple(broadcast_to(x, shape) for x in arrays)
