"""Shapes, which deal with `_` and `*batch` so that no rule has to."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from typing import Final, TypeAlias

from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.size import UNKNOWN, Size, product


@dataclass(frozen=True)
class Batch:
    """Any number of axes: `*name`, or `...` where nothing is known of them."""

    name: str | None = None

    @property
    def count(self) -> Size:
        return UNKNOWN if self.name is None else Size.named(str(self))

    def __repr__(self) -> str:
        return "..." if self.name is None else f"*{self.name}"


Axis: TypeAlias = Size | Batch

MAX_RANK: Final = 64
"""NumPy's limit, and so that of any tensor that can be read."""


class Shape:
    """Sizes, with at most one `Batch` among them. An axis that it hides reads as `_`."""

    __slots__ = ("axes", "batch_at")

    def __init__(self, axes: Iterable[Axis | int] = ()) -> None:
        items = tuple(axis if isinstance(axis, Batch) else Size.of(axis) for axis in axes)
        batches = [i for i, axis in enumerate(items) if isinstance(axis, Batch)]
        if len(batches) > 1:
            items = (*items[: batches[0]], Batch(), *items[batches[-1] + 1 :])
        self.axes: tuple[Axis, ...] = items
        self.batch_at = batches[0] if batches else None

    @property
    def rank(self) -> int | None:
        return len(self.axes) if self.batch_at is None else None

    @property
    def sizes(self) -> tuple[Size, ...]:
        """The axes outside the batch."""
        return tuple(axis for axis in self.axes if isinstance(axis, Size))

    @property
    def trailing(self) -> tuple[Size, ...]:
        """The axes after the batch, or all if there is none."""
        return self.sizes[self.batch_at or 0 :]

    @property
    def count(self) -> Size:
        """The number of elements."""
        return product(axis.count if isinstance(axis, Batch) else axis for axis in self.axes)

    @property
    def has_unknown_rank(self) -> bool:
        """Whether there is a `...`. A named batch is known, though its rank is not a number."""
        return Batch() in self.axes

    @property
    def is_known(self) -> bool:
        return not self.has_unknown_rank and all(size.is_known for size in self.sizes)

    def position(self, axis: Size | int) -> int | None:
        """Where in `axes` an axis number points, or None if that cannot be told."""
        number = Size.of(axis).value
        if number is None:
            return None
        index = number + len(self.axes) if number < 0 else number
        if self.batch_at is not None:
            is_visible = index > self.batch_at if number < 0 else index < self.batch_at
            return index if is_visible else None
        if not 0 <= index < len(self.axes):
            raise ShapeError(f"axis {number} is out of range for {self}, of rank {self.rank}")
        return index

    def __getitem__(self, axis: Size | int) -> Size:
        index = self.position(axis)
        size = UNKNOWN if index is None else self.axes[index]
        assert isinstance(size, Size)
        return size

    def replace(self, axis: Size | int, *new: Axis | int) -> "Shape":
        """The shape with any number of axes in place of one."""
        index = self.position(axis)
        if index is not None:
            return Shape((*self.axes[:index], *new, *self.axes[index + 1 :]))
        if self.rank is not None:
            return unknown_sizes(self.rank - 1 + len(new))
        # An axis that the batch hides leaves those that were counted past as they are.
        number = Size.of(axis).value
        if number is None:
            return ANY_SHAPE
        leading = self.axes[: self.batch_at]
        return ANY_SHAPE.append(*self.trailing) if number < 0 else Shape((*leading, Batch()))

    def positions(self, axes: "Shape") -> list[int] | None:
        """Where distinct axis numbers point, or None if that cannot be told of them all."""
        found = [index for axis in axes.sizes if (index := self.position(axis)) is not None]
        if len(set(found)) < len(found):
            raise ShapeError(f"the axes {axes.axes} name an axis of {self} twice")
        return found if len(found) == len(axes.axes) else None

    def insert(self, axis: Size | int, size: Size | int) -> "Shape":
        """The shape with a new axis, whose number in the result is `axis`."""
        number = Size.of(axis).value
        if number is None:
            return ANY_SHAPE if self.rank is None else unknown_sizes(self.rank + 1)
        index = number + len(self.axes) + 1 if number < 0 else number
        if self.batch_at is None and not 0 <= index <= len(self.axes):
            raise ShapeError(f"axis {number} is out of range for a new axis of {self}")
        if self.batch_at is not None and (index <= self.batch_at) == (number < 0):
            return ANY_SHAPE
        return Shape((*self.axes[:index], size, *self.axes[index:]))

    def with_rank(self, rank: int) -> "Shape":
        """The shape, once it is known to have `rank` axes: those of the batch are each `_`."""
        if self.batch_at is None:
            return self
        hidden = [UNKNOWN] * (rank - len(self.sizes))
        return Shape((*self.axes[: self.batch_at], *hidden, *self.trailing))

    def blurred(self) -> "Shape":
        """The same rank, with no size known."""
        return ANY_SHAPE if self.rank is None else unknown_sizes(self.rank)

    def split_last(self, count: int) -> tuple["Shape", tuple[Size, ...]]:
        """The leading axes, and the last `count` sizes."""
        if self.rank is not None and self.rank < count:
            raise ShapeError(f"{self} has rank {self.rank}, but at least {count} axes are needed")
        sizes = tuple(self[axis] for axis in range(-count, 0))
        cut = len(self.axes) - count
        is_visible = self.batch_at is None or self.batch_at < cut
        return (Shape(self.axes[:cut]) if is_visible else ANY_SHAPE), sizes

    def split_first(self, count: int) -> tuple[tuple[Size, ...], "Shape"]:
        """The first `count` sizes, and the remaining axes."""
        if self.rank is not None and self.rank < count:
            raise ShapeError(f"{self} has rank {self.rank}, but at least {count} axes are needed")
        is_visible = self.batch_at is None or self.batch_at >= count
        rest = Shape(self.axes[count:]) if is_visible else ANY_SHAPE
        return tuple(self[axis] for axis in range(count)), rest

    def append(self, *axes: Axis | int) -> "Shape":
        return Shape((*self.axes, *axes))

    def differs_from(self, other: "Shape") -> bool:
        """Whether the two are known to differ."""
        if not (self.has_unknown_rank or other.has_unknown_rank):
            return len(self.axes) != len(other.axes) or any(map(_differ, self.axes, other.axes))
        if any(
            a.rank is not None and a.rank < len(b.sizes) for a, b in [(self, other), (other, self)]
        ):
            return True
        reach = min(len(self.sizes), len(other.sizes))
        return any(self[axis].differs_from(other[axis]) for axis in range(-reach, reach))

    def common(self, other: "Shape") -> "Shape":
        """What two alternatives share, with `_` elsewhere."""
        if len(self.axes) != len(other.axes) or self.batch_at != other.batch_at:
            return ANY_SHAPE
        return Shape(map(_common, self.axes, other.axes))

    def substitute(self, sizes: Mapping[str, Size], batches: Mapping[str, "Shape"]) -> "Shape":
        """Replaces all names at once. One that is in neither mapping becomes unknown."""
        counts = {str(Batch(name)): shape.count for name, shape in batches.items()}
        values = {**sizes, **counts} if counts else sizes
        axes: list[Axis] = []
        for axis in self.axes:
            if isinstance(axis, Size):
                axes.append(axis.substitute(values))
            else:
                axes += batches.get(axis.name or "", ANY_SHAPE).axes
        return Shape(axes)

    def __iter__(self) -> Iterator[Axis]:
        return iter(self.axes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shape) and self.axes == other.axes

    def __hash__(self) -> int:
        return hash(self.axes)

    def __repr__(self) -> str:
        return '"' + " ".join(map(str, self.axes)) + '"'


