"""The public names of `hesper_typed`."""

from hesper_typed.shapes.dtypes import DType
from hesper_typed.shapes.errors import DTypeError, ShapeError

__all__ = ["DType", "DTypeError", "ShapeError"]
