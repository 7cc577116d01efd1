"""Convolution functions, all built on the graph's 2-D convolution."""

import math
import operator
from collections.abc import Sequence
from typing import Literal, TypeAlias, TypeVar

from hesper_typed import tensor as ht
from hesper_typed.graph import build
from hesper_typed.graph.build import Ints
from hesper_typed.graph.primitives import Convolution
from hesper_typed.nn._common import Pair, Single, per_axis, per_channel
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.handle import node_of
from hesper_typed.tensor.operation import operation

PaddingName: TypeAlias = Literal["same", "valid"]
Ends: TypeAlias = int | tuple[int, int]
"""The padding of one axis: that of each end, or a pair `(before, after)`."""
T = TypeVar("T")


@operation
def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Single = 1,
    padding: int | tuple[Ends] | PaddingName = 0,
    *,
    dilation: Single = 1,
    groups: int = 1,
) -> Tensor:
    """A 1-D convolution. As in PyTorch, it is a cross-correlation: the kernel is not flipped.

    Args:
        x: Sequences, `b in_channels t`.
        weight: The kernels, `out_channels in_channels//groups k`.
        bias: A vector `out_channels` to add.
        stride: The step between windows.
        padding: The number of zeros at each end, or `"valid"` for none, or `"same"` to keep the
            size, which needs a stride of 1. `((before, after),)` pads the ends unevenly, as a
            causal convolution does.
        dilation: The spacing of the kernel's elements. Unlike in PyTorch, it is keyword-only.
        groups: The number of groups of channels that are convolved separately. It divides both
            `in_channels` and `out_channels`.

    Returns:
        A tensor `b out_channels _`, of length
        `(t + 2*padding - dilation*(k - 1) - 1) // stride + 1`.

    Example:
        >>> x, weight = ht.asarray([[[1.0, 2.0, 4.0]]]), ht.asarray([[[-1.0, 1.0]]])
        >>> nn.conv1d(x, weight).tolist()
        [[[1.0, 2.0]]]
        >>> nn.conv1d(x, weight, padding=((1, 0),)).tolist()
        [[[1.0, 1.0, 2.0]]]
    """
    return _biased(_convolve(x, weight, stride, padding, dilation, groups), bias)


@operation
def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: int | tuple[Ends, Ends] | PaddingName = 0,
    *,
    dilation: Pair = 1,
    groups: int = 1,
) -> Tensor:
    """A 2-D convolution. As in PyTorch, it is a cross-correlation: the kernel is not flipped.

    `stride`, `padding` and `dilation` each take one number, or a pair for the height and the width.

    Args:
        x: Images, `b in_channels h w`.
        weight: The kernels, `out_channels in_channels//groups kh kw`.
        bias: A vector `out_channels` to add.
        stride: The step between windows.
        padding: The number of zeros at each end, or `"valid"` for none, or `"same"` to keep the
            size, which needs a stride of 1. `((top, bottom), (left, right))` pads the ends
            unevenly.
        dilation: The spacing of the kernel's elements. Unlike in PyTorch, it is keyword-only.
        groups: The number of groups of channels that are convolved separately. It divides both
            `in_channels` and `out_channels`.

    Returns:
        A tensor `b out_channels _ _`, of height
        `(h + 2*padding - dilation*(kh - 1) - 1) // stride + 1`, and likewise for the width.

    Example:
        >>> nn.conv2d(ht.ones((1, 3, 8, 8)), ht.ones((4, 3, 3, 3)), stride=2, padding=1).shape
        (1, 4, 4, 4)
    """
    return _biased(_convolve(x, weight, stride, padding, dilation, groups), bias)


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
    """A transposed 1-D convolution: the adjoint of `conv1d`.

    Args:
        x: Sequences, `b in_channels t`.
        weight: The kernels, `in_channels out_channels//groups k`.
        bias: A vector `out_channels` to add.
        stride: The step in the output between neighbouring inputs: the upsampling factor.
        padding: The number of elements removed from each end of the output.
        dilation: The spacing of the kernel's elements.
        groups: The number of groups of channels that are convolved separately. It divides both
            `in_channels` and `out_channels`.
        output_padding: Extra size at the end of each spatial axis of the output. It must be less
            than the stride or the dilation.

    Returns:
        A tensor `b out_channels _`, of length
        `(t - 1)*stride - 2*padding + dilation*(k - 1) + output_padding + 1`.

    Example:
        >>> x, weight = ht.asarray([[[1.0, 2.0]]]), ht.asarray([[[1.0, 10.0]]])
        >>> nn.conv_transpose1d(x, weight, stride=2).tolist()
        [[[1.0, 10.0, 2.0, 20.0]]]
    """
    y = _convolve_transposed(x, weight, stride, padding, dilation, output_padding, groups)
    return _biased(y, bias)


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
    """A transposed 2-D convolution: the adjoint of `conv2d`.

    `stride`, `dilation` and both paddings each take one number, or a pair for the height and the
    width.

    Args:
        x: Images, `b in_channels h w`.
        weight: The kernels, `in_channels out_channels//groups kh kw`.
        bias: A vector `out_channels` to add.
        stride: The step in the output between neighbouring inputs: the upsampling factor.
        padding: The number of elements removed from each end of the output.
        dilation: The spacing of the kernel's elements.
        groups: The number of groups of channels that are convolved separately. It divides both
            `in_channels` and `out_channels`.
        output_padding: Extra size at the end of each spatial axis of the output. It must be less
            than the stride or the dilation.

    Returns:
        A tensor `b out_channels _ _`, of height
        `(h - 1)*stride - 2*padding + dilation*(kh - 1) + output_padding + 1`, and likewise for the
        width.

    Example:
        >>> nn.conv_transpose2d(ht.ones((1, 4, 5, 5)), ht.ones((4, 3, 2, 2)), stride=2).shape
        (1, 3, 10, 10)
    """
    y = _convolve_transposed(x, weight, stride, padding, dilation, output_padding, groups)
    return _biased(y, bias)


