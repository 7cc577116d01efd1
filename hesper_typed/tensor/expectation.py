"""`x.expect("n 784")` at run time."""

from types import FrameType

from hesper_typed.shapes.binding import Annotation, Bindings, Claim
from hesper_typed.shapes.dtypes import ANY_DTYPE, DType, exactly
from hesper_typed.shapes.pattern import parse
from hesper_typed.shapes.shape import Shape
from hesper_typed.shapes.values import TensorType


def check_shape(shape: tuple[int, ...], dtype: DType, text: str, caller: FrameType) -> None:
    tensor = TensorType(Shape(shape), exactly(dtype))
    Bindings().check([Claim("expect", Annotation(parse(text), ANY_DTYPE), tensor)])
