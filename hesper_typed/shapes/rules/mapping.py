"""The rule of `map`, whose function decides the dtype."""

from functools import reduce

from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.readers import read_tensors, unread
from hesper_typed.shapes.rule import rule
from hesper_typed.shapes.shape import broadcast
from hesper_typed.shapes.values import TensorType


@rule("map", function=unread, operands=read_tensors)
def at_each_position(function: object, *operands: TensorType) -> TensorType:
    """The operands broadcast."""
    if not operands:
        raise ShapeError("there is no tensor to apply the function to")
    return TensorType(reduce(broadcast, (operand.shape for operand in operands)))
