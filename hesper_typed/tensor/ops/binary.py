"""Elementwise functions of two or three operands, with broadcasting."""

from hesper_typed.graph import build
from hesper_typed.graph.primitives import Function
from hesper_typed.shapes.dtypes import INTEGER, DType
from hesper_typed.tensor.core import Operand, Tensor
from hesper_typed.tensor.handle import node_of
from hesper_typed.tensor.operands import aligned, as_node, shared_dtype, shared_shape
from hesper_typed.tensor.operation import operation
from hesper_typed.tensor.ops import unary


def binary(function: Function, x1: Operand, x2: Operand) -> Tensor:
    return Tensor(build.elementwise(function, *aligned(x1, x2)))


@operation
def add(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 + x2`."""
    return binary(Function.ADD, x1, x2)


@operation
def subtract(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 - x2`."""
    return binary(Function.SUBTRACT, x1, x2)


@operation
def divide(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 / x2`, for floats."""
    return binary(Function.DIVIDE, x1, x2)


@operation
def floor_divide(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 // x2`, which rounds down."""
    return binary(Function.FLOOR_DIVIDE, x1, x2)


@operation
def remainder(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 % x2`, which has the sign of `x2`."""
    return binary(Function.REMAINDER, x1, x2)


@operation
def maximum(x1: Operand, x2: Operand, /) -> Tensor:
    """The larger of each pair, or NaN if either is."""
    return binary(Function.MAXIMUM, x1, x2)


@operation
def minimum(x1: Operand, x2: Operand, /) -> Tensor:
    """The smaller of each pair, or NaN if either is."""
    return binary(Function.MINIMUM, x1, x2)


@operation
def atan2(x1: Operand, x2: Operand, /) -> Tensor:
    """The angle of the point (`x2`, `x1`), from -pi to pi."""
    return binary(Function.ATAN2, x1, x2)


@operation
def hypot(x1: Operand, x2: Operand, /) -> Tensor:
    """`sqrt(x1**2 + x2**2)`, without overflow."""
    return binary(Function.HYPOT, x1, x2)


@operation
def copysign(x1: Operand, x2: Operand, /) -> Tensor:
    """The magnitude of `x1` with the sign of `x2`."""
    return binary(Function.COPYSIGN, x1, x2)


@operation
def logaddexp(x1: Operand, x2: Operand, /) -> Tensor:
    """`log(exp(x1) + exp(x2))`, without overflow."""
    return binary(Function.LOGADDEXP, x1, x2)


@operation
def nextafter(x1: Operand, x2: Operand, /) -> Tensor:
    """The next float after `x1` in the direction of `x2`."""
    return binary(Function.NEXTAFTER, x1, x2)


@operation
def bitwise_left_shift(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 << x2`."""
    return binary(Function.LEFT_SHIFT, x1, x2)


@operation
def bitwise_right_shift(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 >> x2`."""
    return binary(Function.RIGHT_SHIFT, x1, x2)


def _logic(function: Function, x1: Operand, x2: Operand) -> Tensor:
    """As `binary`, but the 1 of `mask & 1` takes the mask's dtype."""
    shape, dtype = shared_shape(x1, x2), _tensors_dtype(x1, x2)
    return Tensor(build.elementwise(function, *(as_node(x, shape, dtype) for x in (x1, x2))))


def _tensors_dtype(*operands: Operand) -> DType:
    return shared_dtype(*([x for x in operands if isinstance(x, Tensor)] or operands))


@operation
def bitwise_and(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 & x2`."""
    return _logic(Function.BITWISE_AND, x1, x2)


@operation
def bitwise_or(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 | x2`."""
    return _logic(Function.BITWISE_OR, x1, x2)


@operation
def bitwise_xor(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 ^ x2`."""
    return _logic(Function.BITWISE_XOR, x1, x2)


@operation
def logical_and(x1: Operand, x2: Operand, /) -> Tensor:
    """Where both masks are true."""
    return _logic(Function.BITWISE_AND, x1, x2)


@operation
def logical_or(x1: Operand, x2: Operand, /) -> Tensor:
    """Where either mask is true."""
    return _logic(Function.BITWISE_OR, x1, x2)


@operation
def logical_xor(x1: Operand, x2: Operand, /) -> Tensor:
    """Where just one of the masks is true."""
    return _logic(Function.BITWISE_XOR, x1, x2)


def _compare(function: Function, x1: Operand, x2: Operand) -> Tensor:
    shape, dtype = shared_shape(x1, x2), shared_dtype(x1, x2)
    if dtype is DType.bool:
        dtype = DType.int32
    return Tensor(build.elementwise(function, *(as_node(x, shape, dtype) for x in (x1, x2))))


@operation
def equal(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 == x2`."""
    return _compare(Function.EQUAL, x1, x2)


@operation
def not_equal(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 != x2`."""
    return _compare(Function.NOT_EQUAL, x1, x2)


@operation
def less(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 < x2`."""
    return _compare(Function.LESS, x1, x2)


@operation
def less_equal(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 <= x2`."""
    return _compare(Function.LESS_EQUAL, x1, x2)


@operation
def greater(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 > x2`."""
    return _compare(Function.LESS, x2, x1)


@operation
def greater_equal(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 >= x2`."""
    return _compare(Function.LESS_EQUAL, x2, x1)


@operation
def multiply(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 * x2`. A mask may multiply any dtype."""
    left, right = aligned(x1, x2)
    function = Function.BITWISE_AND if left.dtype is DType.bool else Function.MULTIPLY
    return Tensor(build.elementwise(function, left, right))


@operation
def pow(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 ** x2`."""
    if not isinstance(x1, Tensor) or isinstance(x2, Tensor):
        return binary(Function.POW, x1, x2)
    # As in NumPy, the common exponents get operations that are exact and far cheaper.
    if x2 == 0.5:
        return unary.sqrt(x1)
    if x2 == 1:
        return Tensor(node_of(x1))
    if x2 in (2, 3):
        return x1 * x1 if x2 == 2 else x1 * x1 * x1
    return binary(Function.POW, x1, x2)


@operation
def where(condition: Tensor, x1: Operand, x2: Operand, /) -> Tensor:
    """Takes `x1` where `condition` is true, and `x2` elsewhere. All three broadcast.

    Both branches are computed. As in PyTorch, an infinite derivative in the branch that is not
    taken makes the gradient NaN.

    Args:
        condition: A `bool` tensor.
        x1: A tensor or a scalar.
        x2: A tensor of the same dtype, or a scalar.

    Example:
        >>> x = ht.asarray([-1, 2, -3])
        >>> ht.where(x > 0, x, 0).tolist()
        [0, 2, 0]
    """
    shape, dtype = shared_shape(condition, x1, x2), _tensors_dtype(x1, x2)
    choices = (as_node(x, shape, dtype) for x in (x1, x2))
    return Tensor(
        build.elementwise(Function.WHERE, as_node(condition, shape, DType.bool), *choices)
    )


@operation
def clip(x: Tensor, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limits each element to the range from `min` to `max`. NaN stays NaN.

    Args:
        x: The tensor.
        min: The lower bound, a scalar or a tensor that broadcasts with `x`. `None` sets no bound.
        max: The upper bound, likewise. It takes precedence where it is below `min`.

    Example:
        >>> ht.clip(ht.arange(5), 1, 3).tolist()
        [1, 1, 2, 3, 3]
    """
    # Unlike `maximum`, `where` gives an element that lies on a bound its whole gradient.
    if min is not None:
        x = where(x >= min, x, maximum(x, min))
    if max is not None:
        x = where(x <= max, x, minimum(x, max))
    return Tensor(node_of(x))


@operation
def isclose(
    a: Tensor, b: Operand, /, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Tests `abs(a - b) <= atol + rtol * abs(b)` for each element.

    An infinity is close only to itself.

    Args:
        a: A tensor.
        b: The reference: a scalar, or a tensor of the same dtype that broadcasts with `a`.
        rtol: The tolerance relative to `abs(b)`.
        atol: The absolute tolerance.
        equal_nan: Whether two NaNs count as close.

    Example:
        >>> ht.isclose(ht.asarray([1.0, 1.05, 1.2]), 1.0, rtol=0.1).tolist()
        [True, True, False]
    """
    left, right = map(Tensor, aligned(a, b))
    if left.dtype in INTEGER:
        # As `uint32`, the larger less the smaller is exact, where floats would round it away.
        gap = Tensor(
            build.bitcast(node_of(maximum(left, right) - minimum(left, right)), DType.uint32)
        )
    else:
        gap = abs(left.astype(DType.float32) - right.astype(DType.float32))
    is_near = gap.astype(DType.float32) <= atol + rtol * abs(right.astype(DType.float32))
    is_close = (is_near & unary.isfinite(right)) | (left == right)
    return is_close | (unary.isnan(left) & unary.isnan(right)) if equal_nan else is_close


@operation
def allclose(
    a: Tensor, b: Operand, /, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `isclose` holds for every element.

    Args:
        a: A tensor.
        b: The reference: a scalar, or a tensor of the same dtype that broadcasts with `a`.
        rtol: The tolerance relative to `abs(b)`.
        atol: The absolute tolerance.
        equal_nan: Whether two NaNs count as close.

    Returns:
        A `bool` tensor with no axes, which `if` and `assert` accept. NumPy returns a Python `bool`.

    Example:
        >>> bool(ht.allclose(ht.asarray([1.0, 1.05]), 1.0, atol=0.1))
        True
    """
    return isclose(a, b, rtol=rtol, atol=atol, equal_nan=equal_nan).all()
