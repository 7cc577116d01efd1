"""Axis provenance: how an axis came about, for the mistakes that its size does not show.

It travels on the axis's `Size`, and plays no part in `==`. An operation that computes a new size
drops it, so that losing it can only hide a finding. The runtime records none.
"""

from dataclasses import dataclass
from enum import Enum
from itertools import pairwise

from hesper_typed.shapes.findings import Finding, confirm, is_collecting, report, suspect
from hesper_typed.shapes.shape import Shape
from hesper_typed.shapes.size import Size


class Axis(Enum):
    COLUMN = "a last axis of 1 that the code did not add: a layer's width, or an annotation's"
    TRANSPOSED = "a literal axis that has changed places"
    PADDED = "an axis that has grown by one element"
    SKEWED = "an axis that a reshape has exchanged with a padded one behind it"


@dataclass(frozen=True)
class Folded:
    """An axis that merges these, the outermost first."""

    parts: tuple[Size, ...]


@dataclass(frozen=True)
class Outer:
    """The rows of a column that met a vector. It is a finding once the result is used."""

    finding: Finding


def with_column(shape: Shape) -> Shape:
    """Marks a last axis of 1."""
    if len(shape.trailing) < 2 or shape[-1].value != 1:
        return shape
    return shape.replace(-1, shape[-1].with_provenance(Axis.COLUMN))


def transposed(old: Shape, new: Shape) -> Shape:
    """Marks the literal axes of `new` that are not in their old place."""
    if len(old.axes) != len(new.axes) or not is_collecting():
        return new
    return Shape(
        after.with_provenance(Axis.TRANSPOSED)
        if isinstance(after, Size) and after != before and (after.value or 0) > 1
        else after
        for before, after in zip(old, new, strict=True)
    )


def padded_by_one(size: Size) -> Size:
    return size.with_provenance(Axis.PADDED) if is_collecting() else size


def skewed(old: Shape, new: Shape) -> Shape | None:
    """The result of a reshape that shifts each row by its number, as relative attention does."""
    if old.rank is None or old.rank != new.rank:
        return None
    for at, (outer, inner) in enumerate(pairwise(old.sizes)):
        if Axis.SKEWED in (outer.provenance, inner.provenance):
            if Shape([outer, inner]).count.matches(new[at] * new[at + 1]):
                return new
        elif inner.provenance is Axis.PADDED and new[at].matches(inner):
            return new.replace(at + 1, new[at + 1].with_provenance(Axis.SKEWED))
    return None


def folded(size: Size, *parts: Size) -> Size:
    """Marks `size` as the merger of `parts`. Equal literals could be either axis."""
    flat = tuple(inner for part in parts if part.value != 1 for inner in _parts_of(part))
    is_telling = len(set(flat)) == len(flat) > 1 and any(part.names for part in flat)
    return size.with_provenance(Folded(flat) if is_telling and is_collecting() else None)


def with_folds(old: Shape, new: Shape) -> Shape:
    """The result of a reshape, in which an axis may be one of `old`, or merge several."""
    if old.rank is None or new.rank is None or not is_collecting():
        return new
    rest, axes = list(old.sizes), []
    for size in new.sizes:
        count = next((n for n in range(len(rest) + 1) if Shape(rest[:n]).count.matches(size)), None)
        axes.append(folded(size, *rest[: count or 0]))
        rest = [] if count is None else rest[count:]
    return Shape(axes)


def after_broadcast(left: Shape, right: Shape, result: Shape) -> Shape:
    """Reports what the provenance of two operands shows, and marks that of their result."""
    if not is_collecting():
        return result
    for ours, theirs in zip(left.trailing[::-1], right.trailing[::-1], strict=False):
        if ours.provenance and theirs.provenance:
            _compare_folds(ours, theirs)
    if len(left.axes) == len(right.axes) or not (left.axes and right.axes):
        return result
    note_use(left)
    note_use(right)
    vector, column = sorted((left, right), key=lambda shape: len(shape.axes))
    if not (column.trailing and column[-1].provenance is Axis.COLUMN and len(result.trailing) > 1):
        return result
    rows = column[-2]
    if len(column.axes) != len(vector.axes) + 1 or rows.value == 1 or not rows.matches(vector[-1]):
        return result
    finding = suspect(
        "shape-column",
        f"the column {column} and the vector {vector} broadcast to {result}; "
        "drop the last axis with `.squeeze(-1)`, or index with `None` where that is meant",
    )
    return result.replace(-2, rows.with_provenance(Outer(finding)))


def note_use(shape: Shape) -> None:
    """For a tensor that is reduced, or broadcast further."""
    for size in shape.sizes:
        if isinstance(size.provenance, Outer):
            confirm(size.provenance.finding)


def _parts_of(size: Size) -> tuple[Size, ...]:
    return size.provenance.parts if isinstance(size.provenance, Folded) else (size,)


def _compare_folds(left: Size, right: Size) -> None:
    ours, theirs = _parts_of(left), _parts_of(right)
    if ours != theirs and set(ours) == set(theirs):
        first, second = (" ".join(map(str, parts)) for parts in (ours, theirs))
        problem = f"an axis folded as ({first}) meets one folded as ({second})"
        report("shape-order", f"{problem}, so their elements do not correspond")