ANY_SHAPE: Final = Shape([Batch()])


def unknown_sizes(rank: int) -> Shape:
    return Shape([UNKNOWN] * rank)


def broadcast(left: Shape, right: Shape) -> Shape:
    """The shape that both stretch to."""
    axes: list[Axis] = []
    pairs = list(zip_longest(reversed(left.axes), reversed(right.axes)))
    for back, (a, b) in enumerate(pairs, start=1):
        if a is None or b is None or (isinstance(a, Batch) and a.name and a == b):
            axes.append(b if a is None else a)
        elif isinstance(a, Batch) or isinstance(b, Batch):
            rests = [Shape(shape.axes[: len(shape.axes) - back + 1]) for shape in (left, right)]
            if problem := _shifted_batch(*rests) or _shifted_batch(*rests[::-1]):
                raise ShapeError(f"cannot broadcast {left} with {right}: {problem}")
            return _broadcast_hidden(*rests).append(*reversed(axes))
        elif a.value == 1 or b.value == 1:
            axes.append(b if a.value == 1 else a)
        elif a.differs_from(b):
            raise ShapeError(
                f"cannot broadcast {left} with {right}: on axis -{back}, {a} is not {b}"
            )
        else:
            axes.append(a if a.is_known or a == b else b if b.is_known else UNKNOWN)
    return Shape(reversed(axes))


