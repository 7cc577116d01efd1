"""The rules of reshapes, transposes and broadcasts."""

from typing import Final

from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.findings import is_collecting, report
from hesper_typed.shapes.hints import passes
from hesper_typed.shapes.order import scrambled_axes, unrounded
from hesper_typed.shapes.provenance import folded, skewed, transposed, with_folds
from hesper_typed.shapes.readers import (
    FIRST,
    LAST,
    optional,
    read_size,
    read_sizes,
    read_spread_sizes,
    read_spread_tensors,
    read_tensor,
    unread,
)
from hesper_typed.shapes.rule import rule
from hesper_typed.shapes.rules.creation import new_shape
from hesper_typed.shapes.rules.elementwise import broadcast_operands
from hesper_typed.shapes.shape import ANY_SHAPE, Batch, Shape, stretch, unknown_sizes
from hesper_typed.shapes.size import UNKNOWN, Size, product
from hesper_typed.shapes.solver import SOLVER
from hesper_typed.shapes.values import ANY_TENSOR, Many, TensorType, Value

_FIRST_AXIS: Final = Shape([0])


@rule("reshape", x=read_tensor, shape=read_sizes, copy=unread)
def reshaped(x: TensorType, shape: Shape, *, copy: object = ...) -> TensorType:
    """Any shape with as many elements. One size may be -1, and is then worked out."""
    rest = new_shape(Shape(axis for axis in shape if axis != LAST))
    if len(shape.axes) - len(rest.axes) > 1:
        raise ShapeError(f"only one size of {shape} may be -1")
    old, new = x.shape, shape
    if rest != shape:
        left_over = _left_over(old, shape, rest.count)
        new = Shape(left_over if axis == LAST else axis for axis in shape)
    elif counts_conflict(old.count, new.count) or _overflows(old, new):
        before, after = (_known_count(side) for side in (old, new))
        raise ShapeError(f"cannot reshape {old} to {new}: {before} elements are not {after}")
    if not is_collecting():
        return x.with_shape(new)
    if (solver := SOLVER.get()) is not None:
        old, new, shape = map(solver.resolve, (old, new, shape))
    if (shifted := skewed(old, new)) is not None:
        return x.with_shape(shifted)
    if axes := scrambled_axes(old, new, shape):
        problem = f"reshape: {old} to {new} scrambles the axes"
        report("shape-order", f"{problem}, since {_order_reason(old, *axes)}")
    return x.with_shape(with_folds(old, new))


def _overflows(old: Shape, new: Shape) -> bool:
    """Whatever is unknown of `old`, its literal axes have to divide a literal count."""
    literal, count = product(size for size in old.sizes if size.value), new.count
    return count.value is not None and bool((count % literal).value)


def _order_reason(shape: Shape, old: Size, new: Size) -> str:
    if old.names and old.names == new.names and old in shape.axes:
        rest = Shape(shape.axes[shape.axes.index(old) + 1 :])
        return f"each of the {old} has {rest.count} elements"
    return f"{old} and {new} are out of step; move them into order with `swapaxes` or `transpose`"


def counts_conflict(old: Size, new: Size) -> bool:
    if not (old.is_known and new.is_known) and old.normal and new.normal:
        # A size that is not known still cancels against itself.
        ratio = old.normal.divided_by(new.normal)
        if ratio is not None and not ratio.atoms:
            return ratio.constant != 1
    return (old.value is not None or unrounded(old) != unrounded(new)) and old.conflicts_with(new)


def _known_count(shape: Shape) -> Size:
    return Shape(axis for axis in shape if Shape([axis]).is_known).count


def _left_over(old: Shape, new: Shape, given: Size) -> Size:
    size = quotient(old.count, given)
    if size is None:
        raise ShapeError(
            f"cannot reshape {old} to {new}: {old.count} elements do not divide by {given}"
        )
    return size


