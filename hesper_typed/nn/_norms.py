"""Normalisation. Statistics are taken in `float32`, whatever the input's dtype."""

import math
from typing import ClassVar

from jaxtyping import Float

from hesper_typed import tensor as ht
from hesper_typed.module.base import Module
from hesper_typed.nn._common import per_axis, per_channel, widened
from hesper_typed.shapes.dtypes import DType
from hesper_typed.shapes.errors import ShapeError
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.operation import operation


@operation
def normalize(x: Tensor, axis: int = -1, *, eps: float = 1e-12) -> Tensor:
    """Scales the vectors along `axis` to unit length. One shorter than `eps` is divided by that."""
    wide = widened(x)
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
    """Gives zero mean and unit variance along `axis`, whose sizes `weight` and `bias` have."""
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
    """Scales each vector along the last axis to unit root mean square, and then by `weight`."""
    wide = widened(x)
    y = wide * ht.rsqrt((wide * wide).mean(-1, keepdims=True) + eps)
    return _affine(y.astype(x.dtype), weight, None)


def _moments(x: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, Tensor, Tensor]:
    """`x` less its mean, the mean and the variance. Two passes, so a large mean costs no digits."""
    wide = widened(x)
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
    """`layer_norm` over the last axis, with a learned scale and shift."""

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
    """`rms_norm` with a learned scale."""

    def __init__(self, dim: int, eps: float = 1e-6) -> None:
        self.dim = dim
        self.eps = eps
        self.weight = ht.ones((dim,))

    def __call__(self, x: Float[Tensor, "*batch dim"]) -> Float[Tensor, "*batch dim"]:
        return rms_norm(x, self.weight, eps=self.eps)


class GroupNorm(Module):
    """Normalises each example over groups of its channels, with a learned scale and shift."""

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
            centered = widened(x) - per_channel(widened(self.running_mean), x)
            variance = per_channel(widened(self.running_var), x)
        y = (centered * ht.rsqrt(variance + self.eps)).astype(x.dtype)
        return _affine_by_channel(y, self.weight, self.bias)

    def _step(self, running: Tensor, seen: Tensor) -> Tensor:
        gap = ht.stop_gradient(seen).flatten() - widened(running)
        return (self.momentum * gap).astype(running.dtype)


class BatchNorm1d(_BatchNorm):
    """`BatchNorm2d` for `b channels` or `b channels t`."""

    def __call__(self, x: Float[Tensor, "b channels *t"]) -> Float[Tensor, "b channels *t"]:
        return self._normalize(x)


class BatchNorm2d(_BatchNorm):
    """Normalises each channel: by the batch while training, and by running averages after."""

    def __call__(self, x: Float[Tensor, "b channels h w"]) -> Float[Tensor, "b channels h w"]:
        return self._normalize(x)
