"""The rules of elementwise operations and of Python's operators."""

from collections import Counter
from collections.abc import Callable
from functools import reduce
from typing import Final

from hesper_typed.shapes.dtypes import ANY_DTYPE, BOOLEAN, FLOATING, INTEGER, NUMERIC, DTypes
from hesper_typed.shapes.errors import DTypeError, ShapeError
from hesper_typed.shapes.findings import report
from hesper_typed.shapes.hints import passes
from hesper_typed.shapes.promotion import common_dtypes, default_dtypes, require
from hesper_typed.shapes.provenance import after_broadcast
from hesper_typed.shapes.readers import (
    optional,
    read_dtype,
    read_operand,
    read_size,
    read_tensor,
    unread,
)
from hesper_typed.shapes.rule import RULES, rule
from hesper_typed.shapes.shape import Shape, broadcast, stretch
from hesper_typed.shapes.size import UNKNOWN, Size
from hesper_typed.shapes.values import Operand, TensorType, Value

BITS: Final = INTEGER | BOOLEAN

_UNARY: Final = {
    FLOATING: "acos acosh asin asinh atan atanh cos cosh erf exp expm1 log log10 log1p log2"
    " reciprocal rsqrt sin sinh sqrt tan tanh",
    NUMERIC: "abs ceil conj floor imag negative positive real sign square trunc",
    BITS: "bitwise_invert",
    BOOLEAN: "logical_not",
    ANY_DTYPE: "stop_gradient",
}
_BINARY: Final = {
    FLOATING: "atan2 copysign divide hypot logaddexp nextafter",
    NUMERIC: "add floor_divide maximum minimum remainder subtract",
    INTEGER: "bitwise_left_shift bitwise_right_shift",
    BITS: "bitwise_and bitwise_or bitwise_xor",
    BOOLEAN: "logical_and logical_or logical_xor",
}
_COMPARISONS: Final = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_UNARY_OPERATORS: Final = {
    "neg": "negative",
    "pos": "positive",
    "abs": "abs",
    "invert": "bitwise_invert",
}
_BINARY_OPERATORS: Final = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "pow",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
}


def broadcast_operands(*operands: Operand) -> Shape:
    shapes = [operand.shape for operand in operands if isinstance(operand, TensorType)]
    try:
        return reduce(_broadcast_pair, shapes, Shape())
    except ShapeError as error:
        raise ShapeError(str(error), _alignment_hint(shapes)) from None


def _alignment_hint(shapes: list[Shape]) -> str | None:
    """For an operand that has the first axes of the longest, where broadcasting needs the last."""
    long = max(shapes, key=lambda shape: len(shape.axes))
    for short in shapes:
        missing = len(long.axes) - len(short.axes)
        lined_up = [shape.append(*[1] * missing) if shape is short else shape for shape in shapes]
        is_in_front = missing and not short.differs_from(Shape(long.axes[:-missing]))
        if is_in_front and passes(reduce, broadcast, lined_up):
            return (
                f"to line {short} up in front, index it with `[...{', None' * missing}]`"
                " or, if a reduction made it, use `keepdims=True`"
            )
    return None


def _broadcast_pair(left: Shape, right: Shape) -> Shape:
    result = broadcast(left, right)
    if len(left.axes) != len(right.axes):
        for name in _names(result) - (_names(left) | _names(right)):
            report("shape-outer", f"{left} with {right} broadcasts to {result}, repeating {name}")
    return after_broadcast(left, right, result)


def _names(shape: Shape) -> Counter[str]:
    return Counter(str(size) for size in shape.sizes if size.is_known and size.names)


def _unary(allowed: DTypes) -> Callable[[TensorType], TensorType]:
    return lambda x: require(x, allowed)


def _binary(allowed: DTypes) -> Callable[[Operand, Operand], TensorType]:
    def result(x1: Operand, x2: Operand) -> TensorType:
        return TensorType(broadcast_operands(x1, x2), common_dtypes((x1, x2), allowed))

    return result


@rule("isfinite", "isinf", "isnan", "signbit", x=read_tensor)
def predicate(x: TensorType) -> TensorType:
    return x.with_dtypes(BOOLEAN)


@rule(*_COMPARISONS.values(), x1=read_operand, x2=read_operand)
def comparison(x1: Operand, x2: Operand) -> TensorType:
    return _binary(ANY_DTYPE)(x1, x2).with_dtypes(BOOLEAN)


@rule("isclose", a=read_operand, b=read_operand, rtol=unread, atol=unread, equal_nan=unread)
def closeness(
    a: Operand, b: Operand, *, rtol: object = ..., atol: object = ..., equal_nan: object = ...
) -> TensorType:
    return comparison(a, b)


@rule("allclose", a=read_operand, b=read_operand, rtol=unread, atol=unread, equal_nan=unread)
def overall_closeness(
    a: Operand, b: Operand, *, rtol: object = ..., atol: object = ..., equal_nan: object = ...
) -> TensorType:
    return comparison(a, b).with_shape(Shape())