def end_pairs(padding: int | tuple[Ends, ...], rank: int) -> list[Ints]:
    """`(before, after)` for each axis, from any way to write them as numbers."""
    each = padding if isinstance(padding, Sequence) else [padding] * rank
    return [per_axis(ends, 2) for ends in each]


def padding_widths(
    padding: int | tuple[Ends, ...] | str, kernel: Ints, dilations: Ints
) -> list[tuple[int, int]]:
    """The padding before and after each spatial axis."""
    if not isinstance(padding, str):
        return [_pair(pair) for pair in end_pairs(padding, len(kernel))]
    if padding not in ("same", "valid"):
        raise ValueError(f'padding must be a number, "same" or "valid", got {padding!r}')
    reaches = [gap * (size - 1) for size, gap in zip(kernel, dilations, strict=True)]
    return [(n // 2, n - n // 2) if padding == "same" else (0, 0) for n in reaches]


def _biased(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + per_channel(bias, y)


def _convolve(
    x: Tensor,
    weight: Tensor,
    stride: int | Ints,
    padding: int | tuple[Ends, ...] | str,
    dilation: int | Ints,
    groups: int,
) -> Tensor:
    rank = x.ndim - 2
    strides, dilations = per_axis(stride, rank), per_axis(dilation, rank)
    widths = padding_widths(padding, weight.shape[2:], dilations)
    if rank == 2:
        op = Convolution(_pair(strides), _pair(widths), _pair(dilations), groups)
        return Tensor(build.convolution(node_of(x), node_of(weight), op))
    # A sequence is an image of one row.
    op = Convolution((1, strides[0]), ((0, 0), widths[0]), (1, dilations[0]), groups)
    row = build.convolution(node_of(x[:, :, None]), node_of(weight[:, :, None]), op)
    return Tensor(row).squeeze(2)


def _pair(items: Sequence[T]) -> tuple[T, T]:
    first, second = items
    return first, second


def _convolve_transposed(
    x: Tensor,
    weight: Tensor,
    stride: int | Ints,
    padding: int | Ints,
    dilation: int | Ints,
    output_padding: int | Ints,
    groups: int,
) -> Tensor:
    """Polyphase decomposition: one convolution for all phases of the stride, then interleaving.

    Output `stride*i + r` only meets the taps `stride*j + r`, so each `r` is a plain convolution
    with a shorter kernel. Zero-stuffing the input would cost `stride` times as much.
    """
    strides, pads, dilations, extras = (
        per_axis(setting, x.ndim - 2) for setting in (stride, padding, dilation, output_padding)
    )
    weight = _dilated(weight, dilations)
    kernels = _by_phase(weight, strides, groups)
    overhangs = tuple(size - 1 for size in kernels.shape[2:])
    y = _interleaved(_convolve(x, kernels, 1, overhangs, 1, groups), strides)
    for axis, (step, pad, extra) in enumerate(zip(strides, pads, extras, strict=True), start=2):
        unpadded = (x.shape[axis] - 1) * step + weight.shape[axis]
        y = _window(y, axis, pad, unpadded - pad + extra)
    return y


def _interleaved(y: Tensor, strides: Ints) -> Tensor:
    """`b channels*phases *lengths`, with each axis's phases side by side along it."""
    rank, (b, merged, *lengths) = len(strides), y.shape
    channels = merged // math.prod(strides)
    order = (axis for i in range(rank) for axis in (2 + rank + i, 2 + i))
    y = y.reshape(b, channels, *strides, *lengths).transpose(0, 1, *order)
    return y.reshape(b, channels, *map(operator.mul, lengths, strides))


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
