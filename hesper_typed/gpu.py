"""The plain layer: buffers, WGSL with named bindings, and memory shared with other wgpu code."""

import operator
from collections.abc import Sequence

from hesper_typed.graph.build import identity
from hesper_typed.graph.quantized import stored
from hesper_typed.runtime.raw.buffer import Buffer, buffer_of_node, device, node_of_buffer
from hesper_typed.runtime.raw.shader import Shader
from hesper_typed.shapes.dtypes import DType
from hesper_typed.shapes.errors import DTypeError, ShapeError
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.handle import node_of

__all__ = ["Buffer", "Shader", "buffer_of", "device", "tensor_of"]


def buffer_of(x: Tensor) -> Buffer:
    """The memory of `x`, not a copy: row-major, with a `bool` in four bytes.

    What is written to the buffer shows in `x`. A write to `x` moves `x` to other memory.
    """
    if not isinstance(x, Tensor):
        raise TypeError(f"buffer_of takes a tensor, not a {type(x).__name__}")
    node = node_of(x)
    return buffer_of_node(node if stored(node) is node else identity(node))


def tensor_of(buffer: Buffer, shape: Sequence[int], dtype: DType = DType.float32) -> Tensor:
    """The start of `buffer` as a tensor, not a copy. The library never writes to that memory.

    Operations are lazy: `ht.eval` their results before the buffer is written again.

    Args:
        buffer: Memory that holds the elements in row-major order, padded to a multiple of 16 bytes.
        shape: The tensor's sizes.
        dtype: The tensor's dtype. A `bool` is read from four bytes.

    Example:
        >>> buffer = gpu.Buffer.from_data(np.arange(4, dtype=np.int32))
        >>> gpu.tensor_of(buffer, (2, 2), ht.int32).tolist()
        [[0, 1], [2, 3]]
    """
    if not isinstance(buffer, Buffer):
        raise TypeError(f"tensor_of takes a gpu.Buffer, not a {type(buffer).__name__}")
    if not isinstance(dtype, DType):
        raise DTypeError(f"tensor_of takes a dtype such as `ht.float32`, not {dtype!r}")
    sizes = tuple(map(operator.index, shape))
    if any(size < 0 for size in sizes):
        raise ShapeError(f"a size cannot be negative, as in {sizes}")
    return Tensor(node_of_buffer(buffer, sizes, dtype))
