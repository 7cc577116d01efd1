"""Convolutional layers. Channels come first, and a size may be one number or one for each axis."""

import math

from jaxtyping import Float

from hesper_typed import tensor as ht
from hesper_typed.nn._common import initial_bound, per_axis
from hesper_typed.nn._convolution import (
    Ints,
    PaddingName,
    Pair,
    Single,
    conv1d,
    conv2d,
    conv_transpose1d,
    conv_transpose2d,
)
from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.rules.images import check_groups
from hesper_typed.shapes.size import Size
from hesper_typed.tensor import Tensor
from hesper_typed.transforms.module import Module


def _initial_bound(layer: Module, channels: tuple[int, int], kernel: Ints, groups: int) -> float:
    """Checks the weight's sizes. Its second axis holds one group of `channels[1]`."""
    name = type(layer).__name__
    check_groups(name, Size.of(groups), *map(Size.of, channels))
    if min(kernel) < 1:
        raise ShapeError(f"{name} needs kernel_size to be at least 1, got {kernel}")
    return initial_bound(channels[1] // groups * math.prod(kernel))


class Conv1d(Module):
    """`conv1d` with a bias, and a weight `out_channels in_channels//groups k`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Single,
        stride: Single = 1,
        padding: Single | PaddingName = 0,
        groups: int = 1,
        bias: bool = True,
        *,
        dilation: Single = 1,
    ) -> None:
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = (length,) = per_axis(kernel_size, 1)
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.groups = groups
        bound = _initial_bound(self, (out_channels, in_channels), self.kernel_size, groups)
        shape = (out_channels, in_channels // groups, length)
        self.weight = ht.random.uniform(shape, low=-bound, high=bound)
        self.bias = ht.random.uniform((out_channels,), low=-bound, high=bound) if bias else None

    def __call__(self, x: Float[Tensor, "b in_channels t"]) -> Float[Tensor, "b out_channels _"]:
        return conv1d(
            x,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            dilation=self.dilation,
            groups=self.groups,
        )


class Conv2d(Module):
    """`conv2d` with a bias, and a weight `out_channels in_channels//groups kh kw`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair | PaddingName = 0,
        groups: int = 1,
        bias: bool = True,
        *,
        dilation: Pair = 1,
    ) -> None:
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = rows, columns = per_axis(kernel_size, 2)
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.groups = groups
        bound = _initial_bound(self, (out_channels, in_channels), self.kernel_size, groups)
        shape = (out_channels, in_channels // groups, rows, columns)
        self.weight = ht.random.uniform(shape, low=-bound, high=bound)
        self.bias = ht.random.uniform((out_channels,), low=-bound, high=bound) if bias else None

    def __call__(
        self, x: Float[Tensor, "b in_channels h w"]
    ) -> Float[Tensor, "b out_channels _ _"]:
        return conv2d(
            x,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            dilation=self.dilation,
            groups=self.groups,
        )


class ConvTranspose1d(Module):
    """`conv_transpose1d` with a bias, and a weight `in_channels out_channels//groups k`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Single,
        stride: Single = 1,
        padding: Single = 0,
        groups: int = 1,
        bias: bool = True,
        *,
        dilation: Single = 1,
        output_padding: Single = 0,
    ) -> None:
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = (length,) = per_axis(kernel_size, 1)
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.output_padding = output_padding
        self.groups = groups
        bound = _initial_bound(self, (in_channels, out_channels), self.kernel_size, groups)
        shape = (in_channels, out_channels // groups, length)
        self.weight = ht.random.uniform(shape, low=-bound, high=bound)
        self.bias = ht.random.uniform((out_channels,), low=-bound, high=bound) if bias else None

    def __call__(self, x: Float[Tensor, "b in_channels t"]) -> Float[Tensor, "b out_channels _"]:
        return conv_transpose1d(
            x,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            dilation=self.dilation,
            groups=self.groups,
            output_padding=self.output_padding,
        )


class ConvTranspose2d(Module):
    """`conv_transpose2d` with a bias, and a weight `in_channels out_channels//groups kh kw`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair = 0,
        groups: int = 1,
        bias: bool = True,
        *,
        dilation: Pair = 1,
        output_padding: Pair = 0,
    ) -> None:
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = rows, columns = per_axis(kernel_size, 2)
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.output_padding = output_padding
        self.groups = groups
        bound = _initial_bound(self, (in_channels, out_channels), self.kernel_size, groups)
        shape = (in_channels, out_channels // groups, rows, columns)
        self.weight = ht.random.uniform(shape, low=-bound, high=bound)
        self.bias = ht.random.uniform((out_channels,), low=-bound, high=bound) if bias else None

    def __call__(
        self, x: Float[Tensor, "b in_channels h w"]
    ) -> Float[Tensor, "b out_channels _ _"]:
        return conv_transpose2d(
            x,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            dilation=self.dilation,
            groups=self.groups,
            output_padding=self.output_padding,
        )
