"""WGSL's scalar and vector types."""

from typing import Final, NamedTuple

from hesper_typed.shapes.dtypes import FLOATING, INTEGER, DType

_SCALAR_NAMES: Final = {
    DType.float32: "f32",
    DType.float16: "f16",
    DType.int32: "i32",
    DType.uint32: "u32",
    DType.bool: "bool",
}


class Type(NamedTuple):
    """A scalar, or a vector of two to four lanes. It prints as WGSL spells it."""

    dtype: DType
    lanes: int = 1

    @property
    def scalar(self) -> "Type":
        return Type(self.dtype)

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOATING

    @property
    def is_integer(self) -> bool:
        return self.dtype in INTEGER

    def with_dtype(self, dtype: DType) -> "Type":
        return Type(dtype, self.lanes)

    def with_lanes(self, lanes: int) -> "Type":
        return Type(self.dtype, lanes)

    def __repr__(self) -> str:
        name = _SCALAR_NAMES[self.dtype]
        return name if self.lanes == 1 else f"vec{self.lanes}<{name}>"


F32: Final = Type(DType.float32)
F16: Final = Type(DType.float16)
I32: Final = Type(DType.int32)
U32: Final = Type(DType.uint32)
BOOL: Final = Type(DType.bool)
