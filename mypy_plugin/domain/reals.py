"""Sizes rounded from floats, or clamped: `int(d * ratio)`, `max(8, d // 4)`."""

from fractions import Fraction
from typing import Final

from hesper_typed.shapes.size import SERIAL_MARK, UNKNOWN, Operation, Size

from .values import FLOAT, Real, as_float

# A float that needs a larger denominator is a scale, and not the ratio of two widths.
MAX_DENOMINATOR: Final = 1000


def scaled(left: Size | float, right: Size | float, *, divides: bool) -> float:
    """The product or the quotient, where one of the two is not a literal."""
    ours, theirs = _as_real(left), _as_real(right)
    if ours is None or theirs is None:
        return FLOAT
    (a, b, is_rational), (c, d, is_also_rational) = ours.parts, theirs.parts
    c, d = (d, c) if divides else (c, d)
    return Real(a * c, b * d, is_rational and is_also_rational)


def rounded(real: Real, rounding: str) -> Size:
    """`rounding` is "int", "ceil" or "round". Where that is no division, the result is a symbol."""
    numerator, denominator, is_rational = real.parts
    if not (numerator.is_known and denominator.is_known):
        return UNKNOWN
    if is_rational and rounding != "round":
        is_up = rounding == "ceil" and (numerator % denominator).value != 0
        return (numerator - 1) // denominator + 1 if is_up else numerator // denominator
    quotient = f"{numerator}" if denominator.value == 1 else f"{numerator}/({denominator})"
    return _symbol(f"{rounding}({quotient})", (*numerator.names, *denominator.names))


def is_clamped(size: Size) -> bool:
    """Whether it has a `%`, a `min` or a `max`, about which the algebra proves nothing."""
    atoms = size.normal.atoms if size.is_known and size.normal else ()
    return any(isinstance(atom, Operation) and atom.operator != "//" for atom in atoms)


def as_symbol(size: Size) -> Size:
    """A symbol for the expression, which is the same wherever that is computed."""
    return _symbol(f"({size})" if len(size.exact or ()) > 1 else str(size), size.names)


def _symbol(text: str, names: tuple[str, ...]) -> Size:
    serials = ",".join(serial for name in sorted(names) for serial in name.split(SERIAL_MARK)[1::2])
    return Size.named(f"{text}{serials and SERIAL_MARK + serials + SERIAL_MARK}")


def _as_real(number: Size | float) -> Real | None:
    if isinstance(number, Size):
        return Real(number, Size.of(1))
    if isinstance(number, Real) or as_float(number) == FLOAT:
        return number if isinstance(number, Real) else None
    fraction = Fraction(number).limit_denominator(MAX_DENOMINATOR)
    is_exact = float(fraction) == number
    return Real(Size.of(fraction.numerator), Size.of(fraction.denominator)) if is_exact else None
