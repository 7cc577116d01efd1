"""Sorting, and what is built on it."""

from typing import Literal, NamedTuple

from jaxtyping import Int, Shaped

from hesper_typed.graph import build
from hesper_typed.shapes.dtypes import FLOATING, DType
from hesper_typed.tensor.core import Operand, Tensor
from hesper_typed.tensor.handle import node_of
from hesper_typed.tensor.operands import as_axis, check_positions, shared_dtype
from hesper_typed.tensor.operation import at_callers_line, check, operation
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
    """The positions that sort `axis`. Equal elements keep their order, and NaN is the largest."""
    check_positions(x.shape[axis])
    keys = moveaxis(x.astype(DType.int32) if x.dtype is DType.bool else x, axis, -1)
    return moveaxis(Tensor(build.argsort(node_of(keys), descending=bool(descending))), -1, axis)


@operation
def sort(x: Tensor, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """The elements in order along `axis`. NaN is the largest."""
    return pick_along(x, argsort(x, axis, descending=descending), as_axis(axis, x.ndim))


@operation
def topk(x: Tensor, /, k: int, axis: int = -1, *, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest elements along `axis`, in order, and their positions."""
    axis = as_axis(axis, x.ndim)
    order = Tensor(build.narrow(node_of(argsort(x, axis, descending=largest)), axis, 0, int(k)))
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
    """Where each of `x2` belongs in the sorted vector `x1`: left or right of its equals."""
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
    """Where an element of `x1` is among those of `x2`, or with `invert`, is not."""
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


@at_callers_line
def unique_all(x: Tensor, /) -> UniqueAll:
    """The distinct values in order, where each first occurs, which each element is, and how often.

    Their number is read from the device, so this cannot be used inside `jit`.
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


@at_callers_line
def unique_counts(x: Tensor, /) -> UniqueCounts:
    """The distinct values in order, and how often each occurs."""
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


@at_callers_line
def unique_inverse(x: Tensor, /) -> UniqueInverse:
    """The distinct values in order, and for each element, which of them it is."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)
