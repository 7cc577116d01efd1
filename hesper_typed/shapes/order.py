"""Tells a reshape that merges and splits neighbouring axes from one that scrambles them.

Each boundary between axes has an offset: the product of the sizes before it. Merging removes
boundaries and splitting adds them, so of an old and a new offset one always divides the other.
"""

from collections.abc import Iterator
from functools import reduce
from itertools import accumulate, product
from operator import mul
from typing import Final

from hesper_typed.shapes.polynomial import Coefficient, Monomial, Polynomial
from hesper_typed.shapes.shape import Batch, Shape
from hesper_typed.shapes.size import Atom, Form, Operation, Size, owner_of

# Bounds the search over divisors, whose cost is exponential in this number.
_MOST_DIVIDED_NAMES: Final = 6


def unrounded(size: Size) -> Form | None:
    """`size` with exact divisions, as a reshape needs them: `(t-1)//p` is then (t-1)/p."""
    if size.exact is None:
        return None
    total: Form = Polynomial()
    for monomial, scale in size.exact:
        term: Form = Polynomial.number(scale)
        for atom, power in monomial.powers.items():
            term = reduce(mul, [_unrounded_atom(atom)] * power, term)
        total += term
    return total


def _unrounded_atom(atom: Atom) -> Form:
    if isinstance(atom, Operation) and atom.operator == "//":
        left, right = unrounded(atom.left), unrounded(atom.right)
        if left and right and (quotient := left.divided_by(right)):
            return quotient
    return Polynomial.atom(atom)


def scrambled_axes(old: Shape, new: Shape) -> tuple[Size, Size] | None:
    """An old and a new axis that end out of step, if the names prove that there are any."""
    if any(map(owner_of, (*old.count.names, *new.count.names))):
        return None  # Any other name may be meant by one such as cfg.t.
    if old.count.value is not None or not (old.count.is_known and new.count.is_known):
        return None
    is_even = old.count.matches(new.count)
    before, after = _offsets(old, is_even), _offsets(new, is_even)
    divisions = [division for size, _ in (*before, *after) for division in _divisions(size)]
    for (a, left), (b, right) in product(before[:-1], after[:-1]):
        ratios = [r for r in (left.divided_by(right), right.divided_by(left)) if r is not None]
        atoms = [atom for ratio in ratios for atom in ratio.atoms]
        if not ratios or not all(isinstance(atom, str) for atom in atoms):
            continue
        # A ratio of mere numbers counts only if it cuts across a named axis: `b 6` as `-1 4`.
        if (atoms or a.names) and not any(_is_whole(ratio, divisions) for ratio in ratios):
            return a, b
    return None


def _offsets(shape: Shape, is_even: bool) -> list[tuple[Size, Form]]:
    """Each axis, with the offset of the boundary after it."""
    sizes = [axis.count if isinstance(axis, Batch) else axis for axis in shape]
    forms = ((size.normal if is_even else unrounded(size)) or Polynomial() for size in sizes)
    return list(zip(sizes, accumulate(forms, mul), strict=True))


def _divisions(size: Size) -> Iterator[tuple[str, Form]]:
    """Each name that `size` divides, and so takes to be a multiple, with its divisor."""
    for atom in size.exact.atoms if size.exact else ():
        if isinstance(atom, Operation):
            yield from (*_divisions(atom.left), *_divisions(atom.right))
            for term, scale in _unrounded_atom(atom):
                below = Monomial({name: -p for name, p in term.powers.items() if p < 0})
                divisor = Polynomial([(below, scale.denominator)])
                names = [str(name) for name, power in term.powers.items() if power > 0]
                yield from ((name, divisor) for name in names)


def _is_whole(ratio: Form, divisions: list[tuple[str, Form]]) -> bool:
    """Whether `ratio` is an integer, given that each name is a multiple of its divisors."""
    divisors: dict[str, list[Form]] = {}
    for name, divisor in dict.fromkeys(divisions):
        divisors.setdefault(name, []).append(divisor)

    def term_is_whole(term: Monomial[Atom], scale: Coefficient) -> bool:
        spare = [name for name, power in term.powers.items() for _ in range(power)]
        choices = [divisors[name] for name in spare if name in divisors][:_MOST_DIVIDED_NAMES]
        start = Polynomial([(term, scale)])
        return any(reduce(mul, chosen, start).is_integral for chosen in product(*choices))

    named = [(term, scale) for term, scale in ratio if any(p > 0 for p in term.powers.values())]
    # The constant of `(t-1)/p` is divided along with the `t`.
    return ratio.is_integral or (
        bool(named) and all(term_is_whole(term, scale) for term, scale in named)
    )
