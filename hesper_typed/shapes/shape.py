"""Symbolic shapes and broadcasting. They handle `_` and `*batch`, so that no rule has to."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from typing import Final, TypeAlias

from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.size import UNKNOWN, Size, product
from hesper_typed.shapes.solver import SOLVER, Solver


@dataclass(frozen=True)
class Batch:
    """Any number of axes: `*name`, or `...` where nothing is known of them."""

    name: str | None = None
    source: str | None = None
    """For a `...` that the plugin infers: it is the shape of this tensor, without `cut` axes."""
    cut: int = 0

    @property
    def key(self) -> str | None:
        """Its name in `Facts.batches`. Two batches without one are not known to be the same."""
        return self.name or (self.source and f"{self.source}[:{-self.cut or ''}]")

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

    __slots__ = ("axes", "batch_at", "rank", "sizes")
    axes: tuple[Axis, ...]
    batch_at: int | None
    rank: int | None
    sizes: tuple[Size, ...]
    """The axes outside the batch."""

    def __init__(self, axes: Iterable[Axis | int] = ()) -> None:
        given = tuple(axes)
        sizes = tuple([axis for axis in given if type(axis) is Size])
        if len(sizes) == len(given):
            self.axes = self.sizes = sizes
            self.batch_at, self.rank = None, len(sizes)
            return
        items = [axis if isinstance(axis, Batch) else Size.of(axis) for axis in given]
        batches = [at for at, axis in enumerate(items) if isinstance(axis, Batch)]
        if len(batches) > 1:
            items[batches[0] : batches[-1] + 1] = [Batch()]
        self.axes = tuple(items)
        self.sizes = tuple([axis for axis in items if isinstance(axis, Size)])
        self.batch_at, self.rank = (batches[0], None) if batches else (None, len(items))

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
        return self.batch_at is not None and self.axes[self.batch_at].name is None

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
        if type(axis) is int and self.rank is not None and -self.rank <= axis < self.rank:
            return self.sizes[axis]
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

    def unfolded(self, trailing: int, *, is_whole: bool = False) -> "Shape":
        """For a shape that must have so many last axes, and no others if `is_whole`."""
        solver: Solver[Size, Shape] | None = None if self.batch_at is None else SOLVER.get()
        return self if solver is None else solver.unfold(self, trailing, is_whole)

    def conflicts_with(self, other: "Shape") -> bool:
        """For two shapes that have to be equal: see `Size.conflicts_with`."""
        ours = self if other.rank is None else self.unfolded(other.rank, is_whole=True)
        theirs = other if ours.rank is None else other.unfolded(ours.rank, is_whole=True)
        return ours._is_unlike(theirs, Size.conflicts_with)

    def differs_from(self, other: "Shape") -> bool:
        """Whether the two differ if each name is a size of its own."""
        return self._is_unlike(other, Size.differs_from)

    def _is_unlike(self, other: "Shape", differ: Callable[[Size, Size], bool]) -> bool:
        if not (self.has_unknown_rank or other.has_unknown_rank):
            return len(self.axes) != len(other.axes) or any(
                differ(a, b) if isinstance(a, Size) and isinstance(b, Size) else a != b
                for a, b in zip(self.axes, other.axes, strict=True)
            )
        if any(
            a.rank is not None and a.rank < len(b.sizes) for a, b in [(self, other), (other, self)]
        ):
            return True
        reach = min(len(self.sizes), len(other.sizes))
        return any(differ(self[axis], other[axis]) for axis in range(-reach, reach))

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
        if a is None or b is None or (isinstance(a, Batch) and a.key and a == b):
            axes.append(b if a is None else a)
        elif isinstance(a, Batch) or isinstance(b, Batch):
            rests = [Shape(shape.axes[: len(shape.axes) - back + 1]) for shape in (left, right)]
            if problem := _shifted_batch(*rests) or _shifted_batch(*rests[::-1]):
                raise ShapeError(f"cannot broadcast {left} with {right}: {problem}")
            return _broadcast_hidden(*rests).append(*reversed(axes))
        elif a.value == 1 or b.value == 1:
            axes.append(b if a.value == 1 else a)
        elif (size := _broadcast_sizes(a, b)) is not None:
            axes.append(size)
        else:
            raise ShapeError(
                f"cannot broadcast {left} with {right}: on axis -{back}, {a} is not {b}"
            )
    return Shape(reversed(axes))


def _broadcast_sizes(a: Size, b: Size) -> Size | None:
    """None if they conflict. Neither is a literal 1."""
    if a == b:
        return a
    if not (a.is_known and b.is_known):
        return a if a.is_known else b if b.is_known else UNKNOWN
    solver: Solver[Size, Shape] | None = SOLVER.get()
    return solver.broadcast(a, b) if solver else None if a.differs_from(b) else a


def _shifted_batch(long: Shape, short: Shape) -> str | None:
    """The error, if `short` ends in a batch that lies earlier in `long`: `*b d` and `*b`."""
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
        if cannot_stretch(size, wanted):
            raise ShapeError(
                f"cannot broadcast {shape} to {target}: on axis -{back}, {size} is not {wanted}"
            )


def cannot_stretch(size: Size, wanted: Size) -> bool:
    if size.value == 1:
        return False
    return size.conflicts_with(1) if wanted.value == 1 else _broadcast_sizes(size, wanted) is None


def agree(left: Shape, right: Shape) -> Shape:
    """All that is known of two shapes that have to be equal, and do not differ."""
    if len(left.axes) != len(right.axes) or left.batch_at != right.batch_at:
        return max(left, right, key=lambda shape: (not shape.has_unknown_rank, len(shape.axes)))
    return Shape(a if Shape([a]).is_known else b for a, b in zip(left, right, strict=True))


def _common(a: Axis, b: Axis) -> Axis:
    if isinstance(a, Size) and isinstance(b, Size):
        return a.common(b)
    return a if a == b else Batch()