@rule("multiply", x1=read_operand, x2=read_operand)
def product(x1: Operand, x2: Operand) -> TensorType:
    """As other arithmetic, but a mask may multiply anything, and takes that one's dtype."""
    masked: DTypes = frozenset()
    for mask, other in [(x1, x2), (x2, x1)]:
        if isinstance(mask, TensorType) and mask.dtypes >= BOOLEAN:
            masked |= other.dtypes if isinstance(other, TensorType) else default_dtypes([other])
    try:
        dtypes = common_dtypes((x1, x2), NUMERIC) | masked
    except DTypeError:
        if not masked:
            raise
        dtypes = masked
    return TensorType(broadcast_operands(x1, x2), dtypes)


@rule("pow", x1=read_operand, x2=read_operand)
def power(x1: Operand, x2: Operand) -> TensorType:
    """A negative power of an integer is a fraction, so it needs floats."""
    result = _binary(NUMERIC)(x1, x2)
    if isinstance(x2, Size) and x2.value is not None and x2.value < 0:
        if not result.dtypes & FLOATING:
            raise DTypeError(
                f"the power {x2.value} of an integer is a fraction", "use `.astype(ht.float32)`"
            )
        return _binary(FLOATING)(x1, x2)
    return result


@rule("round", x=read_tensor, decimals=read_size)
def rounded(x: TensorType, decimals: Size = UNKNOWN) -> TensorType:
    """An integer has no decimals to lose, and only floats round to tens."""
    return require(x, FLOATING if (decimals.value or 0) < 0 else NUMERIC)


@rule("Tensor.__round__", called="round", x=read_tensor, ndigits=optional(read_size))
def rounded_by_python(x: TensorType, ndigits: Size | None = None) -> TensorType:
    return rounded(x, ndigits or UNKNOWN)


@rule("Tensor.__divmod__", "Tensor.__rdivmod__", called="divmod", x=read_tensor, other=read_operand)
def quotient_and_remainder(x: TensorType, other: Operand) -> Value:
    return (_binary(NUMERIC)(x, other),) * 2


@rule("where", condition=read_tensor, x1=read_operand, x2=read_operand)
def choice(condition: TensorType, x1: Operand, x2: Operand) -> TensorType:
    require(condition, BOOLEAN)
    return TensorType(broadcast_operands(condition, x1, x2), common_dtypes((x1, x2)))


@rule("clip", x=read_tensor, min=optional(read_operand), max=optional(read_operand))
def clipped(x: TensorType, min: Operand | None = None, max: Operand | None = None) -> TensorType:
    operands = [operand for operand in (x, min, max) if operand is not None]
    return TensorType(broadcast_operands(*operands), common_dtypes(operands, NUMERIC))


@rule("astype", "Tensor.astype", x=read_tensor, dtype=read_dtype, copy=unread, device=unread)
def converted(
    x: TensorType, dtype: DTypes, *, copy: object = ..., device: object = ...
) -> TensorType:
    return x.with_dtypes(dtype)


def register_operator(operator: str, function: str) -> None:
    """Gives `x + y`, `1 + x` and `x += y` the rule of `add`, and likewise the others."""
    result = RULES[function].function
    read_other = list(RULES[function].readers.values())[1]
    RULES[f"Tensor.__{operator}__"] = RULES[function]

    if read_other is not read_tensor:  # Only a number on the left leads to the reflected method.

        @rule(f"Tensor.__r{operator}__", called=function, x=read_tensor, other=read_other)
        def reflected(x: TensorType, other: Operand) -> Value:
            return result(other, x)

    @rule(f"Tensor.__i{operator}__", called=function, x=read_tensor, other=read_other)
    def in_place(x: TensorType, other: Operand) -> TensorType:
        try:
            changed = read_tensor(result(x, other))
        except ShapeError as error:
            # These hints may lead to a result that does not fit in `x`.
            if operator == "matmul" or len(read_tensor(other).shape.axes) > len(x.shape.axes):
                raise error._with_hint(None) from None
            raise
        try:
            stretch(changed.shape, x.shape)
        except ShapeError:
            problem = f"the result is {changed.shape}, which cannot be stored in {x.shape}"
            raise ShapeError(problem, "assign it instead, as in `x = x + y`") from None
        return x.with_dtypes(common_dtypes((x, changed)))


for _allowed, _functions in _UNARY.items():
    rule(*_functions.split(), x=read_tensor)(_unary(_allowed))
for _allowed, _functions in _BINARY.items():
    rule(*_functions.split(), x1=read_operand, x2=read_operand)(_binary(_allowed))
for _operator, _function in (_COMPARISONS | _UNARY_OPERATORS).items():
    RULES[f"Tensor.__{_operator}__"] = RULES[_function]
for _operator, _function in _BINARY_OPERATORS.items():
    register_operator(_operator, _function)