def _shifted_batch(long: Shape, short: Shape) -> str | None:
    """Says so if `short` ends in a batch that `long` has further forward, as in `*b d` and `*b`."""
    batch = short.axes[-1] if short.axes else None
    if not isinstance(batch, Batch) or batch.name is None or batch not in long.axes:
        return None
    met = [size for size in long.trailing if size.differs_from(1)]
    return f"{met[-1]} meets an axis of {batch}" if met else None


def _broadcast_hidden(left: Shape, right: Shape) -> Shape:
    """Where a batch meets something else, only the last sizes that are not 1 stay known."""
    for ones, other in [(left, right), (right, left)]:
        is_covered = not (other.has_unknown_rank and 0 < len(other.sizes) < len(ones.axes))
        if is_covered and all(isinstance(axis, Size) and axis.value == 1 for axis in ones):
            return other
    visible = max(left.trailing, right.trailing, key=len)
    return ANY_SHAPE.append(*(UNKNOWN if size.value == 1 else size for size in visible))


def stretch(shape: Shape, target: Shape) -> None:
    """Raises unless `shape` may broadcast to `target` and leave it as it is."""
    if target.rank is not None and len(shape.sizes) > target.rank:
        raise ShapeError(f"cannot broadcast {shape} to {target}, which has fewer axes")
    if problem := _shifted_batch(target, shape):
        raise ShapeError(f"cannot broadcast {shape} to {target}: {problem}")
    for back in range(1, len(shape.trailing) + 1):
        size, wanted = shape[-back], target[-back]
        if size.value != 1 and size.differs_from(wanted):
            raise ShapeError(
                f"cannot broadcast {shape} to {target}: on axis -{back}, {size} is not {wanted}"
            )


def agree(left: Shape, right: Shape) -> Shape:
    """All that is known of two shapes that have to be equal, and do not differ."""
    if len(left.axes) != len(right.axes) or left.batch_at != right.batch_at:
        return max(left, right, key=lambda shape: (not shape.has_unknown_rank, len(shape.axes)))
    return Shape(a if Shape([a]).is_known else b for a, b in zip(left, right, strict=True))


def _differ(a: Axis, b: Axis) -> bool:
    return a.differs_from(b) if isinstance(a, Size) and isinstance(b, Size) else a != b


def _common(a: Axis, b: Axis) -> Axis:
    if isinstance(a, Size) and isinstance(b, Size):
        return a.common(b)
    return a if a == b else Batch()
