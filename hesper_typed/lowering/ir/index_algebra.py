"""Symbolic index expressions: which element of an array an invocation reads or writes.

A `Position` is a row-major index, written as an affine sum of mixed-radix digits, `v // d % n`, of
the kernel's loop counters. A reshape leaves it unchanged, and every other view maps it to another
such sum, so a chain of views folds into one expression. The numbers become parameters; only the
form of the sum reaches the WGSL.
"""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Final, NamedTuple, TypeAlias

from hesper_typed.graph.build import Ints
from hesper_typed.graph.node import Node


class Counter(NamedTuple):
    """A loop counter or an invocation's index: a WGSL variable in `range(extent)`."""

    name: str
    extent: int


class Lookup(NamedTuple):
    """An indirect index: the value of `indices` at a position, which is in `range(extent)`."""

    indices: Node
    position: "Position"
    extent: int


class Shifted(NamedTuple):
    """`(position - start) // step`, which is used only where it is in `range(extent)`."""

    position: "Position"
    start: int
    step: int
    extent: int


Variable: TypeAlias = Counter | Lookup | Shifted


class Digit(NamedTuple):
    """`variable // divisor % extent`."""

    variable: Variable
    divisor: int
    extent: int

    @property
    def is_highest(self) -> bool:
        return self.divisor * self.extent >= self.variable.extent


Term: TypeAlias = tuple[Digit, int]


class Position(NamedTuple):
    """`offset` plus each digit times its stride. `total` gives the canonical form."""

    offset: int
    terms: tuple[Term, ...]


def position_of(variable: Variable) -> Position:
    """The variable's own value."""
    if variable.extent == 1 and not isinstance(variable, Lookup):
        return Position(0, ())
    return Position(0, ((Digit(variable, 1, variable.extent), 1),))


def total(offset: int, parts: Iterable[tuple[Position, int]]) -> Position:
    """`offset` plus each position times its stride."""
    terms: list[Term] = []
    for position, stride in parts:
        if stride:
            offset += position.offset * stride
            terms += [(digit, factor * stride) for digit, factor in position.terms]
    terms.sort(key=lambda term: abs(term[1]))
    return Position(offset, _joined(terms))


def _joined(terms: list[Term]) -> tuple[Term, ...]:
    """Merges adjacent digits of one variable, wherever their strides are contiguous."""
    joined: list[Term] = []
    for digit, stride in terms:
        if joined:
            (variable, divisor, extent), lower_stride = joined[-1]
            is_next = digit.divisor == divisor * extent and stride == lower_stride * extent
            if is_next and digit.variable == variable:
                joined[-1] = Digit(variable, divisor, extent * digit.extent), lower_stride
                continue
        joined.append((digit, stride))
    return tuple(joined)


def row_major(shape: Sequence[int]) -> Ints:
    """The strides of a contiguous array."""
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def collapsed(shape: Sequence[int], strides: Sequence[int]) -> tuple[list[int], list[int]]:
    """The same layout with contiguous axes merged and axes of size 1 dropped."""
    sizes: list[int] = []
    steps: list[int] = []
    for size, stride in zip(shape, strides, strict=True):
        if steps and steps[-1] == size * stride and size > 1:
            sizes[-1] *= size
            steps[-1] = stride
        elif size > 1:
            sizes.append(size)
            steps.append(stride)
    return sizes, steps


def strided(
    position: Position, shape: Sequence[int], strides: Sequence[int], offset: int = 0
) -> Position:
    """Where element `position` of an array of `shape` lies, given its strides and offset."""
    # Any other variable may refer to nodes, which the cache would keep alive.
    is_plain = all(type(digit.variable) is Counter for digit, _ in position.terms)
    found = (_cached_strided if is_plain else _strided)(position, tuple(shape), tuple(strides))
    return Position(found.offset + offset, found.terms)


def _strided(position: Position, shape: Ints, strides: Ints) -> Position:
    sizes, steps = collapsed(shape, strides)
    return total(0, zip(coordinates(position, sizes), steps, strict=True))


_cached_strided: Final = functools.lru_cache(maxsize=1024)(_strided)


