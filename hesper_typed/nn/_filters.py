"""Resampling filters: which inputs each output of a resized axis reads, and with what weights.

The tables depend only on sizes, so they are computed on the host. Their conventions are PyTorch's.
"""

import math
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from hesper_typed.tensor import Tensor

Array: TypeAlias = NDArray[Any]
Distances = TypeVar("Distances", Array, Tensor)


class Taps(NamedTuple):
    """For each output, the positions that it reads and their weights. Both are `outputs taps`."""

    positions: Array
    weights: Array


class Resize(NamedTuple):
    """An axis that goes from `old` to `new` elements, with outputs that are `step` inputs apart."""

    old: int
    new: int
    step: float

    def nearest(self, *, is_centered: bool) -> Array:
        """The one position that each output reads."""
        # In `float32`, whose rounding decides where a position is nearly whole.
        outputs = np.arange(self.new, dtype=np.float32) + np.float32(0.5 * is_centered)
        return np.minimum((outputs * np.float32(self.step)).astype(np.int32), self.old - 1)

    def interpolation(self, *, is_cubic: bool, align_corners: bool) -> Taps:
        """The two or four neighbours. Past either end, the last element repeats."""
        shift = 0.0 if align_corners else 0.5
        centers = ((np.arange(self.new) + shift) * self.step - shift)[:, None]
        positions = np.floor(centers) + (np.arange(-1, 3) if is_cubic else np.arange(2))
        distances = abs(positions - centers)
        weights = _cubic(distances, -0.75) if is_cubic else 1 - distances
        return Taps(positions.clip(0, self.old - 1), weights)

    def low_pass(self, *, is_cubic: bool) -> Taps:
        """A filter that widens as the axis shrinks, as in Pillow, renormalised at the ends."""
        width = max(self.step, 1.0)
        reach = width * (2 if is_cubic else 1)
        centers = (np.arange(self.new)[:, None] + 0.5) * self.step
        positions = np.floor(centers - reach + 0.5) + np.arange(math.ceil(2 * reach))
        distances = abs(positions + 0.5 - centers) / width
        weights = _cubic(distances, -0.5) if is_cubic else np.maximum(1 - distances, 0)
        return self._averaging(positions, weights * ((positions >= 0) & (positions < self.old)))

    def area(self) -> Taps:
        """The windows of adaptive average pooling."""
        edges = np.arange(self.new + 1)[:, None] * self.old
        starts, stops = edges[:-1] // self.new, -(-edges[1:] // self.new)
        positions = starts + np.arange((stops - starts).max())
        return self._averaging(positions, positions < stops)

    def _averaging(self, positions: Array, weights: Array) -> Taps:
        totals = weights.sum(1, keepdims=True)
        return Taps(positions.clip(0, self.old - 1), weights / np.where(totals == 0, 1, totals))


def cubic_pieces(distances: Distances, slope: float) -> tuple[Distances, Distances]:
    """The cubic convolution kernel for distances up to 1, where it has `slope`, and from 1 to 2."""
    near = ((distances * (slope + 2) - (slope + 3)) * distances) * distances + 1
    far = (distances - 1) * (distances - 2) * (distances - 2) * slope
    return near, far


def _cubic(distances: Array, slope: float) -> Array:
    return np.select([distances < 1, distances < 2], cubic_pieces(distances, slope))
