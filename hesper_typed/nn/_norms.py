"""Normalisation. Statistics are taken in `float32`, whatever the input's dtype."""

import math
from typing import ClassVar

from jaxtyping import Float

from hesper_typed import tensor as ht
from hesper_typed.module.base import Module
from hesper_typed.nn._common import per_axis, per_channel, upcast
from hesper_typed.shapes.dtypes import DType
from hesper_typed.shapes.errors import ShapeError
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.operation import operation


@operation
def normalize(x: Tensor, axis: int = -1, *, eps: float = 1e-12) -> Tensor:
    """Scales the vectors along an axis to unit Euclidean length.

    Args:
        x: A floating tensor of any shape.
        axis: The axis of the vectors. The default is the last, where PyTorch's is 1.
        eps: A vector that is shorter than this is divided by `eps` instead of its length.

    Example:
        >>> nn.normalize(ht.asarray([3.0, 4.0])).numpy().round(3)
        array([0.6, 0.8], dtype=float32)
    """
    wide = upcast(x)
    # Bounded before the root, whose gradient at zero is infinite.
    squares = ht.maximum((wide * wide).sum(axis, keepdims=True), eps * eps)
    return (wide / ht.sqrt(squares)).astype(x.dtype)


@operation
def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    axis: int | tuple[int, ...] = -1,
    eps: float = 1e-5,
) -> Tensor:
    """Layer normalisation: zero mean and unit variance along `axis`, then a scale and a shift.

    Args:
        x: A floating tensor of any shape.
        weight: The scale. It has the sizes of the normalised axes, or has more axes and broadcasts
            to `x`.
        bias: The shift, shaped like `weight`.
        axis: The axis or axes to normalise over. It replaces PyTorch's `normalized_shape`.
        eps: Added to the variance before its square root is taken.

    Example:
        >>> nn.layer_norm(ht.asarray([[1.0, 3.0]])).numpy().round(3).tolist()
        [[-1.0, 1.0]]
    """
    axes = tuple(number % x.ndim for number in per_axis(axis, 1))

    def along_axes(factor: Tensor | None) -> Tensor | None:
        if factor is None or factor.ndim > len(axes):
            return factor
        in_order = ht.permute_dims(factor, tuple(axes.index(number) for number in sorted(axes)))
        return in_order.reshape(tuple(n if i in axes else 1 for i, n in enumerate(x.shape)))

    centered, _, variance = _moments(x, axes)
    y = (centered * ht.rsqrt(variance + eps)).astype(x.dtype)
    return _affine(y, along_axes(weight), along_axes(bias))


@operation
def rms_norm(x: Tensor, weight: Tensor | None = None, *, eps: float = 1e-6) -> Tensor:
    """RMS normalisation: scales each vector along the last axis to unit root mean square.

    Args:
        x: A floating tensor, `*batch dim`.
        weight: A further scale, of shape `dim`.
        eps: Added to the mean square before its square root is taken.

    Example:
        >>> nn.rms_norm(ht.asarray([-3.0, 3.0])).numpy().round(3).tolist()
        [-1.0, 1.0]
    """
    wide = upcast(x)
    y = wide * ht.rsqrt((wide * wide).mean(-1, keepdims=True) + eps)
    return _affine(y.astype(x.dtype), weight, None)


def _moments(x: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, Tensor, Tensor]:
    """`x` less its mean, the mean and the variance. Two passes, so a large mean costs no digits."""
    wide = upcast(x)
    mean = wide.mean(axes, keepdims=True)
    centered = wide - mean
    return centered, mean, (centered * centered).mean(axes, keepdims=True)


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    scaled = x if weight is None else x * weight
    return scaled if bias is None else scaled + bias