def quotient(size: Size, divisor: Size) -> Size | None:
    """`size // divisor` in its simplest form, or None if there is known to be a remainder."""
    if divisor.value == 0 or (size % divisor).value:
        return None
    rounded = size // divisor
    if size.normal is None or divisor.normal is None or not rounded.is_known:
        return rounded
    even = size.normal.divided_by(divisor.normal)
    if even is not None and even.is_integral:
        return Size(even)
    # `b 6` as `b 4 -1` leaves the same fraction whatever `b` is.
    return None if even is not None and not even.atoms else rounded


@rule("Tensor.reshape", x=read_tensor, shape=read_spread_sizes)
def reshaped_by_method(x: TensorType, *shape: Shape) -> TensorType:
    return reshaped(x, shape[0] if shape else Shape())


@rule("flatten", "Tensor.flatten", x=read_tensor, start=read_size, end=read_size)
def flattened(x: TensorType, start: Size = FIRST, end: Size = LAST) -> TensorType:
    """Merges the axes from `start` to `end`, both included."""
    shape = x.shape if x.shape.axes else Shape([1])
    first = 0 if start == FIRST else shape.position(start)
    last = len(shape.axes) - 1 if end == LAST else shape.position(end)
    if first is None or last is None:
        if start.value is not None and start.value >= 0 and end == LAST:
            return x.with_shape(Shape((*shape.split_first(start.value)[0], UNKNOWN)))
        return x.with_shape(ANY_SHAPE)
    if first > last:
        raise ShapeError(f"axis {start} of {shape} comes after axis {end}")
    parts = Shape(shape.axes[first : last + 1])
    merged = parts.count if parts.rank is None else folded(parts.count, *parts.sizes)
    return x.with_shape(Shape((*shape.axes[:first], merged, *shape.axes[last + 1 :])))


@rule("permute_dims", x=read_tensor, axes=read_sizes)
def permuted(x: TensorType, axes: Shape) -> TensorType:
    if axes.rank is None:
        return x.with_shape(x.shape.blurred())
    if axes.rank < len(x.shape.sizes) or x.shape.rank not in (None, axes.rank):
        is_swap = axes.rank == 2 and passes(swapped, x, *axes.sizes)
        hint = "to exchange two, use `swapaxes`" if is_swap else None
        raise ShapeError(f"{axes.axes} is not an order of all the axes of {x.shape}", hint)
    shape = x.shape.unfolded(axes.rank, is_whole=True).with_rank(axes.rank)
    shape.positions(axes)
    return x.with_shape(transposed(shape, Shape(shape[axis] for axis in axes.sizes)))


@rule("Tensor.transpose", x=read_tensor, axes=read_spread_sizes)
def transposed_by_method(x: TensorType, *axes: Shape) -> TensorType:
    """With no axes, reverses them all."""
    if axes:
        return permuted(x, axes[0])
    return x.with_shape(Shape(Batch() if isinstance(a, Batch) else a for a in x.shape.axes[::-1]))


@rule("swapaxes", "Tensor.swapaxes", x=read_tensor, axis1=read_size, axis2=read_size)
def swapped(x: TensorType, axis1: Size, axis2: Size) -> TensorType:
    shape = x.shape.unfolded(-min(axis1.value or 0, axis2.value or 0))
    if None in (shape.position(axis1), shape.position(axis2)):
        return x.with_shape(shape.blurred())
    swap = shape.replace(axis1, shape[axis2]).replace(axis2, shape[axis1])
    return x.with_shape(transposed(shape, swap))


@rule("matrix_transpose", x=read_tensor)
@rule("Tensor.mT", x=read_tensor)
def matrices_transposed(x: TensorType) -> TensorType:
    """`*batch m n` gives `*batch n m`."""
    shape = x.shape.unfolded(2)
    batch, (m, n) = shape.split_last(2)
    return x.with_shape(transposed(shape, batch.append(n, m)))


