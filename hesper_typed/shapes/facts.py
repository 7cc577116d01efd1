"""Path conditions: the equalities and bounds that asserts and branches establish on sizes."""

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Final, Literal, TypeAlias

from hesper_typed.shapes.shape import ANY_SHAPE, Batch, Shape
from hesper_typed.shapes.size import UNKNOWN, Operation, Size

Relation: TypeAlias = Literal["==", "!=", "<", "<=", ">", ">="]

_ON_INTEGERS: Final = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_OPPOSITES: Final[dict[Relation, Relation]] = {
    "==": "!=",
    "!=": "==",
    "<": ">=",
    "<=": ">",
    ">": "<=",
    ">=": "<",
}


@dataclass(frozen=True)
class Comparison:
    """`d % heads == 0`."""

    left: Size
    relation: Relation
    right: Size

    @property
    def truth(self) -> bool | None:
        """Whether it holds, if that can be told without assuming anything."""
        gap = (self.left - self.right).value
        return None if gap is None else bool(_ON_INTEGERS[self.relation](gap, 0))

    def negated(self) -> "Comparison":
        return Comparison(self.left, _OPPOSITES[self.relation], self.right)

    def __repr__(self) -> str:
        return f"{self.left} {self.relation} {self.right}"


@dataclass(frozen=True, repr=False)
class Assumption(Comparison):
    """An equality that the code needs, and does not check. It is solved for `left`, a name."""


@dataclass(frozen=True)
class Expansion:
    """The fact that the batch with the key `name` consists of these axes."""

    name: str
    shape: Shape


@dataclass(frozen=True)
class Havoc:
    """Forgets a size's names, of which the code has established something too complex to track."""

    size: Size


Fact: TypeAlias = Comparison | Expansion | Havoc


