"""Operations that make a tensor from sizes and Python values."""

from functools import reduce
from typing import Final

from hesper_typed.shapes.dtypes import BOOLEAN, FLOATING, INTEGER, NUMERIC, DTypes, describe
from hesper_typed.shapes.errors import DTypeError, ShapeError
from hesper_typed.shapes.promotion import FLOAT32, INT32, common_dtypes, default_dtypes, require
from hesper_typed.shapes.readers import (
    optional,
    read_dtype,
    read_number,
    read_operand,
    read_size,
    read_sizes,
    read_spread_tensors,
    read_tensor,
    read_text,
    unread,
)
from hesper_typed.shapes.rule import rule
from hesper_typed.shapes.shape import Batch, Shape, agree, stretch
from hesper_typed.shapes.size import UNKNOWN, Size
from hesper_typed.shapes.slicing import step_count
from hesper_typed.shapes.values import ANY_TENSOR, Many, Operand, TensorType, Value

_DTYPE: Final = optional(read_dtype)
_ONE: Final = Size.of(1)
_SCALAR: Final = Shape()


def new_shape(shape: Shape) -> Shape:
    if any(size.value is not None and size.value < 0 for size in shape.sizes):
        raise ShapeError(f"{shape} has a negative size")
    return shape


def _asked(dtype: DTypes, allowed: DTypes) -> DTypes:
    """The argument `dtype`, narrowed to those that the operation can make."""
    if not dtype & allowed:
        raise DTypeError(f"`dtype` has to be {describe(allowed)}, not {describe(dtype)}")
    return dtype & allowed


def read_data(value: Value) -> TensorType:
    """What `asarray` makes of a tensor, a scalar, or sequences of them."""
    if isinstance(value, Many):
        row = read_data(value.item)
        return row.with_shape(Shape((value.length, *row.shape)))
    if isinstance(value, Size | float | bool):
        return TensorType(Shape(), default_dtypes([value]))
    if not isinstance(value, tuple):
        return read_tensor(value)
    if not value:
        return TensorType(Shape([0]), FLOAT32)
    rows = [read_data(item) for item in value]
    if any(row.shape.conflicts_with(rows[0].shape) for row in rows):
        raise ShapeError("the rows differ in length")
    families = {row.dtypes for row in rows}
    # Python's numbers mix as they do in NumPy, and one that is not known may be a float.
    is_mixed = FLOAT32 in families and families <= {FLOAT32, INT32, BOOLEAN}
    dtypes = FLOAT32 if is_mixed else frozenset().union(*families)
    length = UNKNOWN if any(isinstance(item, Batch) for item in value) else len(value)
    return TensorType(Shape((length, *reduce(agree, (row.shape for row in rows)))), dtypes)


@rule("asarray", obj=read_data, dtype=_DTYPE, device=unread, copy=unread)
def from_data(
    obj: TensorType, dtype: DTypes | None = None, *, device: object = ..., copy: object = ...
) -> TensorType:
    return obj.with_dtypes(dtype or obj.dtypes)


@rule("from_dlpack", x=read_tensor, device=unread, copy=unread)
def from_other_library(x: TensorType, *, device: object = ..., copy: object = ...) -> TensorType:
    return x


@rule("zeros", "ones", "empty", shape=read_sizes, dtype=_DTYPE, device=unread)
def filled(shape: Shape, dtype: DTypes | None = None, *, device: object = ...) -> TensorType:
    return TensorType(new_shape(shape), dtype or FLOAT32)


@rule("full", shape=read_sizes, fill_value=read_operand, dtype=_DTYPE, device=unread)
def filled_with(
    shape: Shape, fill_value: Operand, dtype: DTypes | None = None, *, device: object = ...
) -> TensorType:
    result = TensorType(new_shape(shape), dtype or common_dtypes([fill_value]))
    if isinstance(fill_value, TensorType):
        stretch(fill_value.shape, shape)
        return result
    return result.with_dtypes(common_dtypes((result, fill_value)))


@rule("zeros_like", "ones_like", "empty_like", x=read_tensor, dtype=_DTYPE, device=unread)
def filled_like(x: TensorType, dtype: DTypes | None = None, *, device: object = ...) -> TensorType:
    return x.with_dtypes(dtype or x.dtypes)


@rule("full_like", x=read_tensor, fill_value=read_operand, dtype=_DTYPE, device=unread)
def filled_like_with(
    x: TensorType, fill_value: Operand, dtype: DTypes | None = None, *, device: object = ...
) -> TensorType:
    return filled_with(x.shape, fill_value, dtype or x.dtypes)


