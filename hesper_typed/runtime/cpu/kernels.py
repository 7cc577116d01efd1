"""Kernels for reductions, products, indexing and decoding. Any other runs on the reference."""

import math
from functools import partial
from typing import Final

import numpy as np

from hesper_typed.graph import build
from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node
from hesper_typed.graph.primitives import Reduction
from hesper_typed.graph.quantized import Block, Dequantize
from hesper_typed.runtime.cpu.blas import TILE_ELEMENTS, for_blas
from hesper_typed.runtime.cpu.convolution import convolve
from hesper_typed.runtime.cpu.ir import Index, Kernel
from hesper_typed.runtime.executor import Array
from hesper_typed.runtime.reference.ggml_blocks import dequantize
from hesper_typed.runtime.reference.primitives import compute, slices
from hesper_typed.shapes.dtypes import DType

_MOST_IN_SEQUENCE: Final = 64
"""So many `float32` terms may be added one after another. The error grows with their number."""
_ONES: Final = np.ones(1024, np.float32)
"""A row of up to this length is summed as a dot product, whose SIMD lanes each take a part."""


def _copy(x: Array, *, out: Array) -> None:
    np.copyto(out, x, casting="unsafe")


COPY: Final = Kernel(_copy)


def kernel_for(node: Node) -> Kernel:
    """For operands in their whole shapes, but for the base of a write, which may broadcast."""
    is_float32 = all(operand.dtype is DType.float32 for operand in node.inputs)
    match node.op:
        case p.Matmul() if is_float32:
            return Kernel(_matmul)
        case p.Convolution() as op if is_float32:
            return Kernel(partial(convolve, op))
        case p.Reduce(Reduction.SUM, axes) if is_float32:
            return Kernel(partial(_sum, axes))
        case p.Reduce(Reduction.MAX | Reduction.MIN as reduction, axes):
            extreme = np.maximum if reduction is Reduction.MAX else np.minimum
            return Kernel(partial(extreme.reduce, axis=axes, keepdims=True))
        case p.Concat(axis):
            return Kernel(lambda *parts, out: np.concatenate(parts, axis, out=out))
        case p.Gather(axis):
            return Kernel(partial(_gather, axis))
        case p.WriteSlice(starts, steps):
            index = (*slices(starts, steps, node.inputs[1].shape), ...)
            return Kernel(partial(_write_slice, index), (0,), lambda base, values: index)
        case p.Scatter(axis, adds):
            before = (slice(None),) * axis
            call = partial(_scatter_add if adds else _scatter, before)
            return Kernel(call, (0,), lambda base, indices, values: (*before, indices))
        case Dequantize(block):
            return Kernel(partial(_decode, block))
    return reference(node)


def reference(node: Node) -> Kernel:
    """The primitive's definition as a kernel. It refers to none of the graph."""
    stand_ins = tuple(build.placeholder(operand.shape, operand.dtype) for operand in node.inputs)
    detached = Node(node.op, stand_ins, node.shape, node.dtype)
    return Kernel(lambda *operands, out: np.copyto(out, compute(detached, operands)))


def _matmul(left: Array, right: Array, *, out: Array) -> None:
    np.matmul(for_blas(left), for_blas(right), out=out)


def _sum(axes: tuple[int, ...], x: Array, *, out: Array) -> None:
    """NumPy sums pairwise only along contiguous memory. A long sum across it takes `float64`."""
    count = x.size // out.size
    if x.flags.c_contiguous and math.prod(x.shape[axes[0] :]) == count:
        rows, totals = x.reshape(-1, count), out.reshape(-1)
        if count <= len(_ONES):
            np.vecdot(rows, _ONES[:count], out=totals)
        else:
            np.add.reduce(rows, 1, out=totals)
    elif count <= _MOST_IN_SEQUENCE:
        np.add.reduce(x, axes, out=out, keepdims=True)
    else:
        out[...] = np.add.reduce(x, axes, np.float64, keepdims=True)


def _gather(axis: int, table: Array, indices: Array, *, out: Array) -> None:
    if table.flags.c_contiguous:
        table.take(indices, axis, out, "clip")  # They are in range, and "raise" buffers `out`.
    else:  # `take` would copy the whole table first.
        index: Index = (*(slice(None),) * axis, indices)
        out[...] = table[index]


def _write_slice(index: Index, base: Array, values: Array, *, out: Array) -> None:
    if out is not base:
        np.copyto(out, base)
    out[index] = values


def _scatter(before: Index, base: Array, indices: Array, values: Array, *, out: Array) -> None:
    _write_slice((*before, indices), base, values, out=out)


def _scatter_add(before: Index, base: Array, indices: Array, values: Array, *, out: Array) -> None:
    """Sorts the values by index, and sums each run of them."""
    order = np.argsort(indices, stable=True)
    ordered = indices[order]
    starts = np.flatnonzero(np.concatenate(([True], ordered[1:] != ordered[:-1])))
    wide = np.float64 if out.dtype.kind == "f" else out.dtype
    totals = np.add.reduceat(values[(*before, order)], starts, len(before), wide)
    if out is not base:
        np.copyto(out, base)
    index = (*before, ordered[starts])
    out[index] = out[index] + totals


def _decode(block: Block, words: Array, *, out: Array) -> None:
    """A few rows at a time, which keeps the decoder's temporaries small."""
    words, out = words.reshape(-1, words.shape[-1]), out.reshape(-1, out.shape[-1])
    count = max(TILE_ELEMENTS // out.shape[1], 1)
    for start in range(0, len(out), count):
        rows = out[start : start + count]
        rows[...] = dequantize(words[start : start + count], block, rows.shape)