@dataclass(frozen=True)
class Facts:
    """Equalities, each solved for one name, and expressions known not to be negative."""

    sizes: Mapping[str, Size] = field(default_factory=dict)
    batches: Mapping[str, Shape] = field(default_factory=dict)
    non_negative: tuple[Size, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.sizes or self.batches)

    def of_size(self, size: Size) -> Size:
        """The size with every solved name replaced."""
        if self.sizes.keys().isdisjoint(size.names):
            return size
        solved = size.substitute({n: self.sizes.get(n) or Size.named(n) for n in size.names})
        return solved.with_provenance(size.provenance) if size.provenance else solved

    def of_batch(self, batch: Batch) -> Shape:
        return self.batches.get(batch.key or "") or Shape([batch])

    def of_shape(self, shape: Shape) -> Shape:
        """The same object, if nothing in it is solved."""
        solved = self.sizes.keys()
        if all(
            solved.isdisjoint(axis.names)
            if isinstance(axis, Size)
            else axis.key not in self.batches
            for axis in shape.axes
        ):
            return shape
        parts = ([self.of_size(a)] if isinstance(a, Size) else self.of_batch(a) for a in shape)
        return Shape(axis for part in parts for axis in part)

    def assuming(self, facts: Iterable[Fact]) -> "Facts":
        result = self
        for fact in facts:
            if isinstance(fact, Assumption):
                result = result._assumed(result.of_size(fact.left), result.of_size(fact.right))
            elif isinstance(fact, Comparison):
                result = result._compared(fact)
            elif isinstance(fact, Expansion):
                result = result._spelled(fact.name, fact.shape)
            else:
                result = result._forgetting(result.of_size(fact.size).names)
        return result

    def common(self, other: "Facts") -> "Facts":
        """The join of two path conditions. A name that they solve differently becomes `_`."""
        if self is other:
            return self
        sizes = {n: s.common(other.sizes[n]) for n, s in self.sizes.items() if n in other.sizes}
        batches = {
            n: s.common(other.batches[n]) for n, s in self.batches.items() if n in other.batches
        }
        return Facts(sizes, batches, tuple(s for s in self.non_negative if s in other.non_negative))

    def without_havocs(self) -> "Facts":
        sizes = {name: size for name, size in self.sizes.items() if size.is_known}
        return Facts(sizes, {name: shape for name, shape in self.batches.items() if shape.is_known})

    def _compared(self, comparison: Comparison) -> "Facts":
        left, right = self.of_size(comparison.left), self.of_size(comparison.right)
        if not (left.is_known and right.is_known):
            return self
        gap = left - right
        match comparison.relation:
            case _ if (dividend := _dividend(gap)) is not None:
                # Names are taken to divide evenly, which a branch for a remainder contradicts.
                is_even = comparison.relation in ("==", "<=") and right.value == 0
                is_even |= comparison.relation == "!=" and right.value not in (0, None)
                return self if is_even else self._forgetting(dividend.names)
            case "==":
                return self._equated(left, right)
            case "!=":
                return self
            case ">" | ">=":
                return self._bounded(gap - int(comparison.relation == ">"))
            case _:
                return self._bounded(-gap - int(comparison.relation == "<"))

    def _assumed(self, left: Size, right: Size) -> "Facts":
        is_solved = left.name and right.is_known and left.name not in right.names
        return self._solved(left.names[0], right) if is_solved else self._equated(left, right)

    def _equated(self, left: Size, right: Size) -> "Facts":
        gap = left - right
        if left.matches(right) or not (gap.names and gap.is_known):
            return self
        for name in filter(None, (left.name, right.name, *gap.names)):
            for solution in (Size.named(name) - gap, Size.named(name) + gap):
                if name not in solution.names:
                    return self._solved(name, solution)
        return self._forgetting(gap.names[:1])

    def _bounded(self, size: Size) -> "Facts":
        """A size that is neither negative nor positive is zero, and an axis of at most 1 is 1."""
        if -size in self.non_negative or (1 - size).name or (-size).name:
            return self._equated(size, Size.of(0))
        if negative := (-1 - size).name:  # Names are otherwise taken to be positive.
            return self._forgetting([negative])
        return replace(self, non_negative=(*self.non_negative, size))

    def _forgetting(self, names: Iterable[str]) -> "Facts":
        result = self
        for name in names:
            result = result._solved(name, UNKNOWN)
        return result

    def _solved(self, name: str, size: Size) -> "Facts":
        step = Facts({name: size})
        sizes = {other: step.of_size(value) for other, value in self.sizes.items()}
        batches = {other: step.of_shape(shape) for other, shape in self.batches.items()}
        return Facts({**sizes, name: size}, batches, self.non_negative)

    def _spelled(self, name: str, shape: Shape) -> "Facts":
        shape = self.of_shape(shape)
        if name in self.batches or any(isinstance(a, Batch) and a.key == name for a in shape):
            return self
        known, step = self._solved(str(Batch(name)), shape.count), Facts(batches={name: shape})
        batches = {other: step.of_shape(old) for other, old in known.batches.items()}
        return replace(known, batches={**batches, name: shape})


def equal_shapes(left: Shape, right: Shape) -> tuple[Fact, ...]:
    """What follows from two shapes being equal."""
    front, back = list(left.axes), list(right.axes)
    facts: list[Fact] = []
    for end in (0, -1):
        while front and back and isinstance(a := front[end], Size):
            if not isinstance(b := back[end], Size):
                break
            facts.append(Comparison(a, "==", b))
            del front[end], back[end]
    for rest, other in [(front, back), (back, front)]:
        if len(rest) == 1 and isinstance(batch := rest[0], Batch) and batch.key:
            return (*facts, Expansion(batch.key, Shape(other)))
    hidden = (axis.key for axis in (*front, *back) if isinstance(axis, Batch))
    return (*facts, *(Expansion(name, ANY_SHAPE) for name in hidden if name))


def weakened(facts: Iterable[Fact]) -> tuple[Fact, ...]:
    """For facts that may or may not hold: havocs the names that they would solve."""
    solved = Facts().assuming(fact for fact in facts if not isinstance(fact, Assumption))
    batches = (Expansion(name, ANY_SHAPE) for name in solved.batches)
    return (*batches, *(Havoc(Size.named(name)) for name in solved.sizes))


def _dividend(size: Size) -> Size | None:
    """The `n` of an expression that holds `n % k`."""
    atoms = size.exact.atoms if size.exact else []
    return next((a.left for a in atoms if isinstance(a, Operation) and a.operator == "%"), None)
