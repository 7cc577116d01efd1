"""Activation functions. Each keeps the shape and the floating dtype of its input."""

import math

from hesper_typed import tensor as ht
from hesper_typed.graph.primitives import Function
from hesper_typed.nn._common import widened
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.operation import operation
from hesper_typed.tensor.ops.unary import unary


@operation
def relu(x: Tensor) -> Tensor:
    """`max(x, 0)`, with a gradient of 0 at 0."""
    return ht.where(x <= 0, 0.0, x)


@operation
def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    return ht.where(x <= 0, negative_slope * x, x)


@operation
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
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
def gelu(x: Tensor, approximate: bool = False) -> Tensor:
    """`x` times the normal distribution function, or its `tanh` approximation as in GPT-2."""
    if isinstance(approximate, str):
        raise TypeError(f"gelu takes approximate=True or False, not {approximate!r}")
    wide = widened(x)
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
    """Positive weights that sum to one along `axis`."""
    weights = ht.exp(_below_peak(x, axis))
    return (weights / weights.sum(axis, keepdims=True)).astype(x.dtype)


@operation
def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, which stays finite where that underflows."""
    shifted = _below_peak(x, axis)
    return (shifted - ht.log(ht.exp(shifted).sum(axis, keepdims=True))).astype(x.dtype)


def _below_peak(x: Tensor, axis: int) -> Tensor:
    wide = widened(x)
    return wide - ht.stop_gradient(wide.max(axis, keepdims=True)) if x.size else wide
