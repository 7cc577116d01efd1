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
from hesper_typed.nn._common import Pair, Single, per_axis, upcast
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
    ceil_mode: bool

    @property
    def span(self) -> int:
        return self.dilation * (self.size - 1) + 1

    @property
    def out_length(self) -> int:
        room = self.length + 2 * self.padding - self.span
        if self.ceil_mode:
            room = min(room + self.stride - 1, self.length + self.padding - 1)
        return room // self.stride + 1

    def counts(self, rank: int, count_include_pad: bool) -> Tensor | int:
        """The divisor of each average. An overhang beyond the padding never counts."""
        margin = self.padding if count_include_pad else 0
        if margin == self.padding and not self.ceil_mode:
            return self.size
        starts = ht.arange(self.out_length) * self.stride - self.padding
        counts = ht.minimum(starts + self.size, self.length + margin) - ht.maximum(starts, -margin)
        return upcast(counts).reshape(build.replaced((1,) * rank, self.axis, self.out_length))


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
    """Max pooling: the largest value in each window of a sequence.

    Args:
        x: Floating sequences, `b c t`.
        kernel_size: The size of the window.
        stride: The step between windows, `kernel_size` by default.
        padding: The number of `-inf` elements at each end, at most half of `kernel_size`.
        dilation: The spacing of a window's elements.
        ceil_mode: Whether to keep a last window that runs past the end.

    Example:
        >>> nn.max_pool1d(ht.asarray([[[1.0, 3.0, 2.0, 0.0, 5.0]]]), 2, ceil_mode=True).tolist()
        [[[3.0, 2.0, 5.0]]]
    """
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
    """Max pooling: the largest value in each window of an image.

    `kernel_size`, `stride`, `padding` and `dilation` each take one number, or a pair for the height
    and the width.

    Args:
        x: Floating images, `b c h w`.
        kernel_size: The size of the window.
        stride: The step between windows, `kernel_size` by default.
        padding: The number of `-inf` elements at each end, at most half of `kernel_size`.
        dilation: The spacing of a window's elements.
        ceil_mode: Whether to keep a last window that runs past the end.

    Example:
        >>> nn.max_pool2d(ht.arange(16.0).reshape(1, 1, 4, 4), 2).tolist()
        [[[[5.0, 7.0], [13.0, 15.0]]]]
    """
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
    """Average pooling: the mean of each window of a sequence.

    Args:
        x: Floating sequences, `b c t`.
        kernel_size: The size of the window.
        stride: The step between windows, `kernel_size` by default.
        padding: The number of zeros at each end, at most half of `kernel_size`.
        ceil_mode: Whether to keep a last window that runs past the end.
        count_include_pad: Whether the padding counts in the divisor.

    Example:
        >>> nn.avg_pool1d(ht.asarray([[[1.0, 3.0, 2.0, 0.0]]]), 2).tolist()
        [[[2.0, 1.0]]]
    """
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
    """Average pooling: the mean of each window of an image.

    `kernel_size`, `stride` and `padding` each take one number, or a pair for the height and the
    width.

    Args:
        x: Floating images, `b c h w`.
        kernel_size: The size of the window.
        stride: The step between windows, `kernel_size` by default.
        padding: The number of zeros at each end, at most half of `kernel_size`.
        ceil_mode: Whether to keep a last window that runs past the end.
        count_include_pad: Whether the padding counts in the divisor.

    Example:
        >>> nn.avg_pool2d(ht.arange(16.0).reshape(1, 1, 4, 4), 2).tolist()
        [[[[2.5, 4.5], [10.5, 12.5]]]]
    """
    return _average_pool(
        x, _windows(x, kernel_size, stride, padding, 1, ceil_mode), count_include_pad
    )


def _windows(
    x: Tensor,
    kernel_size: int | Ints,
    stride: int | Ints | None,
    padding: int | Ints,
    dilation: int | Ints,
    ceil_mode: bool,
) -> list[_Window]:
    settings = (kernel_size, kernel_size if stride is None else stride, padding, dilation)
    axes = zip(*(per_axis(setting, x.ndim - 2) for setting in settings), strict=True)
    return [
        _Window(axis, x.shape[axis], size, step, pad, gap, ceil_mode)
        for axis, (size, step, pad, gap) in enumerate(axes, start=2)
    ]


def _max_pool(x: Tensor, windows: list[_Window]) -> Tensor:
    """In a tie, the first value takes the whole gradient, where `maximum` would split it."""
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


def _average_pool(x: Tensor, windows: list[_Window], count_include_pad: bool) -> Tensor:
    totals = upcast(x)
    for group in _passes(windows):
        if group[0].size > _MAX_TAPS:
            totals = _unfolded(totals, group[0], 0.0).sum(group[0].axis + 1)
        else:
            totals = reduce(ht.add, _taps(totals, group, 0.0))
    counts = (window.counts(x.ndim, count_include_pad) for window in windows)
    return (totals / reduce(operator.mul, counts)).astype(x.dtype)


def _passes(windows: list[_Window]) -> list[list[_Window]]:
    is_small = math.prod(window.size for window in windows) <= _MAX_TAPS
    return [windows] if is_small else [[window] for window in reversed(windows)]


def _padded(x: Tensor, windows: list[_Window], fill: float) -> Node:
    widths = [(0, 0)] * x.ndim
    for window in windows:
        reach = (window.out_length - 1) * window.stride + window.span
        widths[window.axis] = (window.padding, max(reach - window.padding - window.length, 0))
    return build.pad(node_of(x), widths, fill)


def _taps(x: Tensor, windows: list[_Window], fill: float) -> Iterator[Tensor]:
    """One strided slice for each tap of the kernel, in row-major order."""
    shape, steps, starts = list(x.shape), [1] * x.ndim, [range(1)] * x.ndim
    for window in windows:
        shape[window.axis], steps[window.axis] = window.out_length, window.stride
        starts[window.axis] = range(0, window.span, window.dilation)
    padded = _padded(x, windows, fill)
    for start in itertools.product(*starts):
        yield Tensor(build.strided_slice(padded, start, tuple(steps), tuple(shape)))


def _unfolded(x: Tensor, window: _Window, fill: float) -> Tensor:
    """Unfolds the pooled axis into two: the output position, and the tap."""
    padded, axis, out_length = _padded(x, [window], fill), window.axis, window.out_length
    if window.dilation == 1 and (window.stride == window.size or out_length == 1):
        covered = build.narrow(padded, axis, 0, out_length * window.size)
        return Tensor(
            build.reshape(covered, build.replaced(x.shape, axis, out_length, window.size))
        )
    starts = ht.arange(out_length)[:, None] * window.stride
    return Tensor(
        build.gather(padded, node_of(starts + ht.arange(window.size) * window.dilation), axis)
    )
