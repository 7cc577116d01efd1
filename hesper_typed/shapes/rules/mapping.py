"""The rules of `map`, whose function decides the dtype, and of the axis that `vmap` maps."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.readers import read_tensors, unread
from hesper_typed.shapes.rule import rule
from hesper_typed.shapes.shape import Shape, broadcast
from hesper_typed.shapes.size import UNKNOWN, Size
from hesper_typed.shapes.values import TensorType


@rule("map", function=unread, operands=read_tensors)
def at_each_position(function: object, *operands: TensorType) -> TensorType:
    """The operands broadcast."""
    if not operands:
        raise ShapeError("there is no tensor to apply the function to")
    return TensorType(reduce(broadcast, (operand.shape for operand in operands)))


class MappedAxis(NamedTuple):
    """The axis of examples in a tensor, which is part of the argument `name`."""

    name: str
    shape: Shape
    axis: Size

    def example(self) -> Shape:
        """The shape of one example."""
        try:
            return self.shape.replace(self.axis)
        except ShapeError:
            raise ShapeError(
                f"vmap: axis {self.axis} is out of range for {self.shape}, in {self.name}"
            ) from None


def count_examples(axes: Sequence[MappedAxis]) -> Size:
    """The size that all the axes must have."""
    first, size = None, UNKNOWN
    for each in axes:
        if first is not None and size.conflicts_with(each.shape[each.axis]):
            raise ShapeError(
                f"vmap: {first.name} has {size} examples on axis {first.axis}, but {each.name} "
                f"has {each.shape[each.axis]} on axis {each.axis}"
            )
        if not size.is_known:
            first, size = each, each.shape[each.axis]
    return size


def stacked_shape(shape: Shape, axis: Size, count: Size) -> Shape:
    try:
        return shape.insert(axis, count)
    except ShapeError as error:
        raise ShapeError(f"vmap: {error}") from None


def check_entries(entries: int, arguments: int) -> None:
    if entries != arguments:
        raise ShapeError(
            f"vmap: `in_axes` has {entries} entries, for {arguments} positional arguments"
        )


def no_axis(name: str, kind: str) -> ShapeError:
    return ShapeError(
        f"vmap: {name} is {kind}, which has no tensor to map over",
        "give it `None` in `in_axes`, or make a tensor with `ht.asarray`",
    )
