"""Sorting, top-k, searching and set functions."""

from typing import Literal, NamedTuple

from jaxtyping import Int, Shaped

from hesper_typed.graph import build
from hesper_typed.shapes.dtypes import FLOATING, DType
from hesper_typed.tensor.core import Operand, Tensor
from hesper_typed.tensor.handle import node_of
from hesper_typed.tensor.operands import as_axis, check_positions, shared_dtype
from hesper_typed.tensor.operation import check, operation, trim_traceback
from hesper_typed.tensor.ops.binary import minimum, where
from hesper_typed.tensor.ops.creation import full
from hesper_typed.tensor.ops.gather import pick_along, true_offsets
from hesper_typed.tensor.ops.joining import diff, pad
from hesper_typed.tensor.ops.reshaping import moveaxis
from hesper_typed.tensor.ops.unary import isnan


@operation
def argsort(
    x: Tensor, /, axis: int = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """The `int32` positions that sort a tensor along an axis. NaN counts as the largest.

    Args:
        x: The tensor.
        axis: The axis to sort along.
        descending: Whether the largest comes first.
        stable: Ignored, and accepted for the array API: equal elements always keep their order.

    Example:
        >>> ht.argsort(ht.asarray([30, 10, 20])).tolist()
        [1, 2, 0]
    """
    check_positions(x.shape[axis])
    keys = moveaxis(x.astype(DType.int32) if x.dtype is DType.bool else x, axis, -1)
    return moveaxis(Tensor(build.argsort(node_of(keys), descending=bool(descending))), -1, axis)


@operation
def sort(x: Tensor, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """Sorts the elements along an axis. NaN counts as the largest.

    Unlike PyTorch's, it returns no positions; `argsort` does.

    Args:
        x: The tensor.
        axis: The axis to sort along.
        descending: Whether the largest comes first.
        stable: Ignored, and accepted for the array API: equal elements always keep their order.

    Example:
        >>> ht.sort(ht.asarray([30, 10, 20]), descending=True).tolist()
        [30, 20, 10]
    """
    return pick_along(x, argsort(x, axis, descending=descending), as_axis(axis, x.ndim))


@operation
def topk(x: Tensor, /, k: int, axis: int = -1, *, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest elements along an axis, and their positions.

    As in `argsort`, NaN counts as the largest, and ties keep their order.

    Args:
        x: The tensor.
        k: How many to keep, at most the size of the axis.
        axis: The axis to select along.
        largest: Whether to keep the largest, in descending order, or the smallest, in ascending
            order.

    Returns:
        The values and their `int32` positions. Both have the shape of `x`, with `k` along `axis`.

    Example:
        >>> values, positions = ht.topk(ht.asarray([10, 40, 20, 30]), 2)
        >>> values.tolist(), positions.tolist()
        ([40, 30], [1, 3])
    """
    axis = as_axis(axis, x.ndim)
    # Lowering recognises the start of a last axis's order, and does not sort the rest.
    whole = node_of(argsort(moveaxis(x, axis, -1), descending=largest))
    order = moveaxis(Tensor(build.narrow(whole, x.ndim - 1, 0, int(k))), -1, axis)
    return pick_along(x, order, axis), order


@operation
def searchsorted(
    x1: Tensor,
    x2: Operand,
    /,
    *,
    side: Literal["left", "right"] = "left",
    sorter: Tensor | None = None,
) -> Tensor:
    """The positions at which to insert values into a sorted vector to keep it sorted.

    Args:
        x1: A vector in ascending order, unless `sorter` is given.
        x2: The values: a scalar, or a tensor of any shape.
        side: Whether a value goes to the `"left"` or the `"right"` of its equals.
        sorter: The positions that sort `x1`, as `argsort` gives them.

    Returns:
        `int32` positions in the shape of `x2`.

    Example:
        >>> ht.searchsorted(ht.asarray([10, 20, 30]), ht.asarray([20, 35])).tolist()
        [1, 3]
    """
    table = x1 if sorter is None else x1[sorter]
    wanted = x2 if isinstance(x2, Tensor) else full((), x2, x1.dtype)
    # The search adds two positions.
    check_positions(2 * table.size)
    found = full(wanted.shape, 0)
    # A binary search, which settles one bit of each position at a time.
    for bit in reversed(range(table.size.bit_length())):
        tried = minimum(found + 2**bit, table.size)
        probe = pick_along(table, tried - 1, 0)
        is_before = _precedes(probe, wanted) if side == "left" else ~_precedes(wanted, probe)
        found = where(is_before, tried, found)
    return found


def _precedes(a: Tensor, b: Tensor) -> Tensor:
    return (a < b) | (isnan(b) & ~isnan(a)) if a.dtype in FLOATING else a < b


@operation
def isin(x1: Operand, x2: Operand, /, *, invert: bool = False) -> Tensor:
    """Tests whether each element of `x1` occurs in `x2`.

    Args:
        x1: The values to look for. The result has their shape.
        x2: The values to look among, of any shape.
        invert: Whether to test for absence instead.

    Example:
        >>> ht.isin(ht.arange(4), ht.asarray([1, 3])).tolist()
        [False, True, False, True]
    """
    dtype = shared_dtype(*([x for x in (x1, x2) if isinstance(x, Tensor)] or (x1, x2)))
    wanted, table = (x if isinstance(x, Tensor) else full((), x, dtype) for x in (x1, x2))
    if table.size == 0:
        return full(wanted.shape, bool(invert))
    table = sort(table.flatten())
    nearest = pick_along(table, minimum(searchsorted(table, wanted), table.size - 1), 0)
    return nearest != wanted if invert else nearest == wanted


class UniqueAll(NamedTuple):
    """What `unique_all` gives."""

    values: Shaped[Tensor, "n"]
    indices: Int[Tensor, "n"]
    inverse_indices: Int[Tensor, "..."]
    counts: Int[Tensor, "n"]


class UniqueCounts(NamedTuple):
    """What `unique_counts` gives."""

    values: Shaped[Tensor, "n"]
    counts: Int[Tensor, "n"]


class UniqueInverse(NamedTuple):
    """What `unique_inverse` gives."""

    values: Shaped[Tensor, "n"]
    inverse_indices: Int[Tensor, "..."]


@trim_traceback
def unique_all(x: Tensor, /) -> UniqueAll:
    """The sorted distinct values, with their first positions, the inverse mapping and counts.

    Their number is read from the device, so no `unique_` function can be used inside `jit`.

    Args:
        x: The tensor, which is flattened. Each NaN is distinct.

    Example:
        >>> found = ht.unique_all(ht.asarray([7, 3, 7]))
        >>> found.values.tolist(), found.indices.tolist(), found.counts.tolist()
        ([3, 7], [1, 0], [1, 2])
        >>> found.values[found.inverse_indices].tolist()
        [7, 3, 7]
    """
    check("unique_values", x)
    order = argsort(x.flatten())
    ordered = pick_along(x.flatten(), order, 0)
    is_first = pad(ordered[1:] != ordered[:-1], (min(x.size, 1), 0), True)
    starts = true_offsets(is_first)
    ranks = node_of(is_first.cumsum() - 1)
    inverse = build.scatter(build.constant_like(0, ranks), node_of(order), ranks, 0, adds=False)
    return UniqueAll(
        pick_along(ordered, starts, 0),
        pick_along(order, starts, 0),
        Tensor(inverse).reshape(x.shape),
        diff(pad(starts, (0, 1), x.size)),
    )


@operation
def unique_values(x: Tensor, /) -> Tensor:
    """The distinct values, in order."""
    return unique_all(x).values


@trim_traceback
def unique_counts(x: Tensor, /) -> UniqueCounts:
    """The distinct values in order, and how often each occurs."""
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


@trim_traceback
def unique_inverse(x: Tensor, /) -> UniqueInverse:
    """The sorted distinct values, and the position among them of each element of `x`."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)
