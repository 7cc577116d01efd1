"""Convolutional layers. Channels come first, and a size may be one number or one for each axis."""

import math
from typing import ClassVar, Generic, Literal, TypeAlias, TypeVar, cast, get_args

from jaxtyping import Float

from hesper_typed import tensor as ht
from hesper_typed.module.base import Module
from hesper_typed.nn._common import PAD_MODES, check_choice, initial_bound, per_axis
from hesper_typed.nn._convolution import (
    Ends,
    PaddingName,
    conv1d,
    conv2d,
    conv_transpose1d,
    conv_transpose2d,
    end_pairs,
    padding_widths,
)
from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.rules.images import check_groups, padding_totals
from hesper_typed.shapes.size import Size
from hesper_typed.tensor import Tensor

PaddingMode: TypeAlias = Literal["zeros", "reflect", "replicate", "circular"]
PerAxis = TypeVar("PerAxis", bound=tuple[int, ...])
"""`tuple[int]` in a 1d layer, and `tuple[int, int]` in a 2d one."""
PerAxisEnds = TypeVar("PerAxisEnds", bound=tuple[Ends, ...])
"""Likewise, with `Ends` for `int`."""


class _Layer(Module, Generic[PerAxis]):
    """Keeps each setting as a tuple, as PyTorch does."""

    _rank: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | PerAxis,
        stride: int | PerAxis,
        dilation: int | PerAxis,
        groups: int,
    ) -> None:
        check_groups(type(self).__name__, *map(Size.of, (groups, in_channels, out_channels)))
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = self._setting("kernel_size", kernel_size, least=1)
        self.stride = self._setting("stride", stride, least=1)
        self.dilation = self._setting("dilation", dilation, least=1)
        self.groups = groups

    def _setting(self, name: str, value: int | PerAxis, *, least: int = 0) -> PerAxis:
        sizes, layer = per_axis(value, self._rank), type(self).__name__
        if len(sizes) != self._rank:
            raise ShapeError(f"{layer} needs {self._rank} values for {name}, got {len(sizes)}")
        if min(sizes) < least:
            raise ShapeError(f"{layer} needs {name} to be at least {least}, got {min(sizes)}")
        return cast(PerAxis, sizes)


class _Conv(_Layer[PerAxis], Generic[PerAxis, PerAxisEnds]):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | PerAxis,
        stride: int | PerAxis = 1,
        padding: int | PerAxisEnds | PaddingName = 0,
        groups: int = 1,
        bias: bool = True,
        *,
        dilation: int | PerAxis = 1,
        padding_mode: PaddingMode = "zeros",
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, dilation, groups)
        check_choice("padding_mode", padding_mode, get_args(PaddingMode))
        if padding == "same" and set(self.stride) != {1}:
            raise ShapeError(f'{type(self).__name__} cannot have padding="same" with a stride')
        self.padding: PerAxisEnds | PaddingName = (
            padding if isinstance(padding, str) else self._padding(padding)
        )
        self.padding_mode = padding_mode
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        bound = initial_bound(math.prod(shape[1:]))
        self.weight = ht.random.uniform(shape, low=-bound, high=bound)
        self.bias = ht.random.uniform((out_channels,), low=-bound, high=bound) if bias else None

    def _padding(self, padding: int | PerAxisEnds) -> PerAxisEnds:
        pairs = end_pairs(padding, self._rank)
        sizes = tuple(tuple(map(Size.of, pair)) for pair in pairs)
        padding_totals(type(self).__name__, sizes, self._rank)
        return cast(PerAxisEnds, tuple(a if a == b else (a, b) for a, b in pairs))

    def _padded(self, x: Tensor) -> tuple[Tensor, int | PerAxisEnds | PaddingName]:
        """The input, and the padding that is left to the convolution, which adds zeros for free."""
        if self.padding_mode == "zeros":
            return x, self.padding
        widths = padding_widths(self.padding, self.kernel_size, self.dilation)
        return ht.pad(x, [(0, 0), (0, 0), *widths], mode=PAD_MODES[self.padding_mode]), 0


