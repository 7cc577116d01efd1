"""The einops backend, which einops discovers among the subclasses of `AbstractBackend`."""

from collections.abc import Sequence
from typing import Any

from einops._backends import AbstractBackend
from numpy.typing import NDArray

from hesper_typed.shapes.dtypes import FLOATING
from hesper_typed.tensor.core import Tensor
from hesper_typed.tensor.ops import creation, einsum, joining, reshaping


class Backend(AbstractBackend):
    framework_name = "hesper_typed"

    def is_appropriate_type(self, tensor: object) -> bool:
        return isinstance(tensor, Tensor)

    def is_float_type(self, x: Tensor) -> bool:
        return x.dtype in FLOATING

    def to_numpy(self, x: Tensor) -> NDArray[Any]:
        return x.numpy()

    def from_numpy(self, x: NDArray[Any]) -> Tensor:
        return creation.asarray(x)

    def stack_on_zeroth_dimension(self, tensors: Sequence[Tensor]) -> Tensor:
        return joining.stack(tensors)

    def concat(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        return joining.concat(tensors, axis)

    def add_axis(self, x: Tensor, new_position: int) -> Tensor:
        return reshaping.expand_dims(x, new_position)

    def tile(self, x: Tensor, repeats: Sequence[int]) -> Tensor:
        return joining.tile(x, repeats)

    def einsum(self, pattern: str, *x: Tensor) -> Tensor:
        return einsum.einsum(pattern, *x)