def coordinates(position: Position, shape: Sequence[int]) -> list[Position]:
    """Delinearises `position`: its coordinate on each axis of an array of `shape`."""
    if len(shape) <= 1:
        return [position] * len(shape)
    separated = _separated(position, shape)
    if separated is None:
        # Digits carry from one axis into the next, so the sum must be taken before dividing it.
        whole = Shifted(position, 0, 1, math.prod(shape))
        separated = _separated(position_of(whole), shape)
        assert separated is not None
    return separated


def _separated(position: Position, shape: Sequence[int]) -> list[Position] | None:
    """The terms of `position` sorted by axis, or None if they may carry between axes."""
    units = row_major(shape)
    terms: list[list[Term]] = [[] for _ in shape]
    pending = list(reversed(position.terms))
    while pending:
        digit, stride = pending.pop()
        axis = next(axis for axis, unit in enumerate(units) if unit <= abs(stride))
        factor, remainder = divmod(abs(stride), units[axis])
        if remainder:
            return None
        if factor * (digit.extent - 1) >= shape[axis]:
            low, remainder = divmod(shape[axis], factor)
            if remainder or low < 2 or digit.extent % low:
                return None
            high = Digit(digit.variable, digit.divisor * low, digit.extent // low)
            pending.append((high, stride * low))
            digit = Digit(digit.variable, digit.divisor, low)
        terms[axis].append((digit, stride // units[axis]))
    found = [
        Position(position.offset // unit % size, tuple(axis_terms))
        for size, unit, axis_terms in zip(shape, units, terms, strict=True)
    ]
    for coordinate, size in zip(found, shape, strict=True):
        lowest, highest = bounds(coordinate)
        if lowest < 0 or highest >= size:
            return None
    return found


def bounds(position: Position, spans: Mapping[Counter, range] | None = None) -> tuple[int, int]:
    """Interval analysis: the least and greatest `position`, where `spans` narrows some counters."""
    lowest = highest = position.offset
    for digit, stride in position.terms:
        first, last = _digit_bounds(digit, spans) if spans else (0, digit.extent - 1)
        lowest += min(first * stride, last * stride)
        highest += max(first * stride, last * stride)
    return lowest, highest


def _digit_bounds(digit: Digit, spans: Mapping[Counter, range]) -> tuple[int, int]:
    match digit.variable:
        case Counter() as counter if counter in spans:
            first, last = spans[counter][0], spans[counter][-1]
        case Shifted(position, start, step, extent):
            ends = ((end - start) // step for end in bounds(position, spans))
            first, last = sorted(min(max(end, 0), extent - 1) for end in ends)
        case _:
            return 0, digit.extent - 1
    first, last = first // digit.divisor, last // digit.divisor
    if first // digit.extent != last // digit.extent:
        return 0, digit.extent - 1
    return first % digit.extent, last % digit.extent


class LaneStride(NamedTuple):
    """How a position advances over the four lanes of a vectorised counter, from a multiple of 4."""

    step: int
    is_aligned: bool
    """Whether the lanes cover exactly one `vec4` of the buffer."""


def lane_stride(position: Position, counter: Counter) -> LaneStride | None:
    """The stride between lanes when `counter` is vectorised, or None if it is not constant."""
    step = 0
    is_aligned = position.offset % 4 == 0
    for digit, stride in position.terms:
        varies = _digit_varies(digit, counter)
        if varies is None:
            return None
        if varies:
            step += stride
        elif stride % 4:
            is_aligned = False
    return LaneStride(step, is_aligned and step == 1)


def _digit_varies(digit: Digit, counter: Counter) -> bool | None:
    varies = varies_by_lane(digit.variable, counter)
    if not varies:
        return varies
    if digit.divisor % 4 == 0:
        return False
    return True if digit.divisor == 1 and (digit.extent % 4 == 0 or digit.is_highest) else None


def varies_by_lane(variable: Variable, counter: Counter) -> bool | None:
    """True if the lanes take an aligned run of four values, False if uniform, otherwise None."""
    if isinstance(variable, Counter):
        return variable == counter
    inner = lane_stride(variable.position, counter)
    if inner is None:
        return None
    if inner.step == 0:
        return False
    if isinstance(variable, Shifted) and inner.is_aligned and variable.step == 1:
        return True if variable.start % 4 == variable.extent % 4 == 0 else None
    return None
