"""Buffers and shaders with no graph above them. Each call takes effect in the order it is made."""

import math
import operator
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import wgpu
from numpy.typing import DTypeLike, NDArray

from hesper_typed.graph.node import Node
from hesper_typed.graph.primitives import Input
from hesper_typed.lowering.storage import GRANULE, array_bytes, element_bytes
from hesper_typed.runtime import backend, native
from hesper_typed.runtime.declarations import declared_bindings
from hesper_typed.runtime.memory import Memory, Stored
from hesper_typed.runtime.pipelines import UNIFORM, WRITABLE
from hesper_typed.runtime.pool import Allocation
from hesper_typed.runtime.program import check_limit, check_limits
from hesper_typed.shader.declarations import Declarations
from hesper_typed.shapes.dtypes import DType


def device() -> wgpu.GPUDevice:
    """The wgpu device that tensors live on, for other wgpu code to use."""
    return _memory().connection.device


class Buffer:
    """`nbytes` of device memory, zero at first. `raw` is the `wgpu.GPUBuffer`."""

    def __init__(self, nbytes: int) -> None:
        nbytes = operator.index(nbytes)
        if nbytes <= 0:
            raise ValueError(f"a buffer needs a positive number of bytes, not {nbytes}")
        memory = _memory()
        with memory:
            allocation = memory.pool.take_unshared(_rounded(nbytes, GRANULE))
            self._hold(Stored(memory, allocation, allocation.size), nbytes)

    @classmethod
    def from_data(cls, data: NDArray[Any] | bytes) -> Self:
        """A new buffer with the bytes of an array, in row-major order."""
        contents = _bytes_of(data)
        buffer = cls(len(contents))
        buffer._write(contents, 0)
        return buffer

    @classmethod
    def wrap(cls, raw: wgpu.GPUBuffer) -> Self:
        """Shares a buffer that other code made on `device()`."""
        memory = _memory()
        if not isinstance(raw, wgpu.GPUBuffer):
            raise TypeError(f"wrap takes a wgpu.GPUBuffer, not a {type(raw).__name__}")
        if native.device_of(raw) is not memory.connection.device:
            raise ValueError("the buffer is of another device; create it on `gpu.device()`")
        if not raw.usage & (wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.UNIFORM):
            raise ValueError("a shared buffer must be created with the usage STORAGE or UNIFORM")
        if not raw.size or raw.size % 4:
            raise ValueError(f"a buffer's size must be a positive multiple of 4, not {raw.size}")
        with memory:
            value = Stored(memory, Allocation(raw, is_pooled=False, is_reserved=False), 0)
        return cls.__new__(cls)._hold(value, raw.size)

    @property
    def nbytes(self) -> int:
        return self._nbytes

    @property
    def raw(self) -> wgpu.GPUBuffer:
        return self._value.allocation.buffer

    def write(self, data: NDArray[Any] | bytes, offset: int = 0) -> None:
        """Copies `data` in at a byte `offset`. The device writes whole 4-byte words."""
        contents = _bytes_of(data)
        end = offset + len(contents)
        if offset < 0 or end > self.nbytes:
            raise ValueError(f"cannot write bytes {offset} to {end} of a buffer of {self.nbytes}")
        if offset % 4 or (end % 4 and end != self.nbytes):
            raise ValueError(f"bytes {offset} to {end} do not start and end on multiples of 4")
        self._write(contents, offset)

    def read(self, dtype: DType | DTypeLike, shape: Sequence[int] | None = None) -> NDArray[Any]:
        """The whole buffer as a vector, or its start in `shape`. Waits for the work so far."""
        kind = np.dtype(dtype.value if isinstance(dtype, DType) else dtype)
        count = self.nbytes // kind.itemsize if shape is None else math.prod(shape)
        nbytes = count * kind.itemsize
        if not 0 <= nbytes <= self.nbytes:
            raise ValueError(f"cannot read {shape} of {kind} from a buffer of {self.nbytes} bytes")
        memory = _memory()
        with memory:
            memory.require_usable(self.raw)
            data = memory.download(self.raw, _rounded(max(nbytes, 1), 4))
        return np.frombuffer(data, kind, count).reshape(count if shape is None else shape).copy()

    def __repr__(self) -> str:
        return f"Buffer({self.nbytes})"

    def _hold(self, value: Stored, nbytes: int) -> Self:
        self._value, self._nbytes = value, nbytes
        return self

    def _write(self, contents: memoryview, offset: int) -> None:
        memory = _memory()
        with memory:
            memory.connection.write(self.raw, contents, offset)


