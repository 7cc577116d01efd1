"""Typed WGSL expressions: immutable trees, which a `Block` turns into text.

Operators mean what they mean in WGSL, except that `//`, `%` and `**` mean what they do in Python.
A Python number takes the type of the other operand, and a scalar is repeated to match a vector.
"""

import math
import numbers
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar, NoReturn, TypeAlias

import numpy as np

from hesper_typed.shapes.dtypes import ANY_DTYPE, FLOATING, INTEGER, NUMERIC, DType, DTypes
from hesper_typed.shapes.errors import DTypeError
from hesper_typed.wgsl import library
from hesper_typed.wgsl.library import Helper
from hesper_typed.wgsl.types import BOOL, F32, I32, U32, Type


class Precedence(IntEnum):
    """How tightly an expression binds. WGSL lets nothing below `SUM` chain without brackets."""

    COMPARISON = 0
    BITWISE = 1
    SUM = 2
    PRODUCT = 3
    UNARY = 4
    ATOM = 5


_Method: TypeAlias = Callable[["Expr", "Operand"], "Expr"]


def _method(symbol: str) -> _Method:
    return lambda self, other: binary(symbol, self, other)


def _with_reflected(symbol: str) -> tuple[_Method, _Method]:
    return _method(symbol), lambda self, other: binary(symbol, other, self)


@dataclass(eq=False, slots=True)
class Expr:
    """An expression, whose types are checked as it is built. Users see it inside a `Value`."""

    type: Type
    template: str
    """The text, with `{}` for each operand."""
    operands: tuple[tuple["Expr", Precedence], ...] = ()
    """Each operand, with the least precedence at which it needs no parentheses."""
    precedence: Precedence = Precedence.ATOM
    helper: Helper | None = None
    value: float | None = None
    """The number, if this is a literal."""
    retyped: Callable[[Type], "Expr"] | None = None
    """Set in a choice between Python numbers, which like them takes the other operand's type."""

    __array_ufunc__: ClassVar[None] = None  # NumPy's scalars leave the operator to us.
    __add__, __radd__ = _with_reflected("+")
    __sub__, __rsub__ = _with_reflected("-")
    __mul__, __rmul__ = _with_reflected("*")
    __truediv__, __rtruediv__ = _with_reflected("/")
    __floordiv__, __rfloordiv__ = _with_reflected("//")
    __mod__, __rmod__ = _with_reflected("%")
    __pow__, __rpow__ = _with_reflected("**")
    __and__, __rand__ = _with_reflected("&")
    __or__, __ror__ = _with_reflected("|")
    __xor__, __rxor__ = _with_reflected("^")
    __lshift__, __rlshift__ = _with_reflected("<<")
    __rshift__, __rrshift__ = _with_reflected(">>")
    __lt__, __le__ = _method("<"), _method("<=")
    __gt__, __ge__ = _method(">"), _method(">=")

    def __eq__(self, other: "Operand") -> "Expr":  # type: ignore[override]
        return binary("==", self, other)

    def __ne__(self, other: "Operand") -> "Expr":  # type: ignore[override]
        return binary("!=", self, other)

    __hash__ = object.__hash__

    def __neg__(self) -> "Expr":
        if self.type.dtype is DType.uint32:
            return 0 - self
        return _prefix("-", *unify("-", NUMERIC, self))

    def __abs__(self) -> "Expr":
        return call("abs", self.type, *unify("abs", NUMERIC, self))

    def __invert__(self) -> "Expr":
        symbol = "!" if self.type.dtype is DType.bool else "~"
        return _prefix(symbol, *unify("~", ANY_DTYPE - FLOATING, self))

    def __bool__(self) -> NoReturn:
        raise TypeError(f"Python cannot branch on {self}")

    def __repr__(self) -> str:
        return f"<{self.type} in a shader>"


Operand: TypeAlias = Expr | float


