"""Scatters that combine the values of a repeated index: sums, means, maxima and minima."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Literal, TypeAlias, get_args

from hesper_typed.graph import build
from hesper_typed.shapes.dtypes import FLOATING, DType
from hesper_typed.tensor.closed_form import with_gradient
from hesper_typed.tensor.core import Operand, Tensor
from hesper_typed.tensor.handle import node_of
from hesper_typed.tensor.operands import as_axis, as_node, check_positions
from hesper_typed.tensor.operation import ArgumentError, check, operation, trim_traceback
from hesper_typed.tensor.ops.binary import maximum, minimum, where
from hesper_typed.tensor.ops.gather import offsets_along, positions

ScatterReduction: TypeAlias = Literal["sum", "mean", "max", "min", "amax", "amin"]


@trim_traceback
def index_add(
    x: Tensor, /, indices: Tensor | Sequence[Tensor], values: Operand, axis: int = 0
) -> Tensor:
    """Returns `x` with `values` added at `indices`: a scatter-add.

    A repeated index adds each time, unlike in `x[indices] += values`.

    Args:
        x: The tensor to add to, which is not changed.
        indices: Integer positions along `axis`, of any shape. Negative ones count from the end. A
            tuple of tensors that broadcast together indexes as many axes, from `axis` on.
        values: A scalar, or a tensor that broadcasts to the shape that indexing would give: that of
            `x`, with the shape of the indices in place of the indexed axes.
        axis: The axis to index.

    Example:
        >>> ht.index_add(ht.zeros(3), ht.asarray([0, 2, 0]), 1.0).tolist()
        [2.0, 0.0, 1.0]
        >>> rows, columns = ht.asarray([0, 1, 0]), ht.asarray([1, 0, 1])
        >>> ht.index_add(ht.zeros((2, 2)), (rows, columns), 1.0).tolist()
        [[0.0, 2.0], [1.0, 0.0]]
    """
    check("index_add", x, _index_tensors("index_add", indices), values, axis)
    return index_reduce(x, indices, values, "sum", axis)


@trim_traceback
def index_reduce(
    x: Tensor,
    /,
    indices: Tensor | Sequence[Tensor],
    values: Operand,
    reduce: ScatterReduction,
    axis: int = 0,
    *,
    include_self: bool = True,
) -> Tensor:
    """Returns `x` with `values` combined into the slices at `indices`: `index_add` generalised.

    A slice that no index names stays as it is. Equal maxima or minima share the gradient evenly.

    Args:
        x: The numeric tensor to combine with, which is not changed.
        indices: Integer positions along `axis`, or a tuple for several axes, as in `index_add`.
        values: A scalar, or a tensor that broadcasts as in `index_add`.
        reduce: `"sum"`, `"mean"` for floats, `"max"` or `"min"`. PyTorch's `"amax"` and `"amin"`
            are the last two.
        axis: The axis to index.
        include_self: Whether the elements of `x` count among those that are combined.

    Example:
        >>> groups, values = ht.asarray([0, 2, 0]), ht.asarray([-1.0, 5.0, -3.0])
        >>> ht.index_reduce(ht.zeros(3), groups, values, "max", include_self=False).tolist()
        [-1.0, 0.0, 5.0]
    """
    indices = _index_tensors("index_reduce", indices)
    check("index_reduce", x, indices, values, reduce, axis)
    first, *others = indices
    axis = as_axis(axis, x.ndim)
    stop = axis + 1 + len(others)
    count = math.prod(x.shape[axis:stop])
    check_positions(count)
    places = Tensor(positions(node_of(first), x.shape[axis]))
    for index, size in zip(others, x.shape[axis + 1 : stop], strict=True):
        places = places * size + Tensor(positions(node_of(index), size))
    merged = x.reshape(*x.shape[:axis], count, *x.shape[stop:])
    return _combined(merged, places, values, axis, reduce, include_self).reshape(x.shape)


def _index_tensors(name: str, indices: Tensor | Sequence[Tensor]) -> tuple[Tensor, ...]:
    given = tuple(indices) if isinstance(indices, Sequence) else (indices,)
    if not all(isinstance(index, Tensor) for index in given):
        raise ArgumentError(
            f"{name}: `indices` must be a tensor or a tuple of tensors; "
            "make a tensor of data with `ht.asarray`"
        )
    return given


@operation
def scatter_reduce(
    x: Tensor,
    /,
    indices: Tensor,
    values: Operand,
    reduce: ScatterReduction,
    axis: int = -1,
    *,
    include_self: bool = True,
) -> Tensor:
    """Returns `x` with `values` combined into the elements that `take_along_axis` would read.

    It is `index_reduce` with an index for each element, where that has one for each slice.

    Args:
        x: The numeric tensor to combine with, which is not changed.
        indices: Integer positions along `axis`, with the rank of `x`. The other axes broadcast to
            those of `x`.
        values: A scalar, or a tensor that broadcasts to the shape of `take_along_axis`'s result.
        reduce: `"sum"`, `"mean"` for floats, `"max"` or `"min"`. PyTorch's `"amax"` and `"amin"`
            are the last two.
        axis: The axis to index.
        include_self: Whether the elements of `x` count among those that are combined.

    Example:
        >>> tokens = ht.asarray([[0, 2, 0], [1, 1, 1]])
        >>> ht.scatter_reduce(ht.zeros((2, 3)), tokens, 1.0, "sum").tolist()
        [[2.0, 0.0, 1.0], [0.0, 3.0, 0.0]]
    """
    axis = as_axis(axis, x.ndim)
    offsets = offsets_along(x, Tensor(positions(node_of(indices), x.shape[axis])), axis)
    return _combined(x.flatten(), offsets, values, 0, reduce, include_self).reshape(x.shape)


def _combined(
    x: Tensor, places: Tensor, values: Operand, axis: int, reduce: str, include_self: bool
) -> Tensor:
    """`index_reduce`, for `int32` places along one axis that are known to be in range."""
    if reduce not in (names := get_args(ScatterReduction)):
        raise ValueError(f"reduce must be one of {', '.join(map(repr, names))}, got {reduce!r}")
    spread = Tensor(as_node(values, build.replaced(x.shape, axis, *places.shape), x.dtype))
    spread = spread.reshape(build.replaced(x.shape, axis, places.size))
    places = places.flatten()
    if reduce == "sum" and include_self:
        return _added(x, places, spread, axis)
    if reduce in ("sum", "mean"):
        hits = _hits(places, x, axis)
        kept = x if include_self else where(hits == 0, x, 0)
        if reduce == "sum":
            return _added(kept, places, spread, axis)
        totals = _added(kept.astype(DType.float32), places, spread.astype(DType.float32), axis)
        counts = hits + 1 if include_self else maximum(hits, 1)
        return (totals / counts.astype(DType.float32)).astype(x.dtype)
    is_max = reduce in ("max", "amax")
    extremes = partial(_extremes, axis=axis, include_self=include_self, is_max=is_max)
    if x.dtype not in FLOATING:
        return extremes(x, places, spread)
    rule = partial(_shared_among_ties, axis=axis, include_self=include_self)
    return with_gradient(extremes, rule, x, places, spread)


def _extremes(
    x: Tensor, places: Tensor, values: Tensor, *, axis: int, include_self: bool, is_max: bool
) -> Tensor:
    """Sorts the values by place, and runs a segmented scan whose reach doubles with each step."""
    combine = maximum if is_max else minimum
    order = Tensor(build.argsort(node_of(places)))
    places, values = _taken(places, order, 0), _taken(values, order, axis)
    turns = Tensor(build.iota(places.size))
    for level in range(max(places.size - 1, 0).bit_length()):
        earlier = maximum(turns - (1 << level), 0)
        partners = where(_taken(places, earlier, 0) == places, earlier, turns)
        values = combine(values, _taken(values, partners, axis))
    if include_self:
        values = combine(values, _taken(x, places, axis))
    # The last of a segment holds its extreme, and the last write wins.
    return Tensor(build.scatter(node_of(x), node_of(places), node_of(values), axis, adds=False))


def _shared_among_ties(
    gradient: Tensor,
    result: Tensor,
    x: Tensor,
    places: Tensor,
    values: Tensor,
    *,
    axis: int,
    include_self: bool,
) -> list[Tensor | None]:
    is_untouched = _hits(places, x, axis) == 0
    x_wins = is_untouched | ((x == result) & bool(include_self))
    value_wins = values == _taken(result, places, axis)
    ties = _added(x_wins.astype(DType.float32), places, value_wins.astype(DType.float32), axis)
    shares = (gradient.astype(DType.float32) / ties).astype(x.dtype)
    return [shares * x_wins, None, _taken(shares, places, axis) * value_wins]


def _hits(places: Tensor, x: Tensor, axis: int) -> Tensor:
    """How often each position of an axis of `x` is named, shaped to broadcast with `x`."""
    zeros = Tensor(build.constant(0, (x.shape[axis],), DType.int32))
    counts = _added(zeros, places, Tensor(build.constant_like(1, node_of(places))), 0)
    return counts.reshape(build.replaced((1,) * x.ndim, axis, counts.size))


def _added(x: Tensor, places: Tensor, values: Tensor, axis: int) -> Tensor:
    return Tensor(build.scatter(node_of(x), node_of(places), node_of(values), axis, adds=True))


def _taken(x: Tensor, places: Tensor, axis: int) -> Tensor:
    return Tensor(build.gather(node_of(x), node_of(places), axis))
