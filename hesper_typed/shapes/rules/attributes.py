"""The rules of a tensor's attributes and conversions: `shape`, `len`, `item` and the like."""

from hesper_typed.shapes.dtypes import BOOLEAN, FLOATING, INTEGER
from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.hints import passes
from hesper_typed.shapes.promotion import require
from hesper_typed.shapes.readers import read_spread_tensors, read_tensor, unread
from hesper_typed.shapes.rule import rule
from hesper_typed.shapes.size import UNKNOWN, Size
from hesper_typed.shapes.values import OPAQUE, Many, TensorType, Value


class ScalarError(ShapeError, TypeError):
    """A scalar was taken for a sequence, or the reverse. Libraries expect a `TypeError` here."""


@rule("Tensor.shape", x=read_tensor)
def shape(x: TensorType) -> Value:
    return tuple(a.with_provenance(None) if isinstance(a, Size) else a for a in x.shape)


@rule("Tensor.dtype", x=read_tensor)
def dtype(x: TensorType) -> Value:
    return x.dtypes


@rule("Tensor.ndim", x=read_tensor)
def rank(x: TensorType) -> Size:
    return UNKNOWN if x.shape.rank is None else Size.of(x.shape.rank)


@rule("Tensor.size", x=read_tensor)
def count(x: TensorType) -> Size:
    return x.shape.count


@rule("Tensor.__len__", called="len", x=read_tensor)
def length(x: TensorType) -> Size:
    return rows(x).length


@rule("Tensor.__iter__", called="iter", x=read_tensor)
def rows(x: TensorType) -> Many:
    if x.shape.rank == 0:
        raise ScalarError(f"{x.shape} has rank 0, and so no first axis")
    (first,), rest = x.shape.split_first(1)
    return Many(x.with_shape(rest), first)


@rule("Tensor.copy", "Tensor.__copy__", x=read_tensor)
def copied(x: TensorType) -> TensorType:
    return x


@rule("Tensor.to_device", x=read_tensor, device=unread, stream=unread)
def on_device(x: TensorType, device: object, *, stream: object = ...) -> TensorType:
    return x


@rule("Tensor.item", x=read_tensor)
def item(x: TensorType) -> Value:
    """A stand-in of the Python type that the one element has."""
    _require_one_element(x)
    stand_ins: dict[frozenset[object], Value] = {FLOATING: 0.0, INTEGER: UNKNOWN, BOOLEAN: False}
    return next((value for family, value in stand_ins.items() if x.dtypes <= family), OPAQUE)


@rule("Tensor.__float__", called="float", x=read_tensor)
@rule("Tensor.__int__", called="int", x=read_tensor)
def number(x: TensorType) -> Value:
    _require_one_element(x)
    return OPAQUE


@rule("Tensor.__index__", called="index", x=read_tensor)
def integer(x: TensorType) -> Value:
    """Only a scalar is an index: NumPy would take `a[x]` for `a[int(x)]`, and drop `x`'s axes."""
    if x.shape.sizes:
        hint = "use `int(x)` for its one element" if passes(number, x) else None
        raise ScalarError(f"expected a scalar, got {x.shape}", hint)
    return number(require(x, INTEGER))


@rule("Tensor.__bool__", called="bool", x=read_tensor)
def truth(x: TensorType) -> Value:
    _require_one_element(x, "use `.any()` or `.all()`")
    return OPAQUE


def _require_one_element(x: TensorType, hint: str | None = None) -> None:
    if any(size.conflicts_with(1) for size in x.shape.sizes):
        raise ShapeError(f"expected one element, got {x.shape}", hint)


@rule("eval", tensors=read_spread_tensors)
def evaluated(*tensors: object) -> None:
    return None
