"""The memory layout of arrays: row-major, little-endian, padded to whole `vec4`s.

A `bool` takes a word, so that neighbouring invocations never share one. `float16` values are packed
two to a word, whether or not the adapter has the `f16` feature.
"""

import math
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from hesper_typed.graph.node import Node
from hesper_typed.lowering.ir.target import Target
from hesper_typed.shapes.dtypes import DType

GRANULE: Final = 16
"""Buffers are multiples of this many bytes."""

_STORED_AS: Final[dict[DType, np.dtype[Any]]] = {
    DType.float32: np.dtype("<f4"),
    DType.float16: np.dtype("<f2"),
    DType.int32: np.dtype("<i4"),
    DType.uint32: np.dtype("<u4"),
    DType.bool: np.dtype("<u4"),
}


def element_bytes(dtype: DType) -> int:
    """The device memory that one element takes."""
    return 2 if dtype is DType.float16 else 4


def array_bytes(elements: int, dtype: DType) -> int:
    """The size of a buffer for that many elements, padding included."""
    return -(-elements * element_bytes(dtype) // GRANULE) * GRANULE


def device_bytes(node: Node) -> int:
    """The size of the node's buffer, which is 0 if the node is empty."""
    return array_bytes(node.size, node.dtype)


def page_bytes(target: Target) -> int:
    """The size of a page, the unit in which a buffer too large for one binding is bound."""
    return 1 << (target.max_binding_bytes.bit_length() - 1)


def largest_buffer(target: Target) -> int:
    """The most bytes in one piece. A larger array is stored in segments."""
    return max(target.max_buffer_bytes, target.max_binding_bytes) // GRANULE * GRANULE


def segment_bytes(target: Target) -> int:
    """The size of each segment but the last. It is a power of two, and so a number of pages."""
    return 1 << (largest_buffer(target).bit_length() - 1)


def spans_segments(nbytes: int, window: range, target: Target) -> bool:
    """Whether these bytes of an array of `nbytes` lie in more than one segment."""
    if nbytes <= target.max_binding_bytes or nbytes <= largest_buffer(target):
        return False
    return window.start // segment_bytes(target) != (window.stop - 1) // segment_bytes(target)


def pack(array: NDArray[Any]) -> NDArray[np.uint8]:
    """The bytes to upload: a whole number of words, and no copy where none is needed."""
    stored = np.ascontiguousarray(array, _STORED_AS[DType(array.dtype.name)])
    data = stored.reshape(-1).view(np.uint8)
    return np.pad(data, (0, -data.size % 4)) if data.size % 4 else data


def unpack(data: Any, shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
    """The array at the start of the bytes-like `data`, with which it may share memory."""
    stored = np.frombuffer(data, _STORED_AS[dtype], math.prod(shape))
    return stored.astype(dtype.value, copy=False).reshape(shape)
