"""Convolution as im2col and a GEMM, a tile of images, groups and output rows at a time."""

import math
from typing import Final

import numpy as np
from numpy.lib.stride_tricks import as_strided

from hesper_typed.graph.primitives import Convolution
from hesper_typed.runtime.cpu.blas import TILE_ELEMENTS, for_blas, tiles
from hesper_typed.runtime.executor import Array

_FEWEST_POSITIONS: Final = 256
"""With fewer in a tile, BLAS would spend its time packing the filters."""
_PRODUCTS_PER_COPY: Final = 100
"""So many multiply-adds take as long as NumPy takes to start copying a row."""


def convolve(op: Convolution, x: Array, weight: Array, *, out: Array) -> None:
    (b, _, height, width), groups = out.shape, op.groups
    filters = for_blas(weight.reshape(groups, len(weight) // groups, -1))
    # At stride 1, a tap's rows adjoin in memory if the windows run on past the image's edge. One
    # long copy then takes them all, for the price of some columns that are thrown away.
    spare = x.shape[3] + sum(op.padding[1]) - width
    if op.strides != (1, 1) or spare * filters.shape[1] > _PRODUCTS_PER_COPY:
        spare = 0
    x = _padded(x, op, extra_rows=1 if spare else 0)
    image, channel, down, across = x.strides
    taps = (down * op.dilations[0], across * op.dilations[1])
    steps = (down * op.strides[0], across * op.strides[1])
    shape = (b, groups, *weight.shape[1:], height, width + spare)
    windows = as_strided(x, shape, (image, channel * weight.shape[1], channel, *taps, *steps))
    results = out.reshape(b, *filters.shape[:2], height, width)
    row_elements = filters.shape[2] * (width + spare)
    most_rows = max(TILE_ELEMENTS // row_elements, math.ceil(_FEWEST_POSITIONS / width))
    for images, some, rows in tiles((b, groups, height), most_rows, row_elements):
        tile, result = windows[images, some, ..., rows, :], results[images, some, :, rows]
        columns = for_blas(tile.reshape(*tile.shape[:2], filters.shape[2], -1))
        if spare:
            result[...] = (filters[some] @ columns).reshape(*result.shape[:-1], -1)[..., :width]
        else:
            np.matmul(filters[some], columns, out=result.reshape(*result.shape[:3], -1, copy=False))


def _padded(x: Array, op: Convolution, extra_rows: int) -> Array:
    (top, bottom), (left, right) = op.padding
    if not (top or bottom or left or right or extra_rows):
        return x
    b, c, height, width = x.shape
    padded = np.zeros((b, c, top + height + bottom + extra_rows, left + width + right), x.dtype)
    padded[:, :, top : top + height, left : left + width] = x
    return padded
