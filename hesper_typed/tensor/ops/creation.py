"""Creation functions: tensors from data, shapes and ranges."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Any, Final, Literal, TypeGuard

import numpy as np
from numpy.typing import NDArray

from hesper_typed.graph import build
from hesper_typed.graph.primitives import Function
from hesper_typed.shapes.dtypes import INTEGER, DType
from hesper_typed.shapes.errors import DTypeError, ShapeError
from hesper_typed.tensor import array_api
from hesper_typed.tensor.core import Operand, Tensor
from hesper_typed.tensor.handle import node_of
from hesper_typed.tensor.operands import Sizes, as_ints, as_node, check_positions, shared_dtype
from hesper_typed.tensor.operation import check, operation, trim_traceback
from hesper_typed.tensor.ops import binary, joining

_DTYPE_OF_KIND: Final = {"b": DType.bool, "i": DType.int32, "u": DType.int32, "f": DType.float32}
_KEPT_DTYPES: Final = {("f", 2): DType.float16, ("u", 4): DType.uint32, ("u", 8): DType.uint32}


@trim_traceback
def asarray(
    obj: object, /, dtype: DType | None = None, *, device: object = None, copy: bool | None = None
) -> Tensor:
    """Makes a tensor from a number, nested lists, or an array of any library.

    Args:
        obj: The data. Tensors inside lists are stacked, and keep their gradients.
        dtype: The dtype to convert to. By default, 64-bit data is narrowed to 32 bits, `bfloat16`
            becomes `float32`, and 8- and 16-bit integers become `int32`.
        device: For the array API: `None` or `x.device`, since a process has one device.
        copy: An array is copied unless this is `False`, which promises that nothing will write to
            it again. A tensor of the right dtype is returned itself unless this is `True`.

    Raises:
        DTypeError: The data is not real numbers, or a value does not fit in the integer dtype.
        ShapeError: The rows differ in length.
        ValueError: `copy` is `False`, but the data has another dtype or is not row-major.

    Example:
        >>> ht.asarray([1, 2, 3])
        Tensor([1, 2, 3], shape=(3,), dtype=int32)
        >>> ht.asarray(np.ones(2, np.float64))
        Tensor([1., 1.], shape=(2,), dtype=float32)
    """
    check("asarray", 0, dtype)
    array_api.check_device(device)
    if _is_nested(obj) and (first := _first_tensor(obj)) is not None:
        return _stacked(obj, dtype, first.dtype)
    if isinstance(obj, Tensor):
        if copy is False and dtype not in (None, obj.dtype):
            raise ValueError(f"asarray: cannot convert {obj.dtype} to {dtype} without a copy")
        return astype(obj, dtype or obj.dtype, copy=bool(copy))
    data = _numbers(obj, dtype)
    kind = data.dtype.kind
    dtype = dtype or _KEPT_DTYPES.get((kind, data.itemsize), _DTYPE_OF_KIND[kind])
    if dtype in INTEGER and data.size and not np.can_cast(data.dtype, dtype.value):
        _check_range(data, dtype)
    if copy is False and not (data.dtype == dtype.value and data.flags.c_contiguous):
        raise ValueError(f"asarray: cannot make row-major {dtype} of this data without a copy")
    with np.errstate(over="ignore", invalid="ignore"):
        array = np.array(data, dtype.value, order="C", copy=copy is not False)
    return Tensor(build.from_array(array))


def _is_nested(item: object) -> TypeGuard[Sequence[object]]:
    return isinstance(item, list | tuple | deque)


def _first_tensor(items: Sequence[object]) -> Tensor | None:
    """The first tensor in nested sequences. Converting it through NumPy would lose its gradient."""
    if set(map(type, items)) <= {bool, int, float}:
        return None
    found = (_first_tensor(item) if _is_nested(item) else item for item in items)
    return next((item for item in found if isinstance(item, Tensor)), None)


def _stacked(item: Any, dtype: DType | None, default: DType) -> Tensor:
    if _is_nested(item):
        return joining.stack([_stacked(part, dtype, default) for part in item])
    if isinstance(item, int | float | np.integer | np.floating):
        return full((), item, dtype or default)
    return asarray(item, dtype)


def _is_bfloat16(obj: object) -> bool:
    """NumPy has no such dtype: it cannot read PyTorch's, and JAX's is not of a floating kind."""
    return str(getattr(obj, "dtype", "")).endswith("bfloat16")


def _numbers(obj: Any, dtype: DType | None) -> NDArray[Any]:
    if type(obj).__name__ == "MaskedArray" and obj.mask.any():
        raise DTypeError(
            "asarray: a tensor has no masked elements", "give them a value with `filled`"
        )
    if _is_bfloat16(obj):
        obj = obj.float() if hasattr(obj, "float") else np.asarray(obj, np.float32)
    try:
        is_foreign = hasattr(obj, "__dlpack__") and not hasattr(obj, "__array__")
        data = np.from_dlpack(obj) if is_foreign else np.asarray(obj)
    except ValueError as error:
        if "inhomogeneous" not in str(error):
            raise
        raise ShapeError("asarray: the rows differ in length") from None
    if data.dtype.kind == "O" and all(isinstance(item, int | float) for item in data.flat):
        # NumPy keeps an integer past 64 bits as an object, and a float may still hold it.
        dtype = dtype or shared_dtype(*data.flat)
        if dtype in INTEGER and data.size:
            _check_range(data, dtype)
        return data.astype(np.int32 if dtype is DType.int32 else np.float64)
    if data.dtype.kind not in _DTYPE_OF_KIND:
        raise DTypeError(
            f"asarray: expected real numbers, got {type(obj).__name__} of {data.dtype}"
        )
    return data


def _check_range(data: NDArray[Any], dtype: DType, caller: str = "asarray") -> None:
    limits = np.iinfo(dtype.value)
    for extreme in np.array([data.min(), data.max()], data.dtype).tolist():
        if not limits.min - 1 < extreme < limits.max + 1:
            raise DTypeError(f"{caller}: {extreme} does not fit in {dtype}")


@trim_traceback
def from_dlpack(x: object, /, *, device: object = None, copy: bool | None = None) -> Tensor:
    """Makes a tensor from an array in host memory that supports DLPack, such as PyTorch's.

    Args:
        x: The array.
        device: For the array API: `None` or `x.device`, since a process has one device.
        copy: As for `asarray`: the data is copied unless this is `False`.

    Example:
        >>> ht.from_dlpack(np.arange(3)).tolist()
        [0, 1, 2]
    """
    source: Any = x
    if isinstance(x, Tensor) or _is_bfloat16(x):
        return asarray(x, device=device, copy=True)
    return asarray(np.from_dlpack(source), device=device, copy=copy)


@operation
def astype(x: Tensor, /, dtype: DType, *, copy: bool = True, device: object = None) -> Tensor:
    """Converts to another dtype. Floats become integers by rounding towards zero.

    Args:
        x: The tensor.
        dtype: The dtype of the result.
        copy: If `False`, and `x` already has that dtype, returns `x` itself.
        device: For the array API: `None` or `x.device`, since a process has one device.

    Example:
        >>> ht.astype(ht.asarray([-1.7, 2.9]), ht.int32).tolist()
        [-1, 2]
    """
    array_api.check_device(device)
    return Tensor(build.cast(node_of(x), dtype)) if copy or dtype is not x.dtype else x


@operation
def full(
    shape: Sizes, fill_value: Operand, dtype: DType | None = None, *, device: object = None
) -> Tensor:
    """Makes a tensor filled with one value.

    Args:
        shape: The size of each axis, or one size for a vector.
        fill_value: A scalar, or a tensor that broadcasts to `shape`.
        dtype: By default, that of `fill_value`: `float32`, `int32` or `bool` for a Python scalar.
        device: For the array API: `None` or `x.device`, since a process has one device.

    Example:
        >>> ht.full((2,), 7)
        Tensor([7, 7], shape=(2,), dtype=int32)
    """
    array_api.check_device(device)
    return Tensor(as_node(fill_value, as_ints(shape), dtype or shared_dtype(fill_value)))


@operation
def zeros(shape: Sizes, dtype: DType | None = None, *, device: object = None) -> Tensor:
    """Makes a tensor of zeros.

    Args:
        shape: The size of each axis, or one size for a vector.
        dtype: The dtype of the result, `float32` by default.
        device: For the array API: `None` or `x.device`, since a process has one device.

    Example:
        >>> ht.zeros((2, 3)).tolist()
        [[0.0, 0.0, 0.0], [0.0, 0.0, 0.0]]
    """
    return full(shape, 0, dtype or DType.float32, device=device)


@operation
def ones(shape: Sizes, dtype: DType | None = None, *, device: object = None) -> Tensor:
    """Makes a tensor of ones.

    Args:
        shape: The size of each axis, or one size for a vector.
        dtype: The dtype of the result, `float32` by default.
        device: For the array API: `None` or `x.device`, since a process has one device.

    Example:
        >>> ht.ones((2, 3)).tolist()
        [[1.0, 1.0, 1.0], [1.0, 1.0, 1.0]]
    """
    return full(shape, 1, dtype or DType.float32, device=device)


@operation
def empty(shape: Sizes, dtype: DType | None = None, *, device: object = None) -> Tensor:
    """The same as `zeros`. Unlike in NumPy, the contents are defined.

    Args:
        shape: The size of each axis, or one size for a vector.
        dtype: The dtype of the result, `float32` by default.
        device: For the array API: `None` or `x.device`, since a process has one device.

    Example:
        >>> ht.empty((2, 3)).shape
        (2, 3)
    """
    return zeros(shape, dtype, device=device)


@operation
def full_like(
    x: Tensor, /, fill_value: Operand, dtype: DType | None = None, *, device: object = None
) -> Tensor:
    """Makes a tensor of the shape of `x`, filled with one value.

    Args:
        x: The tensor whose shape to take.
        fill_value: A scalar, or a tensor that broadcasts to that shape.
        dtype: The dtype of the result, that of `x` by default.
        device: For the array API: `None` or `x.device`, since a process has one device.

    Example:
        >>> ht.full_like(ht.arange(3), 7).tolist()
        [7, 7, 7]
    """
    return full(x.shape, fill_value, dtype or x.dtype, device=device)


@operation
def zeros_like(x: Tensor, /, dtype: DType | None = None, *, device: object = None) -> Tensor:
    """Makes a tensor of zeros in the shape of `x`.

    Args:
        x: The tensor whose shape to take.
        dtype: The dtype of the result, that of `x` by default.
        device: For the array API: `None` or `x.device`, since a process has one device.

    Example:
        >>> ht.zeros_like(ht.arange(3)).tolist()
        [0, 0, 0]
    """
    return full_like(x, 0, dtype, device=device)


@operation
def ones_like(x: Tensor, /, dtype: DType | None = None, *, device: object = None) -> Tensor:
    """Makes a tensor of ones in the shape of `x`.

    Args:
        x: The tensor whose shape to take.
        dtype: The dtype of the result, that of `x` by default.
        device: For the array API: `None` or `x.device`, since a process has one device.

    Example:
        >>> ht.ones_like(ht.arange(3)).tolist()
        [1, 1, 1]
    """
    return full_like(x, 1, dtype, device=device)


@operation
def empty_like(x: Tensor, /, dtype: DType | None = None, *, device: object = None) -> Tensor:
    """The same as `zeros_like`. Unlike in NumPy, the contents are defined.

    Args:
        x: The tensor whose shape to take.
        dtype: The dtype of the result, that of `x` by default.
        device: For the array API: `None` or `x.device`, since a process has one device.

    Example:
        >>> ht.empty_like(ht.arange(3)).shape
        (3,)
    """
    return full_like(x, 0, dtype, device=device)


@operation
def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: object = None,
) -> Tensor:
    """Makes a vector of the numbers in `range(start, stop, step)`, which may be floats.

    Args:
        start: The first number. Given alone, it is `stop`, and the count starts at 0.
        stop: The end of the range, which is left out.
        step: The distance between numbers. It may be negative, but not 0.
        dtype: By default, `float32` if any argument is a float, and otherwise `int32`.
        device: For the array API: `None` or `x.device`, since a process has one device.

    Example:
        >>> ht.arange(3).tolist()
        [0, 1, 2]
        >>> ht.arange(1, 2, 0.25).tolist()
        [1.0, 1.25, 1.5, 1.75]
    """
    array_api.check_device(device)
    start, stop = (0, start) if stop is None else (start, stop)
    if step == 0:
        raise ShapeError("arange: the step cannot be 0")
    if not all(map(math.isfinite, (start, stop, step))):
        raise ShapeError(f"arange: cannot count from {start} to {stop} in steps of {step}")
    dtype = dtype or shared_dtype(start, stop, step)
    if start % 1 or step % 1:
        count = math.ceil((float(stop) - float(start)) / float(step))
        return _range_on_host(start, step, count, dtype)
    numbers = range(int(start), math.ceil(stop) if step > 0 else math.floor(stop), int(step))
    if not numbers:
        return zeros(0, dtype)
    ends = (numbers[0], numbers[-1])
    if dtype in INTEGER:
        _check_range(np.array(ends), dtype, "arange")
    elif max(map(abs, ends)) >= 2**31:
        return _range_on_host(start, step, len(numbers), dtype)
    check_positions(len(numbers))
    # Both ends fit, so arithmetic that wraps around gives every value exactly.
    start, step = ((int(n) + 2**31) % 2**32 - 2**31 for n in (start, step))
    values = Tensor(build.iota(len(numbers)))
    values = values if step == 1 else values * step
    return (values if start == 0 else values + start).astype(dtype)


def _range_on_host(start: float, step: float, count: int, dtype: DType) -> Tensor:
    """Computes in `float64`, which the device lacks, so that each value is rounded once."""
    check_positions(count)
    return asarray(np.arange(count) * float(step) + float(start), dtype)


@operation
def linspace(
    start: float,
    stop: float,
    /,
    num: int,
    *,
    dtype: DType | None = None,
    device: object = None,
    endpoint: bool = True,
) -> Tensor:
    """Makes a vector of evenly spaced numbers.

    Args:
        start: The first number.
        stop: The end of the interval.
        num: How many numbers to make. Unlike in NumPy, there is no default.
        dtype: The dtype of the result, `float32` by default. An integer dtype rounds down.
        device: For the array API: `None` or `x.device`, since a process has one device.
        endpoint: Whether `stop` is the last number, or lies one step beyond it.

    Example:
        >>> ht.linspace(0, 1, 5).tolist()
        [0.0, 0.25, 0.5, 0.75, 1.0]
    """
    # The spacing is worked out in 64 bits, which the device lacks, so that both ends are exact.
    numbers = np.linspace(float(start), float(stop), num, endpoint=endpoint)
    return asarray(
        np.floor(numbers) if dtype in INTEGER else numbers, dtype or DType.float32, device=device
    )


@operation
def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DType | None = None,
    device: object = None,
) -> Tensor:
    """Makes a matrix `n_rows n_cols` with ones on one diagonal, and zeros elsewhere.

    Args:
        n_rows: The number of rows.
        n_cols: The number of columns, `n_rows` by default.
        k: The diagonal: 0 is the main one, and positive ones lie above it.
        dtype: The dtype of the result, `float32` by default.
        device: For the array API: `None` or `x.device`, since a process has one device.

    Example:
        >>> ht.eye(2, 3, k=1).tolist()
        [[0.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
    """
    shape = (int(n_rows), int(n_rows if n_cols is None else n_cols))
    return astype(_diagonals(Function.EQUAL, shape, k), dtype or DType.float32, device=device)


@operation
def tril(x: Tensor, /, k: int = 0) -> Tensor:
    """Keeps the lower triangle of each matrix, and zeroes the rest.

    Args:
        x: Matrices, `*batch m n`.
        k: The highest diagonal to keep: 0 is the main one, and positive ones lie above it.

    Example:
        >>> ht.tril(ht.ones((2, 3))).tolist()
        [[1.0, 0.0, 0.0], [1.0, 1.0, 0.0]]
    """
    return binary.where(_diagonals(Function.LESS_EQUAL, x.shape[-2:], k), x, 0)


@operation
def triu(x: Tensor, /, k: int = 0) -> Tensor:
    """Keeps the upper triangle of each matrix, and zeroes the rest.

    Args:
        x: Matrices, `*batch m n`.
        k: The lowest diagonal to keep: 0 is the main one, and positive ones lie above it.

    Example:
        >>> ht.triu(ht.ones((2, 3)), k=1).tolist()
        [[0.0, 1.0, 1.0], [0.0, 0.0, 1.0]]
    """
    return binary.where(_diagonals(Function.LESS, x.shape[-2:], k), 0, x)


def _diagonals(comparison: Function, shape: tuple[int, ...], k: int) -> Tensor:
    """Compares the number of each element's diagonal with `k`."""
    rows, columns = shape
    numbers = arange(columns) - arange(rows).reshape(rows, 1)
    return binary.binary(comparison, numbers, max(-rows, min(k, columns)))


@operation
def meshgrid(*arrays: Tensor, indexing: Literal["xy", "ij"] = "xy") -> tuple[Tensor, ...]:
    """Broadcasts coordinate vectors over the grid that they span.

    Args:
        *arrays: One vector for each axis of the grid.
        indexing: With `"ij"`, as in PyTorch, vectors `m` and `n` give grids `m n`. With `"xy"`, as
            in NumPy, the first two axes are exchanged, which gives `n m`.

    Example:
        >>> xs, ys = ht.meshgrid(ht.arange(3), ht.arange(2))
        >>> xs.tolist(), ys.tolist()
        ([[0, 1, 2], [0, 1, 2]], [[0, 0, 0], [1, 1, 1]])
    """
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = tuple(arrays[axis].size for axis in axes)
    lines = (
        x.reshape(build.replaced((1,) * len(shape), axis, x.size))
        for x, axis in zip(arrays, axes, strict=True)
    )
    return tuple(Tensor(build.broadcast(node_of(line), shape)) for line in lines)
