"""Activation functions. Each keeps the shape and the floating dtype of its input."""

import math

from jaxtyping import Float

from hesper_typed import tensor as ht
from hesper_typed.graph.primitives import Function
from hesper_typed.module.base import Module
from hesper_typed.nn._common import per_channel, upcast
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.operation import operation
from hesper_typed.tensor.ops.unary import unary


@operation
def relu(x: Tensor) -> Tensor:
    """`max(x, 0)`, with a gradient of 0 at 0."""
    return ht.where(x <= 0, 0.0, x)


@operation
def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    """`x` where it is positive, and `negative_slope * x` elsewhere.

    Args:
        x: A floating tensor of any shape.
        negative_slope: The slope below zero.

    Example:
        >>> nn.leaky_relu(ht.asarray([-2.0, 3.0]), 0.25).tolist()
        [-0.5, 3.0]
    """
    return ht.where(x <= 0, negative_slope * x, x)


@operation
def prelu(x: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with slopes that can be learned.

    Args:
        x: A floating tensor. If it has more than one axis, its channels are on axis 1.
        weight: The slopes below zero: one for all, or a vector with one for each channel.

    Example:
        >>> nn.prelu(ht.asarray([[-2.0, -2.0]]), ht.asarray([0.5, 0.25])).tolist()
        [[-1.0, -0.5]]
    """
    slopes = weight.reshape(()) if weight.size == 1 else per_channel(weight, x)
    return ht.where(x > 0, x, slopes * x)


class PReLU(Module):
    """Applies `prelu` with a learned `weight`, of shape `num_parameters`.

    Args:
        num_parameters: 1 for a single slope, or the number of channels, which are on axis 1.
        init: The slope to start with.

    Example:
        >>> nn.PReLU()(ht.asarray([-2.0, 3.0])).tolist()
        [-0.5, 3.0]
    """

    def __init__(self, num_parameters: int = 1, init: float = 0.25) -> None:
        self.num_parameters = num_parameters
        self.weight = ht.full((num_parameters,), float(init))

    def __call__(self, x: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
        return prelu(x, self.weight)


@operation
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.

    Args:
        x: A floating tensor of any shape.
        alpha: The magnitude that the result approaches for very negative `x`.

    Example:
        >>> nn.elu(ht.asarray([-1.0, 2.0])).numpy().round(3)
        array([-0.632,  2.   ], dtype=float32)
    """
    # The branch that is not taken must stay finite, or its gradient is NaN.
    return ht.where(x > 0, x, alpha * ht.expm1(ht.where(x > 0, 0.0, x)))


@operation
def sigmoid(x: Tensor) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return unary(Function.SIGMOID, x)


@operation
def silu(x: Tensor) -> Tensor:
    """`x * sigmoid(x)`."""
    return x * sigmoid(x)


@operation
def softplus(x: Tensor) -> Tensor:
    """`log(1 + exp(x))`, without overflow."""
    return ht.logaddexp(x, ht.zeros_like(x))


@operation
def hardsigmoid(x: Tensor) -> Tensor:
    """`clip(x / 6 + 0.5, 0, 1)`, with a gradient of 0 at -3 and 3."""
    ramp = ((upcast(x) + 3) / 6).astype(x.dtype)
    return ht.where(x <= -3, 0.0, ht.where(x >= 3, 1.0, ramp))


@operation
def hardswish(x: Tensor) -> Tensor:
    """`x * hardsigmoid(x)`, as in MobileNetV3."""
    wide = upcast(x)
    return (wide * hardsigmoid(wide)).astype(x.dtype)


@operation
def mish(x: Tensor) -> Tensor:
    """`x * tanh(softplus(x))`."""
    wide = upcast(x)
    return (wide * ht.tanh(softplus(wide))).astype(x.dtype)


@operation
def gelu(x: Tensor, approximate: bool = False) -> Tensor:
    """The Gaussian error linear unit: `x` times the standard normal CDF of `x`.

    Args:
        x: A floating tensor of any shape.
        approximate: Whether to use the `tanh` approximation, as GPT-2 does. It is a `bool`, where
            PyTorch takes `"tanh"` or `"none"`.

    Example:
        >>> nn.gelu(ht.asarray([-1.0, 1.0])).numpy().round(3)
        array([-0.159,  0.841], dtype=float32)
    """
    if isinstance(approximate, str):
        raise TypeError(f"gelu takes approximate=True or False, not {approximate!r}")
    wide = upcast(x)
    if approximate:
        # (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and keeps its digits in the tail.
        gate = sigmoid(math.sqrt(8 / math.pi) * wide * (1 + 0.044715 * wide * wide))
    else:
        gate = 0.5 + 0.5 * ht.erf(wide * math.sqrt(0.5))
    return (wide * gate).astype(x.dtype)


@operation
def gelu_quick(x: Tensor) -> Tensor:
    """`x * sigmoid(1.702 * x)`, as in CLIP."""
    return x * sigmoid(1.702 * x)


@operation
def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """Computes `exp(x) / sum(exp(x))` along an axis, in `float32` and without overflow.

    Args:
        x: Floating logits of any shape.
        axis: The axis along which the result sums to one.

    Example:
        >>> nn.softmax(ht.asarray([0.0, 0.0, -ht.inf])).numpy().round(3)
        array([0.5, 0.5, 0. ], dtype=float32)
    """
    weights = ht.exp(_subtract_max(x, axis))
    return (weights / weights.sum(axis, keepdims=True)).astype(x.dtype)


@operation
def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, which stays finite where `softmax` underflows to zero.

    Args:
        x: Floating logits of any shape.
        axis: The axis to normalise along.

    Example:
        >>> nn.log_softmax(ht.asarray([0.0, -200.0]))[1].item()
        -200.0
    """
    shifted = _subtract_max(x, axis)
    return (shifted - ht.log(ht.exp(shifted).sum(axis, keepdims=True))).astype(x.dtype)


def _subtract_max(x: Tensor, axis: int) -> Tensor:
    wide = upcast(x)
    return wide - ht.stop_gradient(wide.max(axis, keepdims=True)) if x.size else wide