@rule("Tensor.T", x=read_tensor)
def matrix_transposed(x: TensorType) -> TensorType:
    if len(x.shape.sizes) > 2 or x.shape.rank in (0, 1):
        hint = "`.mT` exchanges the last two axes" if len(x.shape.sizes) > 2 else None
        raise ShapeError(f"T: expected a matrix, got {x.shape}", hint)
    return permuted(x, Shape([1, 0]))


@rule("moveaxis", x=read_tensor, source=read_sizes, destination=read_sizes)
def moved(x: TensorType, source: Shape, destination: Shape) -> TensorType:
    if None not in (source.rank, destination.rank) and source.rank != destination.rank:
        raise ShapeError(f"cannot move {source.rank} axes to {destination.rank} places")
    if source.rank == destination.rank == 1:
        x.shape.position(destination[0])
        return x.with_shape(x.shape.replace(source[0]).insert(destination[0], x.shape[source[0]]))
    origins, places = x.shape.positions(source), x.shape.positions(destination)
    if origins is None or places is None or x.shape.rank is None:
        return x.with_shape(x.shape.blurred())
    axes = [axis for index, axis in enumerate(x.shape) if index not in origins]
    for place, origin in sorted(zip(places, origins, strict=True)):
        axes.insert(place, x.shape.axes[origin])
    return x.with_shape(Shape(axes))


@rule("expand_dims", x=read_tensor, axis=read_sizes)
def expanded(x: TensorType, axis: Shape = _FIRST_AXIS) -> TensorType:
    """The axis numbers count in the result."""
    if axis.rank == 1:
        return x.with_shape(x.shape.insert(axis[0], 1))
    if axis.rank is None or x.shape.rank is None:
        return x.with_shape(ANY_SHAPE)
    shape, blank = x.shape, unknown_sizes(x.shape.rank + axis.rank)
    places = blank.positions(axis)
    for place in sorted(places or ()):
        shape = shape.insert(place, 1)
    return x.with_shape(blank if places is None else shape)


@rule("squeeze", "Tensor.squeeze", x=read_tensor, axis=optional(read_sizes))
def squeezed(x: TensorType, axis: Shape | None = None) -> TensorType:
    """With no `axis`, drops each literal 1. If there is none, one of the names must be meant."""
    if axis is None:
        kept = Shape(each for each in x.shape if each != Size.of(1))
        is_meant = kept != x.shape or kept.count.value is not None
        may_shrink = any(size.names and not size.name for size in kept.sizes)  # As `h//2-3` does.
        return x.with_shape(kept if is_meant and kept.is_known and not may_shrink else ANY_SHAPE)
    for number in axis.sizes:
        if x.shape[number].conflicts_with(1):
            raise ShapeError(f"axis {number} of {x.shape} is {x.shape[number]}, not 1")
    return x.with_shape(without_axes(x.shape, axis))


def without_axes(shape: Shape, axes: Shape) -> Shape:
    if axes.rank == 1:
        return shape.replace(axes[0])
    dropped = shape.positions(axes)
    if dropped is not None:
        return Shape(axis for index, axis in enumerate(shape) if index not in dropped)
    if shape.rank is None or axes.rank is None:
        return ANY_SHAPE
    return unknown_sizes(shape.rank - axes.rank)


@rule("broadcast_to", x=read_tensor, shape=read_sizes)
def stretched(x: TensorType, shape: Shape) -> TensorType:
    stretch(x.shape, new_shape(shape))
    return x.with_shape(shape)


@rule("broadcast_arrays", arrays=read_spread_tensors)
def stretched_together(*arrays: tuple[TensorType, ...] | Many) -> Value:
    tensors = arrays[0] if arrays else ()
    if isinstance(tensors, Many):
        return Many(ANY_TENSOR)
    shape = broadcast_operands(*tensors)
    return tuple(x.with_shape(shape) for x in tensors)
