"""Units that mypy keeps apart. They compare with integers, and `int()` gives the number."""

import operator
from typing import Self, overload


class _Count:
    # Not an `int`, whose `+` would take any other unit.
    __slots__ = ("_value",)

    def __init__(self, value: int) -> None:
        self._value = operator.index(value)

    def __int__(self) -> int:
        return self._value

    def __float__(self) -> float:
        return float(self._value)

    def __bool__(self) -> bool:
        return bool(self._value)

    def __hash__(self) -> int:
        return hash(self._value)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, _Count):
            return type(other) is type(self) and self._value == other._value
        return self._value == other

    def __lt__(self, other: Self | float) -> bool:
        return self._value < self._comparable(other)

    def __le__(self, other: Self | float) -> bool:
        return self._value <= self._comparable(other)

    def __gt__(self, other: Self | float) -> bool:
        return self._value > self._comparable(other)

    def __ge__(self, other: Self | float) -> bool:
        return self._value >= self._comparable(other)

    def __add__(self, other: Self) -> Self:
        return type(self)(self._value + self._alike(other, "add"))

    def __radd__(self, other: int) -> Self:
        """`sum` starts from 0."""
        return self if other == 0 else NotImplemented

    def __sub__(self, other: Self) -> Self:
        return type(self)(self._value - self._alike(other, "subtract"))

    def __mul__(self, other: int) -> Self:
        return type(self)(self._value * other) if isinstance(other, int) else NotImplemented

    def __rmul__(self, other: int) -> Self:
        return _Count.__mul__(self, other)

    def __truediv__(self, other: "_Count | float") -> float:
        """A ratio, such as FLOPs per byte or bytes per second."""
        return self._value / float(other)

    def __floordiv__(self, other: "_Count | int") -> int:
        """How many times `other` fits."""
        return self._value // (int(other) if isinstance(other, _Count) else operator.index(other))

    def __rtruediv__(self, other: float) -> float:
        return other / self._value

    def __format__(self, specification: str) -> str:
        return format(self._value, specification)

    def __str__(self) -> str:
        return str(self._value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._value})"

    def _comparable(self, other: "_Count | float") -> float:
        return self._alike(other, "compare") if isinstance(other, _Count) else other

    def _alike(self, other: "_Count", verb: str) -> int:
        if type(other) is not type(self):
            raise TypeError(f"cannot {verb} {type(self).__name__} and {type(other).__name__}")
        return other._value


class Bytes(_Count):
    """An amount of memory."""


class Flops(_Count):
    """A number of arithmetic operations."""


class BytesPerElement(_Count):
    """The size of a dtype."""


class FlopsPerElement(_Count):
    """The arithmetic that one element costs."""


class Elements(_Count):
    """A number of elements. Times a cost per element, it gives `Bytes` or `Flops`."""

    @overload  # type: ignore[override]
    def __mul__(self, other: int) -> Self: ...
    @overload
    def __mul__(self, other: BytesPerElement) -> Bytes: ...
    @overload
    def __mul__(self, other: FlopsPerElement) -> Flops: ...
    def __mul__(self, other: int | BytesPerElement | FlopsPerElement) -> _Count:
        if isinstance(other, BytesPerElement):
            return Bytes(int(self) * int(other))
        if isinstance(other, FlopsPerElement):
            return Flops(int(self) * int(other))
        return super().__mul__(other)

    __rmul__ = __mul__
