"""Tells a reshape that merges and splits neighbouring axes from one that scrambles them.

Each boundary between axes has an offset: the product of the sizes before it. Merging removes
boundaries and splitting adds them, so of an old and a new offset one always divides the other.
"""

from collections.abc import Iterator
from fractions import Fraction
from functools import reduce
from itertools import accumulate, product
from operator import mul
from typing import Final

from hesper_typed.shapes.polynomial import Monomial, Polynomial
from hesper_typed.shapes.shape import Batch, Shape
from hesper_typed.shapes.size import Atom, Form, Operation, Size

# Bounds the search over divisors, whose cost is exponential in this number.
_MOST_DIVIDED_NAMES: Final = 6


def scrambled_axes(old: Shape, new: Shape) -> tuple[Size, Size] | None:
    """An old and a new axis that end out of step, if the names prove that there are any."""
    before, after = _extents(old), _extents(new)
    if not all(size.is_known and _is_resolved(size) for size in (*before, *after)):
        return None
    divisions = [division for size in (*before, *after) for division in _divisions(size)]
    for (a, left), (b, right) in product(_boundaries(before), _boundaries(after)):
        ratios = [r for r in (left.divided_by(right), right.divided_by(left)) if r is not None]
        is_named = any(ratio.atoms for ratio in ratios)
        if is_named and not any(_is_whole(ratio, divisions) for ratio in ratios):
            return a, b
    return None


def _extents(shape: Shape) -> list[Size]:
    return [axis.count if isinstance(axis, Batch) else axis for axis in shape]


def _is_resolved(size: Size) -> bool:
    return bool(size.normal) and all(isinstance(atom, str) for atom in _normal(size).atoms)


def _normal(size: Size) -> Form:
    assert size.normal is not None
    return size.normal


def _boundaries(sizes: list[Size]) -> list[tuple[Size, Form]]:
    return list(zip(sizes, accumulate(map(_normal, sizes), mul), strict=True))[:-1]


def _divisions(size: Size) -> Iterator[tuple[str, Form]]:
    """Each name that `size` divides, and so takes to be a multiple, with its divisor."""
    for atom in size.exact.atoms if size.exact else ():
        if isinstance(atom, Operation):
            yield from (*_divisions(atom.left), *_divisions(atom.right))
            for term, scale in _normal(Size(Polynomial.atom(atom))):
                below = Monomial({name: -p for name, p in term.powers.items() if p < 0})
                divisor = Polynomial([(below, Fraction(scale.denominator))])
                yield from ((str(name), divisor) for name, p in term.powers.items() if p > 0)


def _is_whole(ratio: Form, divisions: list[tuple[str, Form]]) -> bool:
    """Whether `ratio` is an integer, given that each name is a multiple of its divisors."""
    divisors: dict[str, list[Form]] = {}
    for name, divisor in dict.fromkeys(divisions):
        divisors.setdefault(name, []).append(divisor)

    def term_is_whole(term: Monomial[Atom], scale: Fraction) -> bool:
        spare = [name for name, power in term.powers.items() for _ in range(power)]
        choices = [divisors[name] for name in spare if name in divisors][:_MOST_DIVIDED_NAMES]
        start = Polynomial([(term, scale)])
        return any(reduce(mul, chosen, start).is_integral for chosen in product(*choices))

    return all(term_is_whole(term, scale) for term, scale in ratio)
