"""Element types, and sets of them for a dtype that is known only in part."""

from enum import Enum
from typing import Final, TypeAlias


class DType(Enum):
    """The type of a tensor's elements. The value is NumPy's name for it."""

    float32 = "float32"
    float16 = "float16"
    int32 = "int32"
    uint32 = "uint32"
    bool = "bool"

    @property
    def itemsize(self) -> int:
        """Bytes per element, as NumPy counts them."""
        return {"float16": 2, "bool": 1}.get(self.value, 4)

    def __repr__(self) -> str:
        return self.value

    __str__ = __repr__


DTypes: TypeAlias = frozenset[DType]
"""The dtypes that a tensor may have. At run time there is exactly one."""

ANY_DTYPE: Final[DTypes] = frozenset(DType)
FLOATING: Final[DTypes] = frozenset({DType.float32, DType.float16})
INTEGER: Final[DTypes] = frozenset({DType.int32, DType.uint32})
BOOLEAN: Final[DTypes] = frozenset({DType.bool})
NUMERIC: Final[DTypes] = FLOATING | INTEGER


def exactly(dtype: DType) -> DTypes:
    return frozenset({dtype})


def no_tensor_is(name: str) -> str:
    """What to say of a dtype that other libraries have."""
    return f"no tensor is {name}: the dtypes are {', '.join(map(str, DType))}"


def describe(dtypes: DTypes) -> str:
    """`float32` for one dtype, `floating` for a family."""
    families = {
        ANY_DTYPE: "any dtype",
        FLOATING: "floating",
        INTEGER: "integer",
        NUMERIC: "numeric",
    }
    return families.get(dtypes) or " or ".join(str(dtype) for dtype in DType if dtype in dtypes)
