"""The array API standard's dtype functions and inspection namespace."""

import operator
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from types import ModuleType
from typing import Final, TypeAlias

import numpy as np

from hesper_typed.shapes.dtypes import BOOLEAN, FLOATING, INTEGER, NUMERIC, DType, exactly
from hesper_typed.shapes.errors import DTypeError
from hesper_typed.shapes.rules.creation import new_shape
from hesper_typed.shapes.shape import MAX_RANK, Shape, broadcast
from hesper_typed.tensor.core import Tensor
from hesper_typed.tensor.operands import Scalar
from hesper_typed.tensor.operation import check, trim_traceback

__array_api_version__: Final = "2025.12"
DEVICE: Final = "default"

Kind: TypeAlias = DType | str | tuple[DType | str, ...]

_VERSIONS: Final = (None, "2021.12", "2022.12", "2023.12", "2024.12", __array_api_version__)
_KINDS: Final = {
    "bool": BOOLEAN,
    "signed integer": exactly(DType.int32),
    "unsigned integer": exactly(DType.uint32),
    "integral": INTEGER,
    "real floating": FLOATING,
    "complex floating": frozenset[DType](),
    "numeric": NUMERIC,
}


def namespace(api_version: str | None) -> ModuleType:
    if api_version not in _VERSIONS:
        raise ValueError(f"the array API version {api_version!r} is not supported")
    return sys.modules["hesper_typed"]


def check_device(device: object) -> None:
    if device is not None and device != DEVICE:
        raise ValueError(
            f"there is no device {device!r}: a process has one, which HESPER_DEVICE chooses"
        )


@dataclass(frozen=True)
class FloatLimits:
    """What `finfo` gives. `min` is the most negative finite value."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


@dataclass(frozen=True)
class IntegerLimits:
    """What `iinfo` gives."""

    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(x: DType | Tensor) -> DType:
    if not isinstance(x, DType | Tensor):
        raise DTypeError(f"expected a dtype such as ht.float32, or a tensor, got {x!r}")
    return x if isinstance(x, DType) else x.dtype


@trim_traceback
def finfo(type: DType | Tensor, /) -> FloatLimits:
    """The range and precision of a floating dtype."""
    if (dtype := _dtype_of(type)) not in FLOATING:
        raise DTypeError(f"finfo: expected floating, got {dtype}", "use `iinfo` for integers")
    limits = np.finfo(dtype.value)
    numbers = (limits.eps, limits.max, limits.min, limits.smallest_normal)
    eps, largest, lowest, smallest_normal = map(float, numbers)
    return FloatLimits(limits.bits, eps, largest, lowest, smallest_normal, dtype)


@trim_traceback
def iinfo(type: DType | Tensor, /) -> IntegerLimits:
    """The range of an integer dtype."""
    if (dtype := _dtype_of(type)) not in INTEGER:
        raise DTypeError(f"iinfo: expected integer, got {dtype}", "use `finfo` for floats")
    limits = np.iinfo(dtype.value)
    return IntegerLimits(limits.bits, limits.max, limits.min, dtype)


@trim_traceback
def isdtype(dtype: DType, kind: Kind) -> bool:
    """Whether a dtype is of a given kind.

    Args:
        dtype: The dtype to test.
        kind: A dtype, or `"bool"`, `"signed integer"`, `"unsigned integer"`, `"integral"`,
            `"real floating"`, `"complex floating"` or `"numeric"`, or a tuple of alternatives.

    Example:
        >>> ht.isdtype(ht.uint32, "integral")
        True
    """
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if isinstance(kind, str) and kind not in _KINDS:
        raise ValueError(f"isdtype: the kinds are {', '.join(_KINDS)}, not {kind!r}")
    return _dtype_of(dtype) in (_KINDS[kind] if isinstance(kind, str) else {_dtype_of(kind)})


@trim_traceback
def can_cast(from_: DType | Tensor, to: DType, /) -> bool:
    """Whether `from_` converts to `to` implicitly. Unlike in NumPy, only equal dtypes do."""
    return _dtype_of(from_) is _dtype_of(to)


@trim_traceback
def result_type(*arrays_and_dtypes: DType | Tensor | Scalar) -> DType:
    """The dtype of an operation on tensors of these dtypes and these scalars."""
    dtypes = {_dtype_of(x) for x in arrays_and_dtypes if isinstance(x, DType | Tensor)}
    if len(dtypes) != 1:
        found = " with ".join(sorted(map(str, dtypes))) or "none"
        raise DTypeError(f"result_type: expected one dtype, got {found}")
    (dtype,) = dtypes
    for scalar in arrays_and_dtypes:
        if not isinstance(scalar, DType | Tensor):
            check("full", (), scalar, dtype)
    return dtype


@trim_traceback
def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    """The shape that tensors of these shapes broadcast to."""
    given = (new_shape(Shape(map(operator.index, shape))) for shape in shapes)
    result = reduce(broadcast, given, Shape())
    return tuple(size.value or 0 for size in result.sizes)


class NamespaceInfo:
    """What `__array_namespace_info__` gives: what this implementation of the standard offers."""

    def capabilities(self) -> dict[str, bool | int]:
        """The optional parts of the standard that work, and the highest rank."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> str:
        """The value of every `x.device`."""
        return DEVICE

    def devices(self) -> tuple[str, ...]:
        """The one device of the process."""
        return (DEVICE,)

    def default_dtypes(self, *, device: object = None) -> dict[str, DType]:
        """The default dtype of each kind.

        Args:
            device: For the array API: `None` or `x.device`, since a process has one device.

        Example:
            >>> ht.__array_namespace_info__().default_dtypes()["integral"] is ht.int32
            True
        """
        check_device(device)
        return {"real floating": DType.float32, "integral": DType.int32, "indexing": DType.int32}

    def dtypes(self, *, device: object = None, kind: Kind | None = None) -> dict[str, DType]:
        """The supported dtypes by name, without `float16`, which the standard lacks.

        Args:
            device: For the array API: `None` or `x.device`, since a process has one device.
            kind: Lists only the dtypes of this kind, as for `isdtype`.

        Example:
            >>> sorted(ht.__array_namespace_info__().dtypes(kind="integral"))
            ['int32', 'uint32']
        """
        check_device(device)
        listed = (dtype for dtype in DType if dtype is not DType.float16)
        return {dtype.value: dtype for dtype in listed if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> NamespaceInfo:
    """The dtypes, devices and capabilities, for libraries that are written to the standard."""
    return NamespaceInfo()
