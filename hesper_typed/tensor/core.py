"""The `Tensor` class. Its methods and operators are spellings of the array functions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import EllipsisType, ModuleType
from typing import Any, TypeAlias, TypeGuard, Union

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hesper_typed.graph import build
from hesper_typed.graph.quantized import stored
from hesper_typed.runtime import read
from hesper_typed.shapes.dtypes import DType
from hesper_typed.tensor.handle import Handle, assign, node_of
from hesper_typed.tensor.operands import Scalar, Sizes, as_ints
from hesper_typed.tensor.operation import at_callers_line, operation

Operand: TypeAlias = Union["Tensor", Scalar]
Entry: TypeAlias = Union[
    int, np.integer[Any], slice, EllipsisType, "Tensor", NDArray[Any], Sequence[Any], None
]
Index: TypeAlias = Entry | tuple[Entry, ...]


class Tensor(Handle):
    """An array on the device, computed when its value is first read. `ht.asarray` makes one.

    A slice is a value, not a view: `x[i] = v` and `x += v` change `x` and no other tensor.
    """

    __slots__ = ()
    # Makes `np.float32(2) * x` a tensor, where NumPy would read `x` into an array.
    __array_priority__ = 100

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        return node_of(self).shape

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return node_of(self).dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return node_of(self).ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return node_of(self).size

    @property
    def nbytes(self) -> int:
        """The size of the data, packed if the tensor is quantised."""
        data = stored(node_of(self))
        return data.size * data.dtype.itemsize

    @property
    def device(self) -> str:
        """The array API's name for the one device of the process. `ht.device()` describes it."""
        return array_api.DEVICE

    @property
    @operation
    def T(self) -> Tensor:
        """The transpose of a matrix."""
        return Tensor(build.transpose(node_of(self)))

    @property
    @operation
    def mT(self) -> Tensor:
        """The tensor with its last two axes exchanged."""
        return Tensor(build.transpose(node_of(self)))

    def numpy(self) -> NDArray[Any]:
        """Computes the tensor and copies it into a new array."""
        return read(node_of(self))

    @operation
    def item(self) -> float:
        """The one element. It is an `int` or a `bool` if the dtype is, and the plugin knows."""
        value: float = self.numpy().item()
        return value

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
        return self.numpy().tolist()

    @at_callers_line
    def expect(self, shape: str, /) -> Tensor:
        """Checks the tensor against a shape string, tells mypy that shape, and returns it."""
        expect.check_shape(self.shape, self.dtype, shape)
        return self

    @operation
    def astype(self, dtype: DType, *, copy: bool = True) -> Tensor:
        """The values in another dtype. Floats become integers by rounding towards zero."""
        return creation.astype(self, dtype, copy=copy)

    def copy(self) -> Tensor:
        """A tensor with the same values, which can be written to by itself. No data is moved."""
        return Tensor(node_of(self))

    def to_device(self, device: object, /, *, stream: object = None) -> Tensor:
        """The tensor itself, for the array API: a process has one device."""
        array_api.check_device(device)
        return self

    @operation
    def reshape(self, *shape: Sizes) -> Tensor:
        """The elements in a new shape, given as sizes or as one tuple. One size may be -1."""
        return reshaping.reshape(self, _spread(shape))

    @operation
    def transpose(self, *axes: Sizes) -> Tensor:
        """The axes in the given order, which names them all. With none, in reverse order."""
        return reshaping.permute_dims(self, _spread(axes) or tuple(range(self.ndim))[::-1])

    @at_callers_line
    def swapaxes(self, axis1: int, axis2: int) -> Tensor:
        """Exchanges two axes."""
        return reshaping.swapaxes(self, axis1, axis2)

    @at_callers_line
    def squeeze(self, axis: Sizes | None = None) -> Tensor:
        """Drops the given axes of size 1, or all of them."""
        return reshaping.squeeze(self, axis)

    @at_callers_line
    def flatten(self, start: int = 0, end: int = -1) -> Tensor:
        """Merges the axes from `start` to `end`, both included."""
        return reshaping.flatten(self, start, end)

    @at_callers_line
    def sum(
        self, axis: Sizes | None = None, *, dtype: DType | None = None, keepdims: bool = False
    ) -> Tensor:
        """The sum over `axis`, or over all axes."""
        return reductions.sum(self, axis, dtype=dtype, keepdims=keepdims)

    @at_callers_line
    def prod(
        self, axis: Sizes | None = None, *, dtype: DType | None = None, keepdims: bool = False
    ) -> Tensor:
        """The product over `axis`, or over all axes."""
        return reductions.prod(self, axis, dtype=dtype, keepdims=keepdims)

    @at_callers_line
    def mean(self, axis: Sizes | None = None, *, keepdims: bool = False) -> Tensor:
        """The mean over `axis`, or over all axes."""
        return reductions.mean(self, axis, keepdims=keepdims)

    @at_callers_line
    def max(self, axis: Sizes | None = None, *, keepdims: bool = False) -> Tensor:
        """The largest element over `axis`, or over all axes."""
        return reductions.max(self, axis, keepdims=keepdims)

    @at_callers_line
    def min(self, axis: Sizes | None = None, *, keepdims: bool = False) -> Tensor:
        """The smallest element over `axis`, or over all axes."""
        return reductions.min(self, axis, keepdims=keepdims)

    @at_callers_line
    def any(self, axis: Sizes | None = None, *, keepdims: bool = False) -> Tensor:
        """Whether some element is not zero, over `axis`, or over all axes."""
        return reductions.any(self, axis, keepdims=keepdims)

    @at_callers_line
    def all(self, axis: Sizes | None = None, *, keepdims: bool = False) -> Tensor:
        """Whether no element is zero, over `axis`, or over all axes."""
        return reductions.all(self, axis, keepdims=keepdims)

    @at_callers_line
    def var(
        self, axis: Sizes | None = None, *, correction: float = 0, keepdims: bool = False
    ) -> Tensor:
        """The variance, dividing by the count less `correction`."""
        return reductions.var(self, axis, correction=correction, keepdims=keepdims)

    @at_callers_line
    def std(
        self, axis: Sizes | None = None, *, correction: float = 0, keepdims: bool = False
    ) -> Tensor:
        """The standard deviation, dividing by the count less `correction`."""
        return reductions.std(self, axis, correction=correction, keepdims=keepdims)

    @at_callers_line
    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        """The position of the first largest element along `axis`, or among all."""
        return reductions.argmax(self, axis, keepdims=keepdims)

    @at_callers_line
    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        """The position of the first smallest element along `axis`, or among all."""
        return reductions.argmin(self, axis, keepdims=keepdims)

    @at_callers_line
    def cumsum(self, axis: int | None = None, *, dtype: DType | None = None) -> Tensor:
        """The running sum along `axis`, or over all the elements in a row."""
        return reductions.cumsum(self, axis, dtype=dtype)

    @at_callers_line
    def cumprod(self, axis: int | None = None, *, dtype: DType | None = None) -> Tensor:
        """The running product along `axis`, or over all the elements in a row."""
        return reductions.cumprod(self, axis, dtype=dtype)

    @at_callers_line
    def __getitem__(self, index: Index, /) -> Tensor:
        return indexing.select(self, index)

    @at_callers_line
    def __setitem__(self, index: Index, value: Operand, /) -> None:
        indexing.write(self, index, value)

    @operation
    def __len__(self) -> int:
        return self.shape[0]

    @operation
    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, value: Operand, /) -> bool:
        return bool((self == value).any())

    @operation
    def __bool__(self) -> bool:
        return bool(self.item())

    @operation
    def __int__(self) -> int:
        return int(self.item())

    @operation
    def __index__(self) -> int:
        return int(self.item())

    @operation
    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __format__(self, specification: str, /) -> str:
        return format(self.item(), specification) if specification else str(self)

    def __repr__(self) -> str:
        return interchange.show(node_of(self))

    def __copy__(self) -> Tensor:
        return self.copy()

    def __deepcopy__(self, memo: object, /) -> Tensor:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return interchange.pickled(node_of(self))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a tensor lives on the device, and cannot be read without a copy")
        return np.asarray(self.numpy(), dtype)

    def __array_function__(
        self, function: Any, types: object, arguments: Sequence[Any], keywords: dict[str, Any]
    ) -> Any:
        return interchange.call_numpy(function, arguments, keywords)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        return array_api.namespace(api_version)

    def __dlpack__(
        self,
        /,
        *,
        stream: None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy is False:
            raise BufferError("a tensor lives on the device, and cannot be shared without a copy")
        return self.numpy().__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device)

    def __dlpack_device__(self) -> tuple[int, int]:
        return interchange.DLPACK_HOST

    __hash__ = Handle.__hash__

    @at_callers_line
    def __eq__(self, other: object, /) -> Tensor:  # type: ignore[override]
        return binary.equal(self, other) if _is_operand(other) else NotImplemented

    @at_callers_line
    def __ne__(self, other: object, /) -> Tensor:  # type: ignore[override]
        return binary.not_equal(self, other) if _is_operand(other) else NotImplemented

    @at_callers_line
    def __lt__(self, other: Operand, /) -> Tensor:
        return binary.less(self, other)

    @at_callers_line
    def __le__(self, other: Operand, /) -> Tensor:
        return binary.less_equal(self, other)

    @at_callers_line
    def __gt__(self, other: Operand, /) -> Tensor:
        return binary.greater(self, other)

    @at_callers_line
    def __ge__(self, other: Operand, /) -> Tensor:
        return binary.greater_equal(self, other)

    @at_callers_line
    def __neg__(self) -> Tensor:
        return unary.negative(self)

    @at_callers_line
    def __pos__(self) -> Tensor:
        return unary.positive(self)

    @at_callers_line
    def __abs__(self) -> Tensor:
        return unary.abs(self)

    @operation
    def __round__(self, ndigits: int | None = None, /) -> Tensor:
        return unary.round(self, ndigits or 0)

    @at_callers_line
    def __invert__(self) -> Tensor:
        return unary.bitwise_invert(self)

    @at_callers_line
    def __add__(self, other: Operand, /) -> Tensor:
        return binary.add(self, other)

    @at_callers_line
    def __radd__(self, other: Scalar, /) -> Tensor:
        return binary.add(other, self)

    @operation
    def __iadd__(self, other: Operand, /) -> Tensor:
        return self._become(binary.add(self, other))

    @at_callers_line
    def __sub__(self, other: Operand, /) -> Tensor:
        return binary.subtract(self, other)

    @at_callers_line
    def __rsub__(self, other: Scalar, /) -> Tensor:
        return binary.subtract(other, self)

    @operation
    def __isub__(self, other: Operand, /) -> Tensor:
        return self._become(binary.subtract(self, other))

    @at_callers_line
    def __mul__(self, other: Operand, /) -> Tensor:
        return binary.multiply(self, other)

    @at_callers_line
    def __rmul__(self, other: Scalar, /) -> Tensor:
        return binary.multiply(other, self)

    @operation
    def __imul__(self, other: Operand, /) -> Tensor:
        return self._become(binary.multiply(self, other))

    @at_callers_line
    def __truediv__(self, other: Operand, /) -> Tensor:
        return binary.divide(self, other)

    @at_callers_line
    def __rtruediv__(self, other: Scalar, /) -> Tensor:
        return binary.divide(other, self)

    @operation
    def __itruediv__(self, other: Operand, /) -> Tensor:
        return self._become(binary.divide(self, other))

    @at_callers_line
    def __floordiv__(self, other: Operand, /) -> Tensor:
        return binary.floor_divide(self, other)

    @at_callers_line
    def __rfloordiv__(self, other: Scalar, /) -> Tensor:
        return binary.floor_divide(other, self)

    @operation
    def __ifloordiv__(self, other: Operand, /) -> Tensor:
        return self._become(binary.floor_divide(self, other))

    @at_callers_line
    def __mod__(self, other: Operand, /) -> Tensor:
        return binary.remainder(self, other)

    @at_callers_line
    def __rmod__(self, other: Scalar, /) -> Tensor:
        return binary.remainder(other, self)

    @operation
    def __imod__(self, other: Operand, /) -> Tensor:
        return self._become(binary.remainder(self, other))

    @operation
    def __divmod__(self, other: Operand, /) -> tuple[Tensor, Tensor]:
        return binary.floor_divide(self, other), binary.remainder(self, other)

    @operation
    def __rdivmod__(self, other: Scalar, /) -> tuple[Tensor, Tensor]:
        return binary.floor_divide(other, self), binary.remainder(other, self)

    @at_callers_line
    def __pow__(self, other: Operand, /) -> Tensor:
        return binary.pow(self, other)

    @at_callers_line
    def __rpow__(self, other: Scalar, /) -> Tensor:
        return binary.pow(other, self)

    @operation
    def __ipow__(self, other: Operand, /) -> Tensor:
        return self._become(binary.pow(self, other))

    @at_callers_line
    def __matmul__(self, other: Tensor, /) -> Tensor:
        return contraction.matmul(self, other)

    @operation
    def __imatmul__(self, other: Tensor, /) -> Tensor:
        return self._become(contraction.matmul(self, other))

    @at_callers_line
    def __and__(self, other: Operand, /) -> Tensor:
        return binary.bitwise_and(self, other)

    @at_callers_line
    def __rand__(self, other: Scalar, /) -> Tensor:
        return binary.bitwise_and(other, self)

    @operation
    def __iand__(self, other: Operand, /) -> Tensor:
        return self._become(binary.bitwise_and(self, other))

    @at_callers_line
    def __or__(self, other: Operand, /) -> Tensor:
        return binary.bitwise_or(self, other)

    @at_callers_line
    def __ror__(self, other: Scalar, /) -> Tensor:
        return binary.bitwise_or(other, self)

    @operation
    def __ior__(self, other: Operand, /) -> Tensor:
        return self._become(binary.bitwise_or(self, other))

    @at_callers_line
    def __xor__(self, other: Operand, /) -> Tensor:
        return binary.bitwise_xor(self, other)

    @at_callers_line
    def __rxor__(self, other: Scalar, /) -> Tensor:
        return binary.bitwise_xor(other, self)

    @operation
    def __ixor__(self, other: Operand, /) -> Tensor:
        return self._become(binary.bitwise_xor(self, other))

    @at_callers_line
    def __lshift__(self, other: Operand, /) -> Tensor:
        return binary.bitwise_left_shift(self, other)

    @at_callers_line
    def __rlshift__(self, other: Scalar, /) -> Tensor:
        return binary.bitwise_left_shift(other, self)

    @operation
    def __ilshift__(self, other: Operand, /) -> Tensor:
        return self._become(binary.bitwise_left_shift(self, other))

    @at_callers_line
    def __rshift__(self, other: Operand, /) -> Tensor:
        return binary.bitwise_right_shift(self, other)

    @at_callers_line
    def __rrshift__(self, other: Scalar, /) -> Tensor:
        return binary.bitwise_right_shift(other, self)

    @operation
    def __irshift__(self, other: Operand, /) -> Tensor:
        return self._become(binary.bitwise_right_shift(self, other))

    def _become(self, result: Tensor) -> Tensor:
        assign(self, node_of(result))
        return self


def _spread(sizes: tuple[Any, ...]) -> tuple[int, ...]:
    return as_ints(sizes[0] if len(sizes) == 1 else sizes)


def _is_operand(other: object) -> TypeGuard[Operand]:
    """An array counts, so that comparing with one is an error and not a quiet `False`."""
    is_array = hasattr(type(other), "__array__")
    return is_array or isinstance(other, int | float | complex | list | tuple)


# These modules make tensors, so they can only be imported once the class exists.
from hesper_typed.tensor import array_api, expect, interchange  # noqa: E402
from hesper_typed.tensor.ops import (  # noqa: E402
    binary,
    contraction,
    creation,
    indexing,
    reductions,
    reshaping,
    unary,
)