def _affine_by_channel(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    if weight is None or bias is None:
        return x
    return x * per_channel(weight, x) + per_channel(bias, x)


class LayerNorm(Module):
    """Layer normalisation over the last axis of `*batch dim`, with a learned scale and shift.

    Args:
        dim: The size of the last axis. For other axes, call `layer_norm`.
        eps: Added to the variance before its square root is taken.
        elementwise_affine: Whether to learn `weight` and `bias`, which start at one and zero.
        bias: If false, only `weight` is learned.

    Example:
        >>> nn.LayerNorm(2)(ht.asarray([[1.0, 3.0]])).numpy().round(3).tolist()
        [[-1.0, 1.0]]
    """

    def __init__(
        self, dim: int, eps: float = 1e-5, elementwise_affine: bool = True, bias: bool = True
    ) -> None:
        self.dim = dim
        self.eps = eps
        self.weight = ht.ones((dim,)) if elementwise_affine else None
        self.bias = ht.zeros((dim,)) if elementwise_affine and bias else None

    def __call__(self, x: Float[Tensor, "*batch dim"]) -> Float[Tensor, "*batch dim"]:
        return layer_norm(x, self.weight, self.bias, eps=self.eps)


class RMSNorm(Module):
    """RMS normalisation over the last axis of `*batch dim`, with a learned scale.

    Args:
        dim: The size of the last axis, and of `weight`, which starts at one.
        eps: Added to the mean square. Unlike in PyTorch, the default is the same for every dtype.

    Example:
        >>> nn.RMSNorm(2)(ht.asarray([-3.0, 3.0])).numpy().round(3).tolist()
        [-1.0, 1.0]
    """

    def __init__(self, dim: int, eps: float = 1e-6) -> None:
        self.dim = dim
        self.eps = eps
        self.weight = ht.ones((dim,))

    def __call__(self, x: Float[Tensor, "*batch dim"]) -> Float[Tensor, "*batch dim"]:
        return rms_norm(x, self.weight, eps=self.eps)


class GroupNorm(Module):
    """Group normalisation of `b channels *spatial`.

    Each example is normalised over each group of its channels, with all their positions.

    Args:
        groups: The number of groups, which must divide `channels`.
        channels: The size of axis 1.
        eps: Added to the variance before its square root is taken.
        affine: Whether to learn a `weight` and a `bias` for each channel.

    Example:
        >>> nn.GroupNorm(2, channels=6)(ht.ones((1, 6, 4, 4))).shape
        (1, 6, 4, 4)
    """

    def __init__(self, groups: int, channels: int, eps: float = 1e-5, affine: bool = True) -> None:
        if groups < 1 or channels % groups != 0:
            raise ShapeError(f"GroupNorm cannot split {channels} channels into {groups} groups")
        self.groups = groups
        self.channels = channels
        self.eps = eps
        self.weight = ht.ones((channels,)) if affine else None
        self.bias = ht.zeros((channels,)) if affine else None

    def __call__(
        self, x: Float[Tensor, "b channels *spatial"]
    ) -> Float[Tensor, "b channels *spatial"]:
        grouped = x.reshape(len(x), self.groups, math.prod(x.shape[1:]) // self.groups)
        y = layer_norm(grouped, eps=self.eps).reshape(x.shape)
        return _affine_by_channel(y, self.weight, self.bias)


class _BatchNorm(Module):
    _statistics: ClassVar[tuple[str, ...]] = ("running_mean", "running_var")

    def __init__(
        self, channels: int, eps: float = 1e-5, momentum: float = 0.1, affine: bool = True
    ) -> None:
        self.channels = channels
        self.eps = eps
        self.momentum = momentum
        self.weight = ht.ones((channels,)) if affine else None
        self.bias = ht.zeros((channels,)) if affine else None
        self.running_mean = ht.zeros((channels,))
        self.running_var = ht.ones((channels,))
        self.num_batches_tracked = ht.zeros((), dtype=DType.int32)

    def _normalize(self, x: Tensor) -> Tensor:
        if self.training:
            count = len(x) * math.prod(x.shape[2:])
            if count < 2:
                raise ShapeError(
                    f"{type(self).__name__} needs more than one value for each channel to train",
                    hint="call `eval()`, or pass a larger batch",
                )
            centered, mean, variance = _moments(x, (0, *range(2, x.ndim)))
            self.running_mean += self._step(self.running_mean, mean)
            self.running_var += self._step(self.running_var, variance * (count / (count - 1)))
            self.num_batches_tracked += 1
        else:
            centered = upcast(x) - per_channel(upcast(self.running_mean), x)
            variance = per_channel(upcast(self.running_var), x)
        y = (centered * ht.rsqrt(variance + self.eps)).astype(x.dtype)
        return _affine_by_channel(y, self.weight, self.bias)

    def _step(self, running: Tensor, seen: Tensor) -> Tensor:
        gap = ht.stop_gradient(seen).flatten() - upcast(running)
        return (self.momentum * gap).astype(running.dtype)


class BatchNorm1d(_BatchNorm):
    """Batch normalisation of `b channels` or `b channels t`.

    While training, it normalises each channel by the statistics of the batch, and updates
    `running_mean` and `running_var`. After `eval()`, it normalises by those.

    Args:
        channels: The size of axis 1.
        eps: Added to the variance before its square root is taken.
        momentum: The weight of each new batch in the running statistics.
        affine: Whether to learn a `weight` and a `bias` for each channel.

    Example:
        >>> layer = nn.BatchNorm1d(1, momentum=0.5)
        >>> layer(ht.asarray([[1.0], [3.0]])).numpy().round(3).tolist()
        [[-1.0], [1.0]]
        >>> layer.running_mean.tolist()
        [1.0]
    """

    def __call__(self, x: Float[Tensor, "b channels *t"]) -> Float[Tensor, "b channels *t"]:
        return self._normalize(x)


class BatchNorm2d(_BatchNorm):
    """Batch normalisation of images, `b channels h w`.

    While training, it normalises each channel by the statistics of the batch, and updates
    `running_mean` and `running_var`. After `eval()`, it normalises by those.

    Args:
        channels: The size of axis 1.
        eps: Added to the variance before its square root is taken.
        momentum: The weight of each new batch in the running statistics.
        affine: Whether to learn a `weight` and a `bias` for each channel.

    Example:
        >>> nn.BatchNorm2d(3)(ht.ones((2, 3, 4, 4))).shape
        (2, 3, 4, 4)
    """

    def __call__(self, x: Float[Tensor, "b channels h w"]) -> Float[Tensor, "b channels h w"]:
        return self._normalize(x)