def name(text: str, type: Type) -> Expr:
    """Something declared elsewhere, such as `id.x` or `parameters.rows`."""
    return Expr(type, text)


def raw(template: str, type: Type, *operands: Expr, helper: Helper | None = None) -> Expr:
    """Any call, index or member, with `{}` for each operand: `raw("rows[{}].x", F32, i)`."""
    after = template.split("{}")[1:]
    places = tuple(
        (operand, _precedence_before(text)) for operand, text in zip(operands, after, strict=True)
    )
    return Expr(type, template, places, helper=helper)


def _precedence_before(text: str) -> Precedence:
    if text.startswith((")", "]")):
        return Precedence.COMPARISON
    # WGSL would read `f(a < b, c > d)` as the template `a<b, c>`.
    return Precedence.BITWISE if text.startswith(",") else Precedence.ATOM


def call(function: str | Helper, type: Type, *arguments: Expr) -> Expr:
    """A call of a built-in function or a helper, whose result has `type`."""
    places = ", ".join(["{}"] * len(arguments))
    if isinstance(function, Helper):
        return raw(f"{function.name}({places})", type, *arguments, helper=function)
    return raw(f"{function}({places})", type, *arguments)


def load(array: str, index: Operand, type: Type) -> Expr:
    """`array[index]`, read wherever the expression is used."""
    return raw(f"{array}[{{}}]", type, as_index(index))


def as_index(index: object) -> Expr:
    if not isinstance(index, Expr):
        return literal(index, U32)
    if index.type not in (U32, I32):
        raise DTypeError(f"an index is a u32 or an i32, not {index.type}")
    return index


# WGSL refuses a constant that is not finite, and a call of a function is never a constant.
_FROM_BITS = Helper("from_bits", "fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }")


def literal(value: object, type: Type) -> Expr:
    """The number of `type` that is nearest to `value`, in every lane."""
    if type.lanes > 1:
        return splat(literal(value, type.scalar), type.lanes)
    if type.is_float and isinstance(value, numbers.Real):
        return _float_literal(float(value), type)
    if type.is_integer and isinstance(value, numbers.Integral):
        return _integer_literal(int(value), type)
    if type == BOOL and isinstance(value, bool | np.bool_):
        return Expr(type, "true" if value else "false", value=bool(value))
    raise DTypeError(f"{value!r} is not a value of {type}")


def _float_literal(value: float, type: Type) -> Expr:
    with np.errstate(over="ignore"):
        rounded = np.dtype(type.dtype.value).type(value)
    if not math.isfinite(rounded):
        bits = name(f"{np.float32(rounded).view(np.uint32):#x}u", U32)
        return cast(call(_FROM_BITS, F32, bits), type.dtype)
    text = f"{rounded!s}{'f' if type == F32 else 'h'}"
    precedence = Precedence.UNARY if text[0] == "-" else Precedence.ATOM
    return Expr(type, text, precedence=precedence, value=float(rounded))


def _wrapped(value: int, type: Type) -> int:
    """The integer of `type` that has the same low 32 bits."""
    lowest = 0 if type.dtype is DType.uint32 else -(2**31)
    return (value - lowest) % 2**32 + lowest


def _integer_literal(value: int, type: Type) -> Expr:
    if _wrapped(value, type) != value:
        hint = "use `i32(x)` where a value can be negative" if value < 0 and type == U32 else None
        raise DTypeError(f"{value} does not fit in {type}", hint)
    if value == -(2**31):
        return Expr(type, f"i32({value})", value=value)
    precedence = Precedence.UNARY if value < 0 else Precedence.ATOM
    return Expr(type, f"{value}{'u' if type == U32 else 'i'}", (), precedence, value=value)


def cast(x: Expr, dtype: DType) -> Expr:
    """WGSL's own conversion."""
    type = x.type.with_dtype(dtype)
    return x if type == x.type else call(str(type), type, x)


