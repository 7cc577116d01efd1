"""Matches tensors against annotations, whatever the order of the parameters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from hesper_typed.shapes.dtypes import DTypes, describe
from hesper_typed.shapes.errors import DTypeError, ShapeError
from hesper_typed.shapes.pattern import Pattern
from hesper_typed.shapes.shape import Batch, Shape, broadcast
from hesper_typed.shapes.size import Size
from hesper_typed.shapes.values import TensorType


@dataclass(frozen=True)
class Annotation:
    """`Float[Tensor, "b d"]`."""

    pattern: Pattern
    dtypes: DTypes


@dataclass(frozen=True)
class Claim:
    """That a tensor fits an annotation. `subject` starts the message: `argument "x" of Linear`."""

    subject: str
    annotation: Annotation
    tensor: TensorType

    def broken(self, detail: str) -> ShapeError:
        wanted, given = self.annotation.pattern, self.tensor.shape
        return ShapeError(f"{self.subject}: expected {wanted}, got {given}: {detail}")


@dataclass
class Bindings:
    """What the names in a signature stand for.

    The caller enters the `int` parameters, the module's sizes and the names in braces first.
    `origins` says where a name that is not in the signature comes from: `Config.seq_len`.
    """

    sizes: dict[str, Size] = field(default_factory=dict)
    batches: dict[str, Shape] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    binders: dict[str, str] = field(default_factory=dict)
    """The subject of the claim that bound each name."""

    def copy(self) -> "Bindings":
        return Bindings(dict(self.sizes), dict(self.batches), self.origins)

    def check(self, claims: Sequence[Claim]) -> None:
        """Binds the free names, then raises for the first claim that is known to be false."""
        aligned = [(claim, list(_align(claim))) for claim in claims]
        for claim, pairs in aligned:
            for position, given in pairs:
                self._bind(claim, position, given)
        for claim, pairs in aligned:
            _check_dtype(claim)
            for position, given in pairs:
                self._verify(claim, position, given)
            self._verify_batch_position(claim)

    def resolve(self, annotation: Annotation) -> TensorType:
        """The tensor that an annotation describes. A name that nothing bound is `_`."""
        shape = annotation.pattern.shape.substitute(self.sizes, self.batches)
        return TensorType(shape, annotation.dtypes)

    def _bind(self, claim: Claim, position: int, given: Size | Shape) -> None:
        pattern = claim.annotation.pattern
        name = pattern.shape.axes[position].name
        may_stretch = position in pattern.broadcasts
        if name is None or name.startswith("{"):
            return
        if isinstance(given, Size):
            is_free = name not in self.sizes or (given.is_known and not self.sizes[name].is_known)
            if is_free and not (may_stretch and (given.value == 1 or not given.is_known)):
                self.sizes[name], self.binders[name] = given, claim.subject
        elif name not in self.batches or (given.is_known and not self.batches[name].is_known):
            self.batches[name] = given
        elif may_stretch:
            self.batches[name] = _stretched(self.batches[name], given) or self.batches[name]

    def _verify(self, claim: Claim, position: int, given: Size | Shape) -> None:
        pattern = claim.annotation.pattern
        written = pattern.shape.axes[position]
        may_stretch = position in pattern.broadcasts
        if isinstance(written, Batch) and isinstance(given, Shape) and written.name:
            bound = self.batches[written.name]
            if _stretched(bound, given) is None if may_stretch else bound.differs_from(given):
                raise claim.broken(f"{written} is {bound}, not {given}")
        elif isinstance(written, Size) and isinstance(given, Size):
            wanted = written.substitute(self.sizes)
            if wanted.differs_from(given) and not (may_stretch and given.value == 1):
                raise claim.broken(self._explain(claim, written, wanted, given))

    def _verify_batch_position(self, claim: Claim) -> None:
        """A batch hides the axes beside it, but `4 *batch` is still not `*batch 4`."""
        given = claim.tensor.shape
        if given.batch_at is not None and not claim.annotation.pattern.broadcasts:
            wanted = self.resolve(claim.annotation).shape
            is_known = wanted.batch_at is not None and wanted.is_known and given.is_known
            if (
                is_known
                and wanted.batch_at != given.batch_at
                and given.axes[given.batch_at] in wanted
            ):
                raise claim.broken(f"{given.axes[given.batch_at]} is in another place")

    def _explain(self, claim: Claim, written: Size, wanted: Size, given: Size) -> str:
        name = written.name or ""
        origin = self.origins.get(name)
        if written == wanted:
            return f"{given} is not {wanted}" + (f" ({origin})" if origin else _hint(wanted, given))
        if origin is not None and wanted.value is None:
            return f"{origin} is {wanted}, not {given}"
        if origin is not None:
            return f"{written} is {origin}, {wanted}, not {given}"
        if (
            name in self.binders and name in given.names and self.binders[name] != claim.subject
        ):  # The caller's name is another size.
            return f"{self.binders[name]} made {written} {wanted}, not {given}"
        return f"{written} is {wanted}, not {given}"


def known_of(promised: Shape, found: Shape) -> Shape:
    """All that is known of a shape from two accounts of it. Where they differ, the first holds."""
    if found.has_unknown_rank and not found.sizes:
        return promised
    if promised.has_unknown_rank:
        return promised if promised.differs_from(found) else found
    if len(promised.axes) != len(found.axes) or promised.batch_at != found.batch_at:
        return promised
    pairs = zip(promised, found, strict=True)
    return Shape(b if isinstance(a, Size) and not a.is_known else a for a, b in pairs)


def _hint(wanted: Size, given: Size) -> str:
    """A lone name opposite arithmetic in others is probably meant to be that arithmetic."""
    for name, other in [(wanted, given), (given, wanted)]:
        if name.name and len(other.names) > 1 and name.name not in other.names:
            return f"; write `{other}` for `{name}`, or assert that they are equal"
    return ""


def _align(claim: Claim) -> Iterator[tuple[int, Size | Shape]]:
    """Each position of the pattern, with the part of the tensor's shape that falls on it."""
    wanted, given = claim.annotation.pattern.shape, claim.tensor.shape
    needed = len(wanted.sizes)
    has_too_few = given.rank is not None and given.rank < needed
    if has_too_few or (wanted.rank is not None and len(given.sizes) > needed):
        raise claim.broken("the ranks differ")
    if wanted.batch_at is None:
        for position in range(needed):
            is_in_front = given.batch_at is None or position < given.batch_at
            yield position, given[position if is_in_front else position - needed]
        return
    first, rest = given.split_first(wanted.batch_at)
    batch = rest.split_last(needed - wanted.batch_at)[0]
    last = [given[axis] for axis in range(wanted.batch_at - needed, 0)]
    parts: list[Size | Shape] = [*first, batch, *last]
    yield from enumerate(parts)


def _stretched(left: Shape, right: Shape) -> Shape | None:
    try:
        return broadcast(left, right)
    except ShapeError:
        return None


def _check_dtype(claim: Claim) -> None:
    wanted, given = claim.annotation.dtypes, claim.tensor.dtypes
    if not wanted & given:
        raise DTypeError(f"{claim.subject}: expected {describe(wanted)}, got {describe(given)}")