class _ConvTranspose(_Layer[PerAxis]):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | PerAxis,
        stride: int | PerAxis = 1,
        padding: int | PerAxis = 0,
        groups: int = 1,
        bias: bool = True,
        *,
        dilation: int | PerAxis = 1,
        output_padding: int | PerAxis = 0,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, dilation, groups)
        self.padding = self._setting("padding", padding)
        self.output_padding = self._setting("output_padding", output_padding)
        shape = (in_channels, out_channels // groups, *self.kernel_size)
        bound = initial_bound(math.prod(shape[1:]))
        self.weight = ht.random.uniform(shape, low=-bound, high=bound)
        self.bias = ht.random.uniform((out_channels,), low=-bound, high=bound) if bias else None


class Conv1d(_Conv[tuple[int], tuple[Ends]]):
    """A 1-D convolution layer, from `b in_channels t` to `b out_channels _`.

    Its `weight` is `out_channels in_channels//groups kernel_size`. `conv1d` gives the output's
    length.

    Args:
        in_channels: The number of channels of the input.
        out_channels: The number of channels of the output.
        kernel_size: The size of the window.
        stride: The step between windows.
        padding: The number of elements added at each end, or `"valid"` for none, or `"same"` to
            keep the size, which needs a stride of 1. `((before, after),)` pads the ends unevenly.
        groups: The number of groups of channels that are convolved separately. It divides both
            counts of channels. It is the sixth argument, where PyTorch has `dilation`.
        bias: Whether to add a learned bias.
        dilation: The spacing of the kernel's elements.
        padding_mode: What to pad with: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`.

    Example:
        >>> nn.Conv1d(3, 8, kernel_size=5, padding="same")(ht.ones((2, 3, 10))).shape
        (2, 8, 10)
    """

    _rank = 1
    weight: Float[Tensor, "out_channels in_channels//groups _"]

    def __call__(self, x: Float[Tensor, "b in_channels t"]) -> Float[Tensor, "b out_channels _"]:
        padded, padding = self._padded(x)
        return conv1d(
            padded,
            self.weight,
            self.bias,
            self.stride,
            padding,
            dilation=self.dilation,
            groups=self.groups,
        )


class Conv2d(_Conv[tuple[int, int], tuple[Ends, Ends]]):
    """A 2-D convolution layer, from `b in_channels h w` to `b out_channels _ _`.

    Its `weight` is `out_channels in_channels//groups kh kw`. `kernel_size`, `stride`, `padding` and
    `dilation` each take one number, or a pair for the height and the width. `conv2d` gives the
    output's size.

    Args:
        in_channels: The number of channels of the input.
        out_channels: The number of channels of the output.
        kernel_size: The size of the window.
        stride: The step between windows.
        padding: The number of elements added at each end, or `"valid"` for none, or `"same"` to
            keep the size, which needs a stride of 1. `((top, bottom), (left, right))` pads the ends
            unevenly.
        groups: The number of groups of channels that are convolved separately. It divides both
            counts of channels. It is the sixth argument, where PyTorch has `dilation`.
        bias: Whether to add a learned bias.
        dilation: The spacing of the kernel's elements.
        padding_mode: What to pad with: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`.

    Example:
        >>> layer = nn.Conv2d(3, 8, kernel_size=3, stride=2, padding=1)
        >>> layer(ht.ones((2, 3, 16, 16))).shape, layer.weight.shape
        ((2, 8, 8, 8), (8, 3, 3, 3))
    """

    _rank = 2
    weight: Float[Tensor, "out_channels in_channels//groups _ _"]

    def __call__(
        self, x: Float[Tensor, "b in_channels h w"]
    ) -> Float[Tensor, "b out_channels _ _"]:
        padded, padding = self._padded(x)
        return conv2d(
            padded,
            self.weight,
            self.bias,
            self.stride,
            padding,
            dilation=self.dilation,
            groups=self.groups,
        )


class ConvTranspose1d(_ConvTranspose[tuple[int]]):
    """A transposed 1-D convolution layer, from `b in_channels t` to `b out_channels _`.

    Its `weight` is `in_channels out_channels//groups kernel_size`. `conv_transpose1d` gives the
    output's length.

    Args:
        in_channels: The number of channels of the input.
        out_channels: The number of channels of the output.
        kernel_size: The size of the window.
        stride: The step in the output between neighbouring inputs: the upsampling factor.
        padding: The number of elements removed from each end of the output.
        groups: The number of groups of channels that are convolved separately. It divides both
            counts of channels. It is the sixth argument, where PyTorch has `output_padding`.
        bias: Whether to add a learned bias.
        dilation: The spacing of the kernel's elements.
        output_padding: Extra size at the end of each spatial axis of the output. It must be less
            than the stride or the dilation.

    Example:
        >>> nn.ConvTranspose1d(8, 3, kernel_size=4, stride=2, padding=1)(ht.ones((2, 8, 5))).shape
        (2, 3, 10)
    """

    _rank = 1
    weight: Float[Tensor, "in_channels out_channels//groups _"]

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


class ConvTranspose2d(_ConvTranspose[tuple[int, int]]):
    """A transposed 2-D convolution layer, from `b in_channels h w` to `b out_channels _ _`.

    Its `weight` is `in_channels out_channels//groups kh kw`. `kernel_size`, `stride`, `dilation`
    and both paddings each take one number, or a pair for the height and the width.
    `conv_transpose2d` gives the output's size.

    Args:
        in_channels: The number of channels of the input.
        out_channels: The number of channels of the output.
        kernel_size: The size of the window.
        stride: The step in the output between neighbouring inputs: the upsampling factor.
        padding: The number of elements removed from each end of the output.
        groups: The number of groups of channels that are convolved separately. It divides both
            counts of channels. It is the sixth argument, where PyTorch has `output_padding`.
        bias: Whether to add a learned bias.
        dilation: The spacing of the kernel's elements.
        output_padding: Extra size at the end of each spatial axis of the output. It must be less
            than the stride or the dilation.

    Example:
        >>> nn.ConvTranspose2d(8, 3, kernel_size=2, stride=2)(ht.ones((2, 8, 4, 4))).shape
        (2, 3, 8, 8)
    """

    _rank = 2
    weight: Float[Tensor, "in_channels out_channels//groups _ _"]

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