def call_library(function: str, *arguments: Expr) -> Expr:
    """A call of `np_<function>` in `numerics.wgsl`, with as many lanes as its arguments."""
    lanes = max(argument.type.lanes for argument in arguments)
    helper = library.instantiate(function, lanes)
    return call(helper, library.result_type(function, lanes), *arguments)


def bitcast(x: Expr, dtype: DType) -> Expr:
    """The bits of one 32-bit type as another."""
    type = x.type.with_dtype(dtype)
    if dtype.itemsize != 4 or x.type.dtype.itemsize != 4:
        raise DTypeError(f"cannot read the bits of {x.type} as {type}: both must have 32")
    return x if type == x.type else call(f"bitcast<{type}>", type, x)


def splat(x: Expr, lanes: int) -> Expr:
    """A scalar in every lane. A vector of that many lanes stays as it is."""
    type = x.type.with_lanes(lanes)
    if x.type.lanes not in (1, lanes):
        raise DTypeError(f"cannot mix {x.type} with {type}")
    return x if type == x.type else call(str(type), type, x)


def vector(parts: Sequence[Expr]) -> Expr:
    """The vector of two to four scalars. One scalar stays as it is."""
    if len(parts) == 1:
        return parts[0]
    type = parts[0].type.with_lanes(len(parts))
    return call(str(type), type, *unify(str(type), ANY_DTYPE, *parts))


def lane(x: Expr, position: int) -> Expr:
    """One lane of a vector. A scalar is the same in all."""
    return x if x.type.lanes == 1 else raw(f"{{}}.{'xyzw'[position]}", x.type.scalar, x)


def where(condition: Expr, if_true: Operand, if_false: Operand) -> Expr:
    """WGSL's `select`, in NumPy's order. Both values are computed."""
    if condition.type.dtype is not DType.bool:
        raise DTypeError(f"a condition is a bool, not {condition.type}", "compare it with 0")
    values = unify("where", ANY_DTYPE, if_false, if_true)
    if condition.type.lanes > 1:
        values = [splat(value, condition.type.lanes) for value in values]
    return call("select", values[0].type, *values, condition)


def unify(operation: str, dtypes: DTypes, *operands: object) -> list[Expr]:
    """The operands as expressions of one type, whose dtype is among `dtypes`."""
    expressions = [operand for operand in operands if isinstance(operand, Expr)]
    types = [x.type for x in expressions if x.retyped is None]
    if expressions and not types:
        types = [F32 if any(map(_is_float, operands)) else expressions[0].type]
    type = max(types, key=lambda type: type.lanes) if types else _default_type(*operands)
    for other in types:
        if other.dtype is not type.dtype:
            _refuse_mixing(operation, types)
    if type.dtype not in dtypes:
        raise DTypeError(f"`{operation}` does not take {type}")
    return [splat(_adapted(operand, type.scalar), type.lanes) for operand in operands]


def _adapted(value: object, type: Type) -> Expr:
    if not isinstance(value, Expr):
        return literal(value, type)
    return value.retyped(type) if value.retyped else value


def _is_float(value: object) -> bool:
    return value.type.is_float if isinstance(value, Expr) else isinstance(value, float)


def of_type(value: object, type: Type, subject: str) -> Expr:
    """`value`, which is an expression of `type` or a number that becomes one."""
    value = _adapted(value, type)
    if value.type != type:
        hint = f"convert it with `{type}(x)`" if type.lanes == value.type.lanes == 1 else None
        raise DTypeError(f"{subject} has to be {type}, not {value.type}", hint)
    return value


def _default_type(*values: object) -> Type:
    """The type of Python numbers that meet no expression."""
    if all(isinstance(value, bool | np.bool_) for value in values):
        return BOOL
    return I32 if all(isinstance(value, numbers.Integral) for value in values) else F32


