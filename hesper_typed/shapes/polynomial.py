"""Polynomials with rational coefficients and integer powers, over any hashable atoms."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from fractions import Fraction
from typing import Generic, TypeAlias, TypeVar

A = TypeVar("A", bound=Hashable)
Coefficient: TypeAlias = int | Fraction
"""An `int` until something is divided, since a `Fraction` is ten times as slow."""


class Monomial(Generic[A]):
    """A product of powers. It keeps its factors in their written order, and ignores it in `==`."""

    __slots__ = ("_key", "powers")

    def __init__(self, powers: Mapping[A, int]) -> None:
        self.powers = {atom: power for atom, power in powers.items() if power}
        self._key = frozenset(self.powers.items())

    def __mul__(self, other: "Monomial[A]") -> "Monomial[A]":
        powers = dict(self.powers)
        for atom, power in other.powers.items():
            powers[atom] = powers.get(atom, 0) + power
        return Monomial(powers)

    def inverse(self) -> "Monomial[A]":
        return Monomial({atom: -power for atom, power in self.powers.items()})

    @property
    def degree(self) -> int:
        return sum(self.powers.values())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Monomial) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


class Polynomial(Generic[A]):
    """A sum of monomials, each with a non-zero coefficient."""

    __slots__ = ("_key", "terms")

    def __init__(self, terms: Iterable[tuple[Monomial[A], Coefficient]] = ()) -> None:
        total: dict[Monomial[A], Coefficient] = {}
        for monomial, coefficient in terms:
            total[monomial] = total.get(monomial, 0) + coefficient
        self.terms = {monomial: value for monomial, value in total.items() if value}
        self._key = frozenset(self.terms.items())

    @classmethod
    def number(cls, value: Coefficient) -> "Polynomial[A]":
        return cls([(Monomial({}), value)])

    @classmethod
    def atom(cls, atom: A) -> "Polynomial[A]":
        return cls([(Monomial({atom: 1}), 1)])

    @property
    def constant(self) -> Coefficient:
        """The term with no atoms."""
        return next((value for monomial, value in self.terms.items() if not monomial.powers), 0)

    @property
    def atoms(self) -> list[A]:
        return list(dict.fromkeys(atom for monomial in self.terms for atom in monomial.powers))

    @property
    def is_integral(self) -> bool:
        """Whether it is an integer whenever its atoms are."""
        return all(
            coefficient.denominator == 1 and all(power > 0 for power in monomial.powers.values())
            for monomial, coefficient in self
        )

    def __iter__(self) -> Iterator[tuple[Monomial[A], Coefficient]]:
        return iter(self.terms.items())

    def __len__(self) -> int:
        return len(self.terms)

    def __add__(self, other: "Polynomial[A]") -> "Polynomial[A]":
        return Polynomial([*self, *other])

    def __sub__(self, other: "Polynomial[A]") -> "Polynomial[A]":
        return Polynomial([*self, *((monomial, -value) for monomial, value in other)])

    def __mul__(self, other: "Polynomial[A]") -> "Polynomial[A]":
        return Polynomial((a * b, x * y) for a, x in self for b, y in other)

    def divided_by(self, divisor: "Polynomial[A]") -> "Polynomial[A] | None":
        """The quotient, or None if there is a remainder. A single term divides everything."""
        if not divisor:
            return None
        if len(divisor) == 1:
            return self * Polynomial(
                (term.inverse(), 1 / Fraction(value)) for term, value in divisor
            )
        order = (self + divisor * divisor).atoms + divisor.atoms
        quotient: Polynomial[A] = Polynomial()
        rest = self
        # With negative powers allowed, long division ends only if it comes out even.
        for _ in range(2 * len(self)):
            if not rest:
                break
            (a, x), (b, y) = rest._leading(order), divisor._leading(order)
            step = Polynomial([(a * b.inverse(), Fraction(x) / y)])
            quotient, rest = quotient + step, rest - step * divisor
        return None if rest else quotient

    def _leading(self, order: list[A]) -> tuple[Monomial[A], Coefficient]:
        return max(self, key=lambda term: [term[0].powers.get(atom, 0) for atom in order])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)
