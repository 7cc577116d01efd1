"""Pooling. Channels come first."""

import itertools
import math
import operator
from collections.abc import Iterator
from functools import reduce
from typing import Final, NamedTuple

from hesper_typed import tensor as ht
from hesper_typed.graph import build
from hesper_typed.graph.build import Ints
from hesper_typed.graph.node import Node
from hesper_typed.nn._common import Pair, Single, per_axis, widened
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.handle import node_of
from hesper_typed.tensor.operation import operation
from hesper_typed.tensor.ops.gather import pick_along

# Up to 4x4, a window is read in one kernel. A larger one is pooled an axis at a time, which
# reads `kh + kw` values for each result instead of `kh * kw`. One that is longer than this along
# an axis is a reduction, so that the graph does not grow with it.
_MAX_TAPS: Final = 16


class _Window(NamedTuple):
    """How a kernel of `size` moves along an axis of `length`."""

    axis: int
    length: int
    size: int
    stride: int
    padding: int
    dilation: int
    rounds_up: bool

    @property
    def span(self) -> int:
        return self.dilation * (self.size - 1) + 1

    @property
    def places(self) -> int:
        room = self.length + 2 * self.padding - self.span
        if self.rounds_up:
            room = min(room + self.stride - 1, self.length + self.padding - 1)
        return room // self.stride + 1

    def counts(self, rank: int, counts_padding: bool) -> Tensor | int:
        """How many values the window has at each place. What hangs past the padding is not one."""
        margin = self.padding if counts_padding else 0
        if margin == self.padding and not self.rounds_up:
            return self.size
        starts = ht.arange(self.places) * self.stride - self.padding
        counts = ht.minimum(starts + self.size, self.length + margin) - ht.maximum(starts, -margin)
        return widened(counts).reshape(build.replaced((1,) * rank, self.axis, self.places))


@operation
def max_pool1d(
    x: Tensor,
    kernel_size: Single,
    stride: Single | None = None,
    padding: Single = 0,
    *,
    dilation: Single = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest value in each window of `b c t`. The stride is the kernel's size unless given."""
    return _max_pool(x, _windows(x, kernel_size, stride, padding, dilation, ceil_mode))


@operation
def max_pool2d(
    x: Tensor,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    *,
    dilation: Pair = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest value in each window of `b c h w`. The stride is as for `max_pool1d`."""
    return _max_pool(x, _windows(x, kernel_size, stride, padding, dilation, ceil_mode))


@operation
def avg_pool1d(
    x: Tensor,
    kernel_size: Single,
    stride: Single | None = None,
    padding: Single = 0,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window of `b c t`. The stride is the kernel's size unless given."""
    return _average_pool(
        x, _windows(x, kernel_size, stride, padding, 1, ceil_mode), count_include_pad
    )


@operation
def avg_pool2d(
    x: Tensor,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window of `b c h w`. The stride is the kernel's size unless given."""
    return _average_pool(
        x, _windows(x, kernel_size, stride, padding, 1, ceil_mode), count_include_pad
    )


def _windows(
    x: Tensor,
    kernel_size: int | Ints,
    stride: int | Ints | None,
    padding: int | Ints,
    dilation: int | Ints,
    rounds_up: bool,
) -> list[_Window]:
    settings = (kernel_size, kernel_size if stride is None else stride, padding, dilation)
    axes = zip(*(per_axis(setting, x.ndim - 2) for setting in settings), strict=True)
    return [
        _Window(axis, x.shape[axis], size, step, pad, gap, rounds_up)
        for axis, (size, step, pad, gap) in enumerate(axes, start=2)
    ]


def _max_pool(x: Tensor, windows: list[_Window]) -> Tensor:
    """Of equal values the first takes the whole gradient, which `maximum` would share."""
    for group in _passes(windows):
        if group[0].size > _MAX_TAPS:
            seen = _unfolded(x, group[0], -math.inf)
            axis = group[0].axis + 1
            x = pick_along(seen, seen.argmax(axis, keepdims=True), axis).squeeze(axis)
        else:
            x = reduce(_first_largest, _taps(x, group, -math.inf))
    return x


def _first_largest(best: Tensor, tap: Tensor) -> Tensor:
    return ht.where((tap > best) | ht.isnan(tap), tap, best)


def _average_pool(x: Tensor, windows: list[_Window], counts_padding: bool) -> Tensor:
    totals = widened(x)
    for group in _passes(windows):
        if group[0].size > _MAX_TAPS:
            totals = _unfolded(totals, group[0], 0.0).sum(group[0].axis + 1)
        else:
            totals = reduce(ht.add, _taps(totals, group, 0.0))
    counts = (window.counts(x.ndim, counts_padding) for window in windows)
    return (totals / reduce(operator.mul, counts)).astype(x.dtype)


def _passes(windows: list[_Window]) -> list[list[_Window]]:
    is_small = math.prod(window.size for window in windows) <= _MAX_TAPS
    return [windows] if is_small else [[window] for window in reversed(windows)]


def _padded(x: Tensor, windows: list[_Window], fill: float) -> Node:
    widths = [(0, 0)] * x.ndim
    for window in windows:
        reach = (window.places - 1) * window.stride + window.span
        widths[window.axis] = (window.padding, max(reach - window.padding - window.length, 0))
    return build.pad(node_of(x), widths, fill)


def _taps(x: Tensor, windows: list[_Window], fill: float) -> Iterator[Tensor]:
    """For each position in the window, in row-major order, what every window has there."""
    shape, steps, starts = list(x.shape), [1] * x.ndim, [range(1)] * x.ndim
    for window in windows:
        shape[window.axis], steps[window.axis] = window.places, window.stride
        starts[window.axis] = range(0, window.span, window.dilation)
    padded = _padded(x, windows, fill)
    for start in itertools.product(*starts):
        yield Tensor(build.strided_slice(padded, start, tuple(steps), tuple(shape)))


def _unfolded(x: Tensor, window: _Window, fill: float) -> Tensor:
    """`x` with two axes in place of the window's: its places, and the positions within it."""
    padded, axis, places = _padded(x, [window], fill), window.axis, window.places
    if window.dilation == 1 and (window.stride == window.size or places == 1):
        covered = build.narrow(padded, axis, 0, places * window.size)
        return Tensor(build.reshape(covered, build.replaced(x.shape, axis, places, window.size)))
    starts = ht.arange(places)[:, None] * window.stride
    return Tensor(
        build.gather(padded, node_of(starts + ht.arange(window.size) * window.dilation), axis)
    )