class Shader:
    """Compiled WGSL, whose buffers are in `@group(0)` and are bound by their names."""

    def __init__(self, wgsl: str, entry_point: str = "main") -> None:
        self.wgsl, self.entry_point = wgsl, entry_point
        self._name = f"the shader `{entry_point}`"
        memory = _memory()
        with memory:
            memory.pipelines.module(self._name, wgsl)
            needed, target = Declarations(wgsl).workgroup_bytes, memory.connection.target
            check_limit(self._name, "bytes of workgroup memory", needed, target.max_workgroup_bytes)
            self._bindings = declared_bindings(self._name, wgsl)
            self._slots = tuple(self._bindings.values())
            self._pipeline = memory.pipelines.pipeline(self._name, wgsl, self._slots, entry_point)

    def dispatch(self, workgroups: int | Sequence[int], /, **buffers: Buffer) -> None:
        """Starts that many workgroups, along one to three axes, and does not wait for them."""
        counts = _three_counts(workgroups)
        bound = self._in_order(buffers)
        are_uniform = [slot.kind == UNIFORM for slot in self._slots]
        # A uniform structure is padded to 16 bytes, and `arrayLength` must see no padding.
        sizes = [
            min(_rounded(buffer.nbytes, GRANULE if is_uniform else 4), buffer.raw.size)
            for buffer, is_uniform in zip(bound, are_uniform, strict=True)
        ]
        executor = backend.wgpu_executor(self._name)
        storage_count = are_uniform.count(False)
        check_limits(self._name, counts, storage_count, max(sizes, default=0), executor.target())
        memory = executor.memory
        with memory:
            for buffer in bound:
                memory.require_usable(buffer.raw)
            pipelines = memory.pipelines
            arrangement = pipelines.arrangement(self._slots, tuple((0, size) for size in sizes))
            group = pipelines.bind_group(arrangement, *(each._value.allocation for each in bound))
            encoder = memory.connection.device.create_command_encoder()
            native.in_one_pass(encoder, [(self._pipeline, group, counts)])
            memory.connection.enqueue(encoder)
            memory.connection.stats.dispatches += 1

    def _in_order(self, buffers: dict[str, Buffer]) -> list[Buffer]:
        if buffers.keys() != self._bindings.keys():
            wanted, given = (", ".join(names) or "none" for names in (self._bindings, buffers))
            raise TypeError(f"{self._name} takes the buffers {wanted}, but was given {given}")
        first_names: dict[int, str] = {}
        for name, buffer in buffers.items():
            if not isinstance(buffer, Buffer):
                raise TypeError(f"`{name}` must be a gpu.Buffer, not a {type(buffer).__name__}")
            other = first_names.setdefault(id(buffer.raw), name)
            if other != name and WRITABLE in (self._bindings[x].kind for x in (name, other)):
                raise ValueError(f"`{other}` and `{name}` are one buffer, which is also written")
        return [buffers[name] for name in self._bindings]


def buffer_of_node(node: Node) -> Buffer:
    """Computes `node`, and shares its memory, which is from then on never overwritten or reused."""
    if not node.size:
        raise ValueError(f"an empty tensor, of shape {node.shape}, has no buffer")
    executor = backend.wgpu_executor("a buffer")
    memory = executor.memory
    with memory:
        executor.enqueue([node])
        value = memory.resident(node)
        executor.raise_bad_index(value)
        value.allocation.is_pooled = False
        shared = Stored(memory, value.allocation, 0)
    return Buffer.__new__(Buffer)._hold(shared, node.size * element_bytes(node.dtype))


def node_of_buffer(buffer: Buffer, shape: tuple[int, ...], dtype: DType) -> Node:
    needed = array_bytes(math.prod(shape), dtype)
    if needed > buffer.raw.size or math.prod(shape) * element_bytes(dtype) > buffer.nbytes:
        raise ValueError(
            f"a {dtype} tensor of shape {shape} needs {needed} bytes, with its padding to a "
            f"multiple of {GRANULE}, and the buffer has {buffer.nbytes}"
        )
    usage = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC
    if buffer.raw.usage & usage != usage:
        raise ValueError("a tensor's buffer must be created with the usages STORAGE and COPY_SRC")
    if not needed:
        return Node(Input(), (), shape, dtype, np.empty(shape, dtype.value))
    memory = _memory()
    with memory:
        return Node(Input(), (), shape, dtype, Stored(memory, buffer._value.allocation, 0))


def _memory() -> Memory:
    return backend.wgpu_executor("`hesper_typed.gpu`").memory


def _rounded(nbytes: int, step: int) -> int:
    return -(-nbytes // step) * step


def _bytes_of(data: NDArray[Any] | bytes) -> memoryview:
    if isinstance(data, bytes | bytearray | memoryview):
        return memoryview(bytes(data))
    if not isinstance(data, np.ndarray | np.generic):
        raise TypeError(f"a buffer takes a NumPy array or bytes, not a {type(data).__name__}")
    if data.dtype.hasobject or data.dtype == np.float64 or not data.dtype.isnative:
        raise TypeError(f"WGSL cannot read {data.dtype}; convert it, as with `astype(np.float32)`")
    return np.ascontiguousarray(data).reshape(-1).view(np.uint8).data


def _three_counts(workgroups: int | Sequence[int]) -> tuple[int, int, int]:
    given = workgroups if isinstance(workgroups, Sequence) else [workgroups]
    counts = [operator.index(count) for count in given]
    if not 1 <= len(counts) <= 3 or min(counts) < 0:
        raise ValueError(f"workgroups are one to three counts, none negative, not {workgroups}")
    x, y, z, *_ = *counts, 1, 1
    return x, y, z