@rule(
    "arange",
    start=read_number,
    stop=optional(read_number),
    step=read_number,
    dtype=_DTYPE,
    device=unread,
)
def counted(
    start: Operand,
    stop: Operand | None = None,
    step: Operand = _ONE,
    *,
    dtype: DTypes | None = None,
    device: object = ...,
) -> TensorType:
    first, end = (Size.of(0), start) if stop is None else (start, stop)
    if isinstance(step, Size) and step.value == 0:
        raise ShapeError("the step cannot be 0")
    if dtype is not None:
        _asked(dtype, NUMERIC)
    if isinstance(first, Size) and isinstance(end, Size) and isinstance(step, Size):
        length = step_count((end - first) * step.sign, step * step.sign) if step.sign else UNKNOWN
        return TensorType(Shape([length]), dtype or INT32)
    is_floating = any(isinstance(number, float) for number in (first, end, step))
    return TensorType(Shape([UNKNOWN]), dtype or (FLOAT32 if is_floating else FLOAT32 | INT32))


@rule(
    "linspace",
    start=read_number,
    stop=read_number,
    num=read_size,
    dtype=_DTYPE,
    device=unread,
    endpoint=unread,
)
def spaced(
    start: Operand,
    stop: Operand,
    num: Size,
    *,
    dtype: DTypes | None = None,
    device: object = ...,
    endpoint: object = ...,
) -> TensorType:
    return filled(Shape([num]), _asked(dtype or FLOAT32, NUMERIC))


@rule("eye", n_rows=read_size, n_cols=optional(read_size), k=read_size, dtype=_DTYPE, device=unread)
def identity(
    n_rows: Size,
    n_cols: Size | None = None,
    *,
    k: Size = UNKNOWN,
    dtype: DTypes | None = None,
    device: object = ...,
) -> TensorType:
    return filled(Shape([n_rows, n_cols or n_rows]), dtype)


@rule("tril", "triu", x=read_tensor, k=read_size)
def triangle(x: TensorType, k: Size = UNKNOWN) -> TensorType:
    x.shape.split_last(2)
    return x


@rule("meshgrid", arrays=read_spread_tensors, indexing=read_text)
def grids(*arrays: tuple[TensorType, ...] | Many, indexing: str | None = "xy") -> Value:
    vectors = arrays[0] if arrays else ()
    if isinstance(vectors, Many):
        return Many(ANY_TENSOR)
    if indexing not in ("xy", "ij", None):
        raise ShapeError(f'indexing must be "xy" or "ij", not {indexing!r}')
    for vector in vectors:
        if vector.shape.differs_from(Shape([UNKNOWN])) and vector.shape.rank is not None:
            raise ShapeError(f"expected vectors, got {vector.shape}")
    sizes = [vector.shape.count for vector in vectors]
    if indexing != "ij" and len(sizes) > 1:
        sizes[:2] = sizes[1::-1] if indexing == "xy" else [sizes[0].common(sizes[1])] * 2
    return tuple(vector.with_shape(Shape(sizes)) for vector in vectors)


@rule("normal", shape=read_sizes, dtype=_DTYPE, mean=read_number, std=read_number)
def normal(
    shape: Shape = _SCALAR, dtype: DTypes | None = None, *, mean: object = ..., std: object = ...
) -> TensorType:
    return filled(shape, _asked(dtype or FLOAT32, FLOATING))


@rule("uniform", shape=read_sizes, low=read_number, high=read_number, dtype=_DTYPE)
def uniform(
    shape: Shape = _SCALAR, low: Operand = 0.0, high: Operand = 1.0, *, dtype: DTypes | None = None
) -> TensorType:
    return normal(shape, dtype)


@rule("randint", low=read_size, high=read_size, shape=read_sizes, dtype=_DTYPE)
def integers(
    low: Size, high: Size, shape: Shape = _SCALAR, *, dtype: DTypes | None = None
) -> TensorType:
    if (high - low).value is not None and (high - low).sign != 1:
        raise ShapeError(f"there is no integer from {low} and below {high}")
    result = filled(shape, _asked(dtype or INT32, INTEGER))
    return result.with_dtypes(common_dtypes((result, low, high - 1), INTEGER))


@rule("permutation", n=read_size, dtype=_DTYPE)
def permutation(n: Size, *, dtype: DTypes | None = None) -> TensorType:
    return filled(Shape([n]), _asked(dtype or INT32, INTEGER))


@rule("categorical", logits=read_tensor, dtype=_DTYPE)
def categories(logits: TensorType, *, dtype: DTypes | None = None) -> TensorType:
    batch, (classes,) = require(logits, FLOATING).shape.split_last(1)
    if classes.value == 0:
        raise ShapeError(f"{logits.shape} has no class to draw")
    return TensorType(batch, _asked(dtype or INT32, INTEGER))
