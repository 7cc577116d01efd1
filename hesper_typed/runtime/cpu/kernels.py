"""Kernels for reductions, products, indexing and decoding. Any other runs on the reference."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Final

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hesper_typed.graph import build
from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node
from hesper_typed.graph.primitives import Reduction
from hesper_typed.graph.quantized import Block, Dequantize
from hesper_typed.runtime.cpu.ir import Index, Kernel
from hesper_typed.runtime.executor import Array
from hesper_typed.runtime.reference.ggml_blocks import dequantize
from hesper_typed.runtime.reference.primitives import compute, slices
from hesper_typed.shapes.dtypes import DType

_MOST_IN_SEQUENCE: Final = 64
"""So many `float32` terms may be added one after another. The error grows with their number."""
_ONES: Final = np.ones(1024, np.float32)
"""A row of up to this length is summed as a dot product, whose SIMD lanes each take a part."""
_DECODED_AT_ONCE: Final = 1 << 17
_MOST_WINDOW_ELEMENTS: Final = 1 << 19
"""im2col repeats an image once for each tap, so it takes a few images or rows at a time."""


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
            return Kernel(partial(_convolve, op))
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


def for_blas(x: Array) -> Array:
    """`x`, or a copy if BLAS cannot stride over its matrices. NumPy would use a scalar loop."""
    if x.flags.forc:
        return x
    (rows, columns), (down, across) = x.shape[-2:], x.strides[-2:]
    if (across == 4 and down >= 4 * columns) or (down == 4 and across >= 4 * rows):
        return x
    return x.copy()


def _matmul(left: Array, right: Array, *, out: Array) -> None:
    np.matmul(for_blas(left), for_blas(right), out=out)


def _convolve(op: p.Convolution, x: Array, weight: Array, *, out: Array) -> None:
    """im2col and a GEMM."""
    if any(map(any, op.padding)):
        (top, bottom), (left, right) = op.padding
        height, width = x.shape[2:]
        padded = np.zeros((*x.shape[:2], top + height + bottom, left + width + right), x.dtype)
        padded[:, :, top : top + height, left : left + width] = x
        x = padded
    reach = [gap * (taps - 1) + 1 for gap, taps in zip(op.dilations, weight.shape[2:], strict=True)]
    index: Index = (..., *(slice(None, None, step) for step in (*op.strides, *op.dilations)))
    windows = sliding_window_view(x, reach, (2, 3))[index].transpose(0, 1, 4, 5, 2, 3)
    filters = for_blas(weight.reshape(op.groups, len(weight) // op.groups, -1))
    results = out.reshape(len(out), *filters.shape[:2], -1)
    width = out.shape[3]
    for images, rows in _tiles(len(out), out.shape[2], math.prod(windows.shape[1:4]) * width):
        tile = windows[images, ..., rows, :]
        columns = for_blas(tile.reshape(len(tile), op.groups, filters.shape[2], -1))
        positions = slice(rows.start * width, rows.stop * width)
        np.matmul(filters, columns, out=results[images, ..., positions])


def _tiles(images: int, rows: int, row_elements: int) -> Iterator[tuple[slice, slice]]:
    most_rows = max(_MOST_WINDOW_ELEMENTS // row_elements, 1)
    most_images = max(most_rows // rows, 1)
    for image in range(0, images, most_images):
        for row in range(0, rows, most_rows):
            yield slice(image, image + most_images), slice(row, row + most_rows)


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
    count = max(_DECODED_AT_ONCE // out.shape[1], 1)
    for start in range(0, len(out), count):
        rows = out[start : start + count]
        rows[...] = dequantize(words[start : start + count], block, rows.shape)