def _refuse_mixing(operation: str, types: list[Type]) -> NoReturn:
    first, second = list(dict.fromkeys(types))[:2]
    hint = f"convert one, as in `{first.scalar}(x)`"
    raise DTypeError(f"`{operation}` cannot mix {first} with {second}", hint)


def binary(symbol: str, a: object, b: object) -> Expr:
    """`a symbol b`, for any of Python's binary operators but `@`."""
    match symbol:
        case "+" | "-" | "*":
            return _arithmetic(symbol, a, b)
        case "/":
            return _arithmetic(symbol, a, b, FLOATING)
        case "//" | "%" | "**":
            return _python_arithmetic(symbol, a, b)
        case "&" | "|" | "^":
            return _bitwise(symbol, a, b)
        case "<<" | ">>":
            return _shift(symbol, a, b)
    return _comparison(symbol, a, b)


def _comparison(symbol: str, a: object, b: object) -> Expr:
    left, right = unify(symbol, ANY_DTYPE if symbol in ("==", "!=") else NUMERIC, a, b)
    operands = ((left, Precedence.SUM), (right, Precedence.SUM))
    type = left.type.with_dtype(DType.bool)
    return Expr(type, f"{{}} {symbol} {{}}", operands, Precedence.COMPARISON)


def _arithmetic(symbol: str, a: object, b: object, dtypes: DTypes = NUMERIC) -> Expr:
    left, right = unify(symbol, dtypes, a, b)
    if left.type.is_integer and (simpler := _simplify(symbol, left, right)) is not None:
        return simpler
    precedence = Precedence.SUM if symbol in "+-" else Precedence.PRODUCT
    operands = ((left, precedence), (right, Precedence(precedence + 1)))
    return Expr(left.type, f"{{}} {symbol} {{}}", operands, precedence)


_WRAPPING = {"+": operator.add, "-": operator.sub, "*": operator.mul}


def _simplify(symbol: str, left: Expr, right: Expr) -> Expr | None:
    """Drops the `+ 0` and `* 1` of index arithmetic, and wraps where WGSL's constants may not."""
    if left.value is not None and right.value is not None and symbol in _WRAPPING:
        return literal(_wrapped(_WRAPPING[symbol](left.value, right.value), left.type), left.type)
    if (symbol, right.value) in (("+", 0), ("-", 0), ("*", 1), ("/", 1)):
        return left
    if (symbol, left.value) in (("+", 0), ("*", 1)):
        return right
    return None


def _python_arithmetic(symbol: str, a: object, b: object) -> Expr:
    left, right = unify(symbol, NUMERIC, a, b)
    dtype = left.type.dtype
    if symbol != "**" and dtype is DType.uint32:
        return _arithmetic(symbol[0], left, right)
    if dtype is DType.float16:
        wide = _python_arithmetic(symbol, cast(left, DType.float32), cast(right, DType.float32))
        return cast(call_library("round_half", wide), dtype)
    function = {"//": "floor_divide", "%": "remainder", "**": "pow"}[symbol]
    return call_library(library.overload(function, dtype), left, right)


def _prefix(symbol: str, x: Expr) -> Expr:
    return Expr(x.type, symbol + "{}", ((x, Precedence.ATOM),), Precedence.UNARY)


def _bitwise(symbol: str, a: object, b: object) -> Expr:
    left, right = unify(symbol, ANY_DTYPE - FLOATING, a, b)
    if symbol == "^" and left.type.dtype is DType.bool:
        symbol = "!="
    return _bitwise_expression(symbol, left, right)


def _shift(symbol: str, a: object, b: object) -> Expr:
    left, right = unify(symbol, INTEGER, a, b)
    return _bitwise_expression(symbol, left, cast(right, DType.uint32))


def _bitwise_expression(symbol: str, left: Expr, right: Expr) -> Expr:
    operands = ((left, Precedence.UNARY), (right, Precedence.UNARY))
    return Expr(left.type, f"{{}} {symbol} {{}}", operands, Precedence.BITWISE)
