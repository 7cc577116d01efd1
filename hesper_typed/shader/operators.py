"""`Value`: a WGSL expression behind overloaded operators that a type checker understands."""

from typing import TYPE_CHECKING, Any, ClassVar, Generic, NoReturn, Self, cast

from typing_extensions import TypeVar

from hesper_typed.wgsl.expression import Expr, binary
from hesper_typed.wgsl.types import Type

Other = TypeVar("Other", default=Any)
"""The Python type that an operator also accepts."""
Mask = TypeVar("Mask", default=Any)
"""The type of a comparison's result."""
Family = TypeVar("Family", default=Any, covariant=True)
"""The marker class that says which operators exist."""


class HasDivision:
    """Marks the types that have `/`, for the type checker."""


class HasBits:
    """Marks the types that have `&`, `|`, `^` and `~`, for the type checker."""


class HasShifts(HasBits):
    """Marks the types that have `<<` and `>>`, for the type checker."""


Floating = TypeVar("Floating", bound="Value[Any, Any, HasDivision]")
Bits = TypeVar("Bits", bound="Value[Any, Any, HasBits]")
Integer = TypeVar("Integer", bound="Value[Any, Any, HasShifts]")


class Value(Generic[Other, Mask, Family]):
    """A scalar or a vector in a shader."""

    __slots__ = ("_expression",)
    __array_ufunc__: ClassVar[None] = None  # NumPy's scalars leave the operator to us.

    _TYPE: ClassVar[Type]
    _expression: Expr

    def __add__(self, other: Self | Other) -> Self:
        return self._binary("+", other)

    def __radd__(self, other: Other) -> Self:
        return self._reflected(other, "+")

    def __sub__(self, other: Self | Other) -> Self:
        return self._binary("-", other)

    def __rsub__(self, other: Other) -> Self:
        return self._reflected(other, "-")

    def __mul__(self, other: Self | Other) -> Self:
        return self._binary("*", other)

    def __rmul__(self, other: Other) -> Self:
        return self._reflected(other, "*")

    def __truediv__(self: Floating, other: Floating | Other) -> Floating:
        return self._binary("/", other)

    def __rtruediv__(self: Floating, other: Other) -> Floating:
        return self._reflected(other, "/")

    def __floordiv__(self, other: Self | Other) -> Self:
        return self._binary("//", other)

    def __rfloordiv__(self, other: Other) -> Self:
        return self._reflected(other, "//")

    def __mod__(self, other: Self | Other) -> Self:
        return self._binary("%", other)

    def __rmod__(self, other: Other) -> Self:
        return self._reflected(other, "%")

    def __pow__(self, other: Self | Other) -> Self:
        return self._binary("**", other)

    def __rpow__(self, other: Other) -> Self:
        return self._reflected(other, "**")

    def __and__(self: Bits, other: Bits | Other) -> Bits:
        return self._binary("&", other)

    def __rand__(self: Bits, other: Other) -> Bits:
        return self._reflected(other, "&")

    def __or__(self: Bits, other: Bits | Other) -> Bits:
        return self._binary("|", other)

    def __ror__(self: Bits, other: Other) -> Bits:
        return self._reflected(other, "|")

    def __xor__(self: Bits, other: Bits | Other) -> Bits:
        return self._binary("^", other)

    def __rxor__(self: Bits, other: Other) -> Bits:
        return self._reflected(other, "^")

    def __lshift__(self: Integer, other: Integer | Other) -> Integer:
        return self._binary("<<", other)

    def __rlshift__(self: Integer, other: Other) -> Integer:
        return self._reflected(other, "<<")

    def __rshift__(self: Integer, other: Integer | Other) -> Integer:
        return self._binary(">>", other)

    def __rrshift__(self: Integer, other: Other) -> Integer:
        return self._reflected(other, ">>")

    def __lt__(self, other: Self | Other) -> Mask:
        return cast(Mask, self._binary("<", other))

    def __le__(self, other: Self | Other) -> Mask:
        return cast(Mask, self._binary("<=", other))

    def __gt__(self, other: Self | Other) -> Mask:
        return cast(Mask, self._binary(">", other))

    def __ge__(self, other: Self | Other) -> Mask:
        return cast(Mask, self._binary(">=", other))

    def __eq__(self, other: Self | Other) -> Mask:  # type: ignore[override]
        return cast(Mask, self._binary("==", other))

    def __ne__(self, other: Self | Other) -> Mask:  # type: ignore[override]
        return cast(Mask, self._binary("!=", other))

    def __neg__(self) -> Self:
        return cast(Self, wrap(-self._expression))

    def __abs__(self) -> Self:
        return cast(Self, wrap(abs(self._expression)))

    def __invert__(self: Bits) -> Bits:
        return cast(Bits, wrap(~self._expression))

    def __bool__(self) -> bool:
        raise TypeError(
            f"Python cannot branch on a {self._TYPE} of a shader here. For `max`, `min`, `any`, "
            "`in` or a comprehension's `if`, use `shader.where`, `maximum`, `minimum` or `or`; "
            "give a helper that has an `if` or a `while` the decorator `shader.function`"
        )

    if not TYPE_CHECKING:  # A type checker should go on refusing `range(n)` and `math.exp(x)`.

        def __index__(self) -> NoReturn:
            raise TypeError(
                f"Python cannot count with a {self._TYPE} of a shader; loop with `shader.range`, "
                "and index an array from `shader.local`"
            )

        def __float__(self) -> NoReturn:
            raise TypeError(
                f"a {self._TYPE} of a shader has no value in Python; convert it with `f32(x)`, "
                "and use the functions of `shader` in place of those of `math`"
            )

    def __repr__(self) -> str:
        return repr(self._expression)

    def _binary(self, symbol: str, other: object) -> Self:
        return cast(Self, wrap(binary(symbol, self._expression, unwrap(other))))

    def _reflected(self, other: object, symbol: str) -> Self:
        return cast(Self, wrap(binary(symbol, unwrap(other), self._expression)))


CLASSES: dict[Type, type[Value]] = {}
"""The class of the values of each type."""


def wrap(expression: Expr) -> Value:
    value = object.__new__(CLASSES[expression.type])
    value._expression = expression
    return value


def unwrap(value: object) -> object:
    """The expression of a `Value`. Anything else stays as it is."""
    return value._expression if isinstance(value, Value) else value


def expression_of(value: Value) -> Expr:
    return value._expression
