"""What the kernels around a GEMM share: operands that BLAS accepts, and tiles that fit a cache."""

import itertools
from collections.abc import Sequence
from typing import Final

from hesper_typed.runtime.executor import Array

TILE_ELEMENTS: Final = 1 << 17
"""Half of a typical L2 cache, in `float32`."""


def for_blas(x: Array) -> Array:
    """`x`, or a copy if BLAS cannot stride over its matrices. NumPy would use a scalar loop."""
    if x.flags.forc:
        return x
    (rows, columns), (down, across) = x.shape[-2:], x.strides[-2:]
    if (across == 4 and down >= 4 * columns) or (down == 4 and across >= 4 * rows):
        return x
    return x.copy()


def tiles(shape: Sequence[int], rows: int, row_elements: int) -> list[tuple[slice, ...]]:
    """Cuts the last axis into `rows` at a time, and takes as much of the earlier ones as fits."""
    *outer, last = shape
    room, cuts = TILE_ELEMENTS // (min(rows, last) * row_elements), [_cut(last, rows)]
    for size in reversed(outer):
        cuts.append(_cut(size, max(room, 1)))
        room //= size
    return list(itertools.product(*reversed(cuts)))


def _cut(size: int, most: int) -> list[slice]:
    return [slice(start, min(start + most, size)) for start in range(0, size, most)]
