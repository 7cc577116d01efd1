"""The index of a weight file: each tensor's shape, dtype and reader, from the header alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hesper_typed.graph.quantized import Block, from_blocks
from hesper_typed.runtime.reference.ggml_blocks import dequantize
from hesper_typed.tensor import Tensor, asarray

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class StoredTensor:
    """A tensor in a file, not yet read. If it has a `block`, `read` gives its rows as bytes."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[], Array]
    block: Block | None = None
    stays_mapped: bool = False
    is_bfloat16: bool = False
    """Whether the `float32` values that `read` gives are widened from bfloat16."""

    @classmethod
    def of(cls, array: Array) -> Self:
        return cls(array.shape, array.dtype, lambda: array)

    @classmethod
    def of_bfloat16(cls, bits: Array) -> Self:
        """`bits` are `uint16`s: the upper halves of the `float32` values that are read."""

        def read() -> Array:
            return np.asarray(np.left_shift(bits, 16, dtype=np.uint32)).view(np.float32)

        return cls(bits.shape, np.dtype(np.float32), read, is_bfloat16=True)

    @classmethod
    def of_blocks(cls, rows: Array, block: Block) -> Self:
        shape = (*rows.shape[:-1], rows.shape[-1] // block.nbytes * block.elements)
        return cls(shape, np.dtype(np.float32), lambda: rows, block)

    @property
    def nbytes(self) -> int:
        return stored_bytes(self.shape, self.block)

    def packed_if_16_bits(self) -> "StoredTensor":
        """A `float16` or bfloat16 matrix as blocks of one, which compute in `float32`."""
        if len(self.shape) != 2 or not (self.is_bfloat16 or self.dtype == np.float16):
            return self

        def read() -> Array:
            halves = self.read().view("<u2")[:, 1::2] if self.is_bfloat16 else self.read()
            return (halves if self.stays_mapped else halves.copy()).view(np.uint8)

        block = Block.BF16 if self.is_bfloat16 else Block.F16
        return StoredTensor(self.shape, np.dtype(np.float32), read, block)

    def numpy(self) -> Array:
        return dequantize(self.read(), self.block, self.shape) if self.block else self.read()

    def tensor(self) -> Tensor:
        """Quantised blocks stay packed. With `stays_mapped`, the file is read only on upload."""
        if self.block:
            return Tensor(from_blocks(self.read(), self.block))
        return asarray(self.read(), copy=not self.stays_mapped)


@dataclass(frozen=True)
class Contents:
    """A weight file's tensors and metadata."""

    tensors: dict[str, StoredTensor]
    metadata: dict[str, object] = field(default_factory=dict)


def stored_bytes(shape: tuple[int, ...], block: Block | None) -> int:
    """A tensor's size on the device: packed in blocks, or else as `float32`."""
    size = math.prod(shape)
    return size // block.elements * block.nbytes if block else size * 4
