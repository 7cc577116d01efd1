"""Node constructors, one per primitive. They infer the result's shape and validate nothing."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node
from hesper_typed.graph.primitives import Function, Reduction
from hesper_typed.shapes.dtypes import DType

Ints: TypeAlias = tuple[int, ...]


def from_array(array: NDArray[Any]) -> Node:
    """Takes ownership of `array`, which has a supported dtype and is never written again."""
    return Node(p.Input(), (), array.shape, DType(array.dtype.name), array)


def placeholder(shape: Ints, dtype: DType) -> Node:
    return Node(p.Input(), (), shape, dtype)


def constant(value: float, shape: Ints, dtype: DType) -> Node:
    return Node(p.Constant(value), (), shape, dtype)


def constant_like(value: float, x: Node) -> Node:
    return constant(value, x.shape, x.dtype)


def iota(length: int) -> Node:
    return Node(p.Iota(), (), (length,), DType.int32)


def random_bits(state: Node, shape: Ints) -> Node:
    return Node(p.RandomBits(), (state,), shape, DType.uint32)


def elementwise(function: Function, *operands: Node) -> Node:
    last = operands[-1]
    dtype = DType.bool if function in p.PREDICATES else last.dtype
    return Node(p.Elementwise(function), operands, last.shape, dtype)


def cast(x: Node, dtype: DType) -> Node:
    return x if dtype is x.dtype else Node(p.Cast(), (x,), x.shape, dtype)


def bitcast(x: Node, dtype: DType) -> Node:
    return x if dtype is x.dtype else Node(p.Bitcast(), (x,), x.shape, dtype)


def identity(x: Node, *, stops_gradient: bool = False) -> Node:
    return Node(p.Identity(stops_gradient), (x,), x.shape, x.dtype)


def reshape(x: Node, shape: Ints) -> Node:
    return x if shape == x.shape else Node(p.Reshape(), (x,), shape, x.dtype)


def permute(x: Node, axes: Ints) -> Node:
    if axes == tuple(range(x.ndim)):
        return x
    return Node(p.Permute(axes), (x,), tuple(x.shape[axis] for axis in axes), x.dtype)


def transpose(x: Node) -> Node:
    """Swaps the last two axes."""
    return permute(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def broadcast(x: Node, shape: Ints) -> Node:
    x = reshape(x, (1,) * (len(shape) - x.ndim) + x.shape)
    return x if shape == x.shape else Node(p.Expand(), (x,), shape, x.dtype)


def strided_slice(x: Node, starts: Ints, steps: Ints, shape: Ints) -> Node:
    if shape == x.shape and all(step == 1 for step in steps):
        return x
    return Node(p.Slice(starts, steps), (x,), shape, x.dtype)


def narrow(x: Node, axis: int, start: int, length: int, step: int = 1) -> Node:
    """A slice of one axis."""
    starts, steps = replaced((0,) * x.ndim, axis, start), replaced((1,) * x.ndim, axis, step)
    return strided_slice(x, starts, steps, replaced(x.shape, axis, length))


def write_slice(base: Node, starts: Ints, steps: Ints, values: Node) -> Node:
    if values.size == 0:
        return base
    return Node(p.WriteSlice(starts, steps), (base, values), base.shape, base.dtype)


def pad(x: Node, widths: Sequence[tuple[int, int]], value: float = 0) -> Node:
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True))
    if shape == x.shape:
        return x
    starts = tuple(before for before, _ in widths)
    return write_slice(constant(value, shape, x.dtype), starts, (1,) * x.ndim, x)


def concat(parts: Sequence[Node], axis: int) -> Node:
    filled = tuple(part for part in parts if part.shape[axis]) or (parts[0],)
    if len(filled) == 1:
        return filled[0]
    shape = replaced(parts[0].shape, axis, sum(part.shape[axis] for part in filled))
    if 0 in shape:
        return constant(0, shape, parts[0].dtype)
    return Node(p.Concat(axis), filled, shape, parts[0].dtype)


def check_index(indices: Node, size: int, *, wraps: bool = True) -> Node:
    return Node(p.CheckIndex(size, wraps), (indices,), indices.shape, DType.int32)


def gather(table: Node, indices: Node, axis: int) -> Node:
    shape = replaced(table.shape, axis, *indices.shape)
    return Node(p.Gather(axis), (table, indices), shape, table.dtype)


def scatter(base: Node, indices: Node, values: Node, axis: int, *, adds: bool) -> Node:
    """`indices` may have any shape, and `values` has the shape that `gather` would give."""
    flat = reshape(indices, (indices.size,))
    rows = reshape(values, replaced(base.shape, axis, indices.size))
    return Node(p.Scatter(axis, adds), (base, flat, rows), base.shape, base.dtype)


def reduce(x: Node, reduction: Reduction, axes: Sequence[int]) -> Node:
    is_position = reduction in (Reduction.ARGMAX, Reduction.ARGMIN)
    if not axes:
        return x
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    dtype = DType.int32 if is_position else x.dtype
    return Node(p.Reduce(reduction, tuple(sorted(axes))), (x,), shape, dtype)


def scan(x: Node, reduction: Reduction, axis: int) -> Node:
    return Node(p.Scan(reduction, axis), (x,), x.shape, x.dtype)


def argsort(x: Node, *, descending: bool = False) -> Node:
    return Node(p.Argsort(descending), (x,), x.shape, DType.int32)


def matmul(left: Node, right: Node) -> Node:
    return Node(p.Matmul(), (left, right), (*left.shape[:-1], right.shape[-1]), left.dtype)


def attention(
    q: Node,
    k: Node,
    v: Node,
    mask: Node | None,
    *,
    scale: float,
    causal: bool,
    bias: Node | None = None,
    softcap: float | None = None,
) -> Node:
    operands = tuple(x for x in (q, k, v, mask, bias) if x is not None)
    op = p.Attention(scale, causal, softcap)
    return Node(op, operands, (*q.shape[:-1], v.shape[-1]), q.dtype)


def convolution(x: Node, weight: Node, op: p.Convolution) -> Node:
    axes = zip(x.shape[2:], weight.shape[2:], op.strides, op.padding, op.dilations, strict=True)
    spatial = (
        (size + sum(padding) - dilation * (kernel - 1) - 1) // stride + 1
        for size, kernel, stride, padding, dilation in axes
    )
    return Node(op, (x, weight), (x.shape[0], weight.shape[0], *spatial), x.dtype)


def replaced(values: Ints, position: int, *new: int) -> Ints:
    """`values` with the one at `position` replaced by any number of others."""
    return (*values[:position], *new, *values[position + 1 :])
