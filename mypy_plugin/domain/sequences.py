"""Indexing, slicing and unpacking of tuples and lists, some of whose items are not known."""

from collections.abc import Iterable, Sequence
from typing import Final

from hesper_typed.shapes.shape import Batch, Shape
from hesper_typed.shapes.size import UNKNOWN, Size
from hesper_typed.shapes.values import Slice

from .join import item_of, length_of
from .values import Part, Run, Series, Value, new_identity

# A longer series keeps only what its items share.
MAX_ITEMS: Final = 32


def tuple_of(parts: Iterable[Part]) -> Series:
    spelled = tuple(new for part in parts for new in _spelled_out(part))
    if len(spelled) > MAX_ITEMS:
        return Series((Run(item_of(spelled), length_of(spelled)),))
    return Series(spelled)


def list_of(parts: Iterable[Part]) -> Series:
    return Series(tuple_of(parts).parts, new_identity())


def exact_items(parts: Sequence[Part]) -> list[Value] | None:
    """The items, if they are known one by one."""
    items = _leading(parts)
    return items if len(items) == len(parts) else None


def as_shape(series: Series) -> Shape | None:
    """The series as a shape, if it holds integers only."""
    axes = [Batch() if isinstance(part, Run) else part for part in series.parts]
    sizes = [axis for axis in axes if isinstance(axis, Size | Batch)]
    return Shape(sizes) if len(sizes) == len(axes) else None


def item_at(parts: Sequence[Part], index: Size) -> Value:
    if index.value is not None:
        visible = _leading(parts if index.value >= 0 else parts[::-1])
        distance = index.value if index.value >= 0 else -index.value - 1
        if distance < len(visible):
            return visible[distance]
    return item_of(parts)


def position_of(parts: Sequence[Part], index: Size) -> int | None:
    """How many parts lie before an index, if that can be told."""
    if index.value is None:
        return None
    if exact_items(parts) is not None:
        return slice(index.value, None).indices(len(parts))[0]
    if index.value >= 0:
        return index.value if index.value <= len(_leading(parts)) else None
    return len(parts) + index.value if -index.value <= len(_leading(parts[::-1])) else None


def sliced(parts: tuple[Part, ...], cut: Slice) -> tuple[Part, ...]:
    bounds = (cut.start, cut.stop, cut.step)
    numbers = [None if bound is None else bound.value for bound in bounds]
    if numbers.count(None) == bounds.count(None) and numbers[2] != 0:
        if exact_items(parts) is not None:
            return parts[slice(*numbers)]
        if numbers == [None, None, -1]:
            return backwards(parts)
        start = position_of(parts, cut.start) if cut.start else 0
        stop = position_of(parts, cut.stop) if cut.stop else len(parts)
        if start is not None and stop is not None and numbers[2] in (None, 1):
            return parts[start:stop]
    return (Run(item_of(parts)),) if parts else ()


def backwards(parts: Sequence[Part]) -> tuple[Part, ...]:
    return tuple(Batch() if isinstance(part, Batch) else part for part in reversed(parts))


def repeated(parts: tuple[Part, ...], count: Size) -> tuple[Part, ...]:
    if count.value is not None and count.value * len(parts) <= MAX_ITEMS:
        return parts * count.value
    return (Run(item_of(parts), length_of(parts) * count),) if parts else ()


def unpacked(parts: tuple[Part, ...], count: int, star: int | None) -> list[Value]:
    """The values of `count` targets, of which the one at `star` takes the rest."""
    if star is not None:
        after = count - star - 1
        rest = sliced(parts, Slice(Size.of(star), Size.of(-after) if after else None))
        before = [item_at(parts, Size.of(index)) for index in range(star)]
        return [*before, list_of(rest), *(item_at(parts, Size.of(i)) for i in range(-after, 0))]
    first = _leading(parts)[:count]
    last = _leading(parts[len(first) :][::-1])[: count - len(first)][::-1]
    between = item_of(parts[len(first) : len(parts) - len(last)])
    return [*first, *[between] * (count - len(first) - len(last)), *last]


def zipped(rows: Sequence[tuple[Part, ...]]) -> tuple[Part, ...]:
    columns = [exact_items(row) for row in rows]
    if exact := [column for column in columns if column is not None]:
        count = min(map(len, exact))
        if len(exact) == len(rows):
            return tuple(Series(tuple(column[i] for column in exact)) for i in range(count))
    lengths = [length_of(row) for row in rows]
    length = lengths[0] if lengths and all(map(lengths[0].matches, lengths)) else UNKNOWN
    return (Run(Series(tuple(item_of(row) for row in rows)), length),)


def _leading(parts: Sequence[Part]) -> list[Value]:
    items: list[Value] = []
    for part in parts:
        if isinstance(part, Run | Batch):
            break
        items.append(part)
    return items


def _spelled_out(part: Part) -> Sequence[Part]:
    """A short run of sizes becomes its items, so that `(1,) * 3` is a shape of rank 3."""
    if isinstance(part, Run) and part.length.value is not None:
        is_short = isinstance(part.item, Size) and part.length.value <= MAX_ITEMS
        if is_short or part.length.value <= 0:
            return [part.item] * part.length.value
    return [part]
