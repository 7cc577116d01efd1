"""Convolutional layers. Channels come first, and a size may be one number or one for each axis."""

import math

from jaxtyping import Float

from hesper_typed import tensor as ht
from hesper_typed.nn._common import initial_bound, per_axis
from hesper_typed.nn._convolution import (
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


class _Convolution(Module):
    def _initialize(self, channels: tuple[int, int], kernel: tuple[int, ...], groups: int) -> float:
        """Makes the weight, whose second axis holds one group, and returns its bound."""
        check_groups(type(self).__name__, Size.of(groups), *map(Size.of, channels))
        if min(kernel) < 1:
            raise ShapeError(f"{type(self).__name__} needs kernel_size to be at least 1: {kernel}")
        shape = (channels[0], channels[1] // groups, *kernel)
        bound = initial_bound(math.prod(shape[1:]))
        self.weight = ht.random.uniform(shape, low=-bound, high=bound)
        self.groups = groups
        return bound


class Conv1d(_Convolution):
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
        self.kernel_size = per_axis(kernel_size, 1)
        self.stride, self.padding, self.dilation = stride, padding, dilation
        bound = self._initialize((out_channels, in_channels), self.kernel_size, groups)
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


class Conv2d(_Convolution):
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
        self.kernel_size = per_axis(kernel_size, 2)
        self.stride, self.padding, self.dilation = stride, padding, dilation
        bound = self._initialize((out_channels, in_channels), self.kernel_size, groups)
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


class ConvTranspose1d(_Convolution):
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
        self.kernel_size = per_axis(kernel_size, 1)
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.output_padding = output_padding
        bound = self._initialize((in_channels, out_channels), self.kernel_size, groups)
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


class ConvTranspose2d(_Convolution):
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
        self.kernel_size = per_axis(kernel_size, 2)
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.output_padding = output_padding
        bound = self._initialize((in_channels, out_channels), self.kernel_size, groups)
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
