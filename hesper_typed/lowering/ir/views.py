"""Strided views of buffers, which hand-tuned kernels read, and chains of view primitives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hesper_typed.graph import primitives as p
from hesper_typed.graph.build import Ints, replaced
from hesper_typed.graph.node import Node
from hesper_typed.lowering.ir.index_algebra import collapsed, row_major
from hesper_typed.lowering.ir.layout import array_bytes, element_bytes
from hesper_typed.lowering.ir.plan import VirtualBuffer
from hesper_typed.lowering.ir.primitives import VIEWS
from hesper_typed.lowering.ir.target import Target
from hesper_typed.shapes.dtypes import DType


@dataclass(frozen=True, slots=True)
class View:
    """An array in a buffer. Strides and the offset count elements; a stride may be 0 or less."""

    buffer: VirtualBuffer
    dtype: DType
    shape: Ints
    strides: Ints
    offset: int = 0

    @staticmethod
    def contiguous(shape: Ints, dtype: DType, buffer: VirtualBuffer | None = None) -> "View":
        """A row-major array at the start of `buffer`, or of a new one."""
        buffer = buffer or VirtualBuffer(array_bytes(max(math.prod(shape), 1), dtype))
        return View(buffer, dtype, shape, row_major(shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def distinct(self) -> int:
        """The number of distinct elements, which is less than `size` if it is broadcast."""
        return math.prod(size for size, step in zip(self.shape, self.strides, strict=True) if step)

    @property
    def bounds(self) -> tuple[int, int]:
        """The least and greatest position in the buffer."""
        reaches = [(size - 1) * step for size, step in zip(self.shape, self.strides, strict=True)]
        below, above = sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches)
        return self.offset + below, self.offset + above

    def fits(self, target: Target) -> bool:
        """Whether one binding covers it. If not, every access has to choose a page."""
        window = window_bytes(self.buffer, self.dtype, *self.bounds, target)
        return len(window) <= target.max_binding_bytes

    def is_aligned(self, axis: int) -> bool:
        """Whether every run along `axis` is made of whole `vec4`s of the buffer."""
        axis %= len(self.shape)
        others = (
            stride
            for other, (size, stride) in enumerate(zip(self.shape, self.strides, strict=True))
            if other != axis and size > 1
        )
        return self.strides[axis] == 1 and math.gcd(self.shape[axis], self.offset, *others) % 4 == 0

    def narrow(self, axis: int, start: int, length: int) -> "View":
        axis %= len(self.shape)
        offset = self.offset + start * self.strides[axis]
        return replace(self, shape=replaced(self.shape, axis, length), offset=offset)

    def permute(self, axes: Sequence[int]) -> "View":
        shape = tuple(self.shape[axis] for axis in axes)
        return replace(self, shape=shape, strides=tuple(self.strides[axis] for axis in axes))

    def reshape(self, shape: Ints) -> "View | None":
        """The view in another shape, or None if that would need a copy."""
        sizes, steps = collapsed(self.shape, self.strides)
        strides: list[int] = []
        left, step = 1, 1
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, step = sizes.pop(), steps.pop()
            if left % size:
                return None
            strides.append(step)
            left, step = left // size, step * size
        return replace(self, shape=shape, strides=tuple(reversed(strides)))

    def through(self, node: Node) -> "View | None":
        """This view after the view primitive `node`, or None if that would need a copy."""
        if isinstance(node.op, p.Reshape):
            return self.reshape(node.shape)
        strides, offset = view_strides(node, self.strides)
        return View(self.buffer, self.dtype, node.shape, strides, self.offset + offset)


def view_strides(node: Node, strides: Ints) -> tuple[Ints, int]:
    """The strides and offset of a `Permute`, `Expand` or `Slice` of an array with `strides`."""
    match node.op:
        case p.Permute(axes):
            return tuple(strides[axis] for axis in axes), 0
        case p.Slice(starts, steps):
            return slice_strides(starts, steps, strides)
        case _:
            sizes = node.inputs[0].shape
            return tuple(s if size > 1 else 0 for size, s in zip(sizes, strides, strict=True)), 0


def slice_strides(starts: Ints, steps: Ints, strides: Ints) -> tuple[Ints, int]:
    """The strides and offset of a slice of an array with `strides`."""
    offset = sum(start * stride for start, stride in zip(starts, strides, strict=True))
    return tuple(step * stride for step, stride in zip(steps, strides, strict=True)), offset


def window_bytes(
    buffer: VirtualBuffer, dtype: DType, lowest: int, highest: int, target: Target
) -> range:
    """The bytes of `buffer` to bind so as to reach the elements from `lowest` to `highest`."""
    if buffer.nbytes <= target.max_binding_bytes:
        return range(buffer.nbytes)
    start = lowest * element_bytes(dtype)
    return range(start - start % target.binding_alignment, array_bytes(highest + 1, dtype))


def unreshaped(node: Node) -> Node:
    """The node beneath any reshapes, whose buffer can serve as this one's."""
    while isinstance(node.op, p.Reshape):
        node = node.inputs[0]
    return node


def viewed(node: Node) -> Node:
    """The node beneath a chain of views."""
    while type(node.op) in VIEWS:
        node = node.inputs[0]
    return node
