"""Convolutions as functions. All four come down to the graph's two-dimensional one."""

import math
from typing import Literal, TypeAlias

from hesper_typed import tensor as ht
from hesper_typed.graph import build
from hesper_typed.graph.primitives import Convolution
from hesper_typed.nn._common import per_axis, per_channel
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.operation import operation
from hesper_typed.tensor.pointer import node_of

Single: TypeAlias = int | tuple[int]
Pair: TypeAlias = int | tuple[int, int]
PaddingName: TypeAlias = Literal["same", "valid"]
Ints: TypeAlias = tuple[int, ...]


@operation
def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Single = 1,
    padding: Single | PaddingName = 0,
    *,
    dilation: Single = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlates `b in_channels t` with `out_channels in_channels//groups k`."""
    widths = _widths(padding, weight.shape[2:], per_axis(dilation, 1))
    return _convolve(x, weight, bias, per_axis(stride, 1), widths, per_axis(dilation, 1), groups)


@operation
def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair | PaddingName = 0,
    *,
    dilation: Pair = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlates `b in_channels h w` with `out_channels in_channels//groups kh kw`."""
    widths = _widths(padding, weight.shape[2:], per_axis(dilation, 2))
    return _convolve(x, weight, bias, per_axis(stride, 2), widths, per_axis(dilation, 2), groups)


@operation
def conv_transpose1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Single = 1,
    padding: Single = 0,
    *,
    dilation: Single = 1,
    groups: int = 1,
    output_padding: Single = 0,
) -> Tensor:
    """The adjoint of `conv1d`, for a weight of shape `in_channels out_channels//groups k`."""
    strides, pads, gaps, extras = (
        per_axis(v, 1) for v in (stride, padding, dilation, output_padding)
    )
    return _convolve_transposed(x, weight, bias, strides, pads, gaps, extras, groups)


@operation
def conv_transpose2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    *,
    dilation: Pair = 1,
    groups: int = 1,
    output_padding: Pair = 0,
) -> Tensor:
    """The adjoint of `conv2d`, for a weight of shape `in_channels out_channels//groups kh kw`."""
    strides, pads, gaps, extras = (
        per_axis(v, 2) for v in (stride, padding, dilation, output_padding)
    )
    return _convolve_transposed(x, weight, bias, strides, pads, gaps, extras, groups)


def _widths(padding: int | Ints | str, kernel: Ints, dilations: Ints) -> list[tuple[int, int]]:
    """The zeros before and after each spatial axis."""
    if not isinstance(padding, str):
        return [(pad, pad) for pad in per_axis(padding, len(kernel))]
    if padding not in ("same", "valid"):
        raise ValueError(f'padding must be a number, "same" or "valid", got {padding!r}')
    reaches = [gap * (size - 1) for size, gap in zip(kernel, dilations, strict=True)]
    return [(n // 2, n - n // 2) if padding == "same" else (0, 0) for n in reaches]


def _convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    strides: Ints,
    widths: list[tuple[int, int]],
    dilations: Ints,
    groups: int,
) -> Tensor:
    if len(strides) == 1:
        row, kernel = x[:, :, None], weight[:, :, None]
        y = _convolve(row, kernel, None, (1, *strides), [(0, 0), *widths], (1, *dilations), groups)
        y = y.squeeze(2)
    else:
        op = Convolution(
            (strides[0], strides[1]), (widths[0], widths[1]), (dilations[0], dilations[1]), groups
        )
        y = Tensor(build.convolution(node_of(x), node_of(weight), op))
    return y if bias is None else y + per_channel(bias, y)


def _convolve_transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    strides: Ints,
    padding: Ints,
    dilations: Ints,
    extras: Ints,
    groups: int,
) -> Tensor:
    """Convolves once for all phases of the stride, and interleaves the phases.

    Output `stride*i + r` only meets the taps `stride*j + r`, so each `r` is a plain convolution
    with a shorter kernel. Spreading the input out with zeros would cost `stride` times as much.
    """
    rank = len(strides)
    kernels = _by_phase(_dilated(weight, dilations), strides, groups)
    widths = [(size - 1, size - 1) for size in kernels.shape[2:]]
    y = _convolve(x, kernels, None, (1,) * rank, widths, (1,) * rank, groups)
    channels, lengths = weight.shape[1] * groups, y.shape[2:]
    order = (axis for i in range(rank) for axis in (2 + rank + i, 2 + i))
    y = y.reshape(len(x), channels, *strides, *lengths).transpose(0, 1, *order)
    y = y.reshape(
        len(x), channels, *(n * stride for n, stride in zip(lengths, strides, strict=True))
    )
    for i in range(rank):
        full = (x.shape[2 + i] - 1) * strides[i] + dilations[i] * (weight.shape[2 + i] - 1) + 1
        y = _window(y, 2 + i, padding[i], full - padding[i] + extras[i])
    return y if bias is None else y + per_channel(bias, y)


def _dilated(weight: Tensor, dilations: Ints) -> Tensor:
    if set(dilations) == {1}:
        return weight
    spans = (gap * (size - 1) + 1 for size, gap in zip(weight.shape[2:], dilations, strict=True))
    spread = ht.zeros((*weight.shape[:2], *spans), dtype=weight.dtype)
    spread[(..., *(slice(None, None, gap) for gap in dilations))] = weight
    return spread


def _by_phase(weight: Tensor, strides: Ints, groups: int) -> Tensor:
    """A transposed convolution's weight as `out_channels*phases in_channels//groups *taps`."""
    rank = len(strides)
    inputs, outputs = weight.shape[0] // groups, weight.shape[1]
    taps = [-(-size // stride) for size, stride in zip(weight.shape[2:], strides, strict=True)]
    for i in range(rank):
        weight = _window(weight, 2 + i, 0, taps[i] * strides[i])
    split = (size for pair in zip(taps, strides, strict=True) for size in pair)
    weight = weight.reshape(groups, inputs, outputs, *split)
    tap_axes, phase_axes = range(3, 3 + 2 * rank, 2), range(4, 4 + 2 * rank, 2)
    weight = ht.flip(weight, axis=tuple(tap_axes)).transpose(0, 2, *phase_axes, 1, *tap_axes)
    return weight.reshape(groups * outputs * math.prod(strides), inputs, *taps)


def _window(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    """A slice of one axis, with zeros where it runs past the end."""
    widths = [(0, max(stop - size, 0) if i == axis else 0) for i, size in enumerate(x.shape)]
    return Tensor(build.narrow(build.pad(node_of(x), widths), axis, start, stop - start))
