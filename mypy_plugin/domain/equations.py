"""Solves an equality of two sizes for one of its symbols."""

from collections.abc import Iterator
from fractions import Fraction

from hesper_typed.shapes.facts import Assumption
from hesper_typed.shapes.polynomial import Monomial, Polynomial
from hesper_typed.shapes.size import UNKNOWN, Atom, Form, Operation, Size

from .unknowns import Unknowns


def solution_of(unknowns: Unknowns, left: Size, right: Size) -> Assumption | None:
    """Solves for the symbol of the lowest `Kind`, preferring a sum to a difference."""
    return min(
        _solutions(left, right),
        key=lambda s: (unknowns.kind(s.left.names[0]), _is_difference(s.right)),
        default=None,
    )


def reduced_gap(left: Size, right: Size) -> Form:
    """The difference of the normal forms, without the factor that all its terms share."""
    ours, theirs = left.normal or Polynomial(), right.normal or Polynomial()
    gap = ours - theirs
    # A lone term need not be a factor of the sizes, and then may be 0, as `past` in `past+t`.
    terms = [term for term, _ in (gap if len(gap) > 1 else (*ours, *theirs))]
    shared: Monomial[Atom] = Monomial(
        {atom: min(term.powers.get(atom, 0) for term in terms) for atom in gap.atoms}
    )
    return gap * Polynomial([(shared.inverse(), 1)])


def is_rounded(size: Size) -> bool:
    return any(isinstance(atom, Operation) for atom in (size.exact.atoms if size.exact else ()))


def _solutions(left: Size, right: Size) -> Iterator[Assumption]:
    """The equality solved for each name in turn, where the other side is then an integer."""
    gaps = [(left - right).exact or Polynomial()]
    has_rounding = is_rounded(left) or is_rounded(right)
    if not has_rounding or (left.names and right.names):
        gaps.append(reduced_gap(left, right))
    for gap in gaps:
        for term, factor in gap:
            name = next(iter(term.powers), None)
            if not (isinstance(name, str) and len(term.powers) == term.degree == 1):
                continue
            rest = (gap - Polynomial([(term, factor)])) * Polynomial.number(Fraction(-1) / factor)
            value = Size(rest) if rest.is_integral else UNKNOWN
            if value.is_known and name not in value.names and (value.value or 0) >= 0:
                yield Assumption(Size.named(name), "==", value)


def _is_difference(size: Size) -> bool:
    return any(factor < 0 for _, factor in size.exact or ())
