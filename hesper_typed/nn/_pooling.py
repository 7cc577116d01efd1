"""Pooling and resizing. Channels come first."""

import itertools
import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from hesper_typed import tensor as ht
from hesper_typed.graph import build
from hesper_typed.nn._common import per_axis, widened
from hesper_typed.nn._convolution import Ints, Pair, Single
from hesper_typed.shapes.dtypes import DType
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.operation import operation
from hesper_typed.tensor.pointer import node_of

# Up to 4x4, a window is read in one kernel. A larger one is pooled an axis at a time, which
# reads `kh + kw` values for each result instead of `kh * kw`.
_MAX_TAPS = 16


class _Window(NamedTuple):
    axis: int
    size: int
    stride: int
    padding: int
    dilation: int
    rounds_up: bool

    @property
    def span(self) -> int:
        return self.dilation * (self.size - 1) + 1

    def places(self, length: int) -> int:
        room = length + 2 * self.padding - self.span
        if self.rounds_up:
            room = min(room + self.stride - 1, length + self.padding - 1)
        return room // self.stride + 1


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
    return _max_pool(x, _windows(1, kernel_size, stride, padding, dilation, ceil_mode))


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
    return _max_pool(x, _windows(2, kernel_size, stride, padding, dilation, ceil_mode))


@operation
def avg_pool1d(
    x: Tensor,
    kernel_size: Single,
    stride: Single | None = None,
    padding: Single = 0,
    *,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window of `b c t`. The stride is the kernel's size unless given."""
    return _average_pool(x, _windows(1, kernel_size, stride, padding), count_include_pad)


@operation
def avg_pool2d(
    x: Tensor,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    *,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window of `b c h w`. The stride is the kernel's size unless given."""
    return _average_pool(x, _windows(2, kernel_size, stride, padding), count_include_pad)


@operation
def adaptive_avg_pool2d(x: Tensor, output_size: Pair) -> Tensor:
    """Averages `b c h w` down to `output_size`, with windows that overlap where they must."""
    (b, c, h, w), (rows, columns) = x.shape, per_axis(output_size, 2)
    if h % rows == 0 and w % columns == 0:
        return x.reshape(b, c, rows, h // rows, columns, w // columns).mean((3, 5))
    y = widened(x)
    for count, length in [(columns, w), (rows, h)]:
        spans = ((i * length // count, -(-(i + 1) * length // count)) for i in range(count))
        y = ht.stack([y[..., start:stop].mean(-1) for start, stop in spans], axis=2)
    return y.astype(x.dtype)


@operation
def upsample(x: Tensor, scale: Pair, *, mode: Literal["nearest", "bilinear"] = "nearest") -> Tensor:
    """Enlarges `b c h w` by a whole factor. Bilinear is PyTorch's with `align_corners=False`."""
    if mode not in ("nearest", "bilinear"):
        raise ValueError(f'mode must be "nearest" or "bilinear", got {mode!r}')
    (b, c, h, w), (rows, columns) = x.shape, per_axis(scale, 2)
    if mode == "bilinear" and x.size:
        wider = _interpolated(widened(x), columns)
        return _interpolated(wider.mT, rows).mT.astype(x.dtype)
    repeated = ht.broadcast_to(x[:, :, :, None, :, None], (b, c, h, rows, w, columns))
    return repeated.reshape(b, c, h * rows, w * columns)


def _interpolated(x: Tensor, scale: int) -> Tensor:
    """Linear interpolation along the last axis."""
    before = ht.concat([x[..., :1], x[..., :-1]], axis=-1)[..., None]
    after = ht.concat([x[..., 1:], x[..., -1:]], axis=-1)[..., None]
    shift = (ht.arange(scale, dtype=DType.float32) + 0.5) / scale - 0.5
    y = x[..., None] * (1 - ht.abs(shift)) + ht.where(shift < 0, before, after) * ht.abs(shift)
    return y.flatten(-2)


def _windows(
    rank: int,
    kernel_size: int | Ints,
    stride: int | Ints | None,
    padding: int | Ints,
    dilation: int | Ints = 1,
    rounds_up: bool = False,
) -> list[_Window]:
    settings = (kernel_size, kernel_size if stride is None else stride, padding, dilation)
    axes = zip(*(per_axis(setting, rank) for setting in settings), strict=True)
    return [
        _Window(axis, size, step, pad, gap, rounds_up)
        for axis, (size, step, pad, gap) in enumerate(axes, start=2)
    ]


def _passes(windows: list[_Window]) -> list[list[_Window]]:
    is_small = math.prod(window.size for window in windows) <= _MAX_TAPS
    return [windows] if is_small else [[window] for window in reversed(windows)]


def _taps(x: Tensor, windows: list[_Window], fill: float) -> Iterator[Tensor]:
    """For each position in the window, in row-major order, what every window has there."""
    shape, steps, widths = list(x.shape), [1] * x.ndim, [(0, 0)] * x.ndim
    starts = [range(1)] * x.ndim
    for window in windows:
        axis = window.axis
        shape[axis], steps[axis] = window.places(x.shape[axis]), window.stride
        reach = (shape[axis] - 1) * window.stride + window.span
        widths[axis] = (window.padding, max(reach - window.padding - x.shape[axis], 0))
        starts[axis] = range(0, window.span, window.dilation)
    padded = build.pad(node_of(x), widths, fill)
    for start in itertools.product(*starts):
        yield Tensor(build.strided_slice(padded, start, tuple(steps), tuple(shape)))


def _max_pool(x: Tensor, windows: list[_Window]) -> Tensor:
    for group in _passes(windows):
        x, *others = _taps(x, group, -math.inf)
        for tap in others:
            # Not `maximum`, which would share the gradient between ties: the first takes it all.
            x = ht.where((tap > x) | ht.isnan(tap), tap, x)
    return x


def _sum_pool(x: Tensor, windows: list[_Window]) -> Tensor:
    for group in _passes(windows):
        x, *others = _taps(x, group, 0.0)
        for tap in others:
            x = x + tap
    return x


def _average_pool(x: Tensor, windows: list[_Window], counts_padding: bool) -> Tensor:
    totals = _sum_pool(widened(x), windows)
    if counts_padding:
        return (totals / math.prod(window.size for window in windows)).astype(x.dtype)
    return (totals / _sum_pool(ht.ones((1, 1, *x.shape[2:])), windows)).astype(x.dtype)
