"""Random tensors, drawn on the device from a counter-based generator."""

import math
import operator
import secrets
import threading
from typing import Final

import numpy as np

from hesper_typed.graph import build
from hesper_typed.graph.node import Node
from hesper_typed.graph.primitives import Function
from hesper_typed.shapes.dtypes import DType
from hesper_typed.shapes.errors import DTypeError
from hesper_typed.tensor.array_api import finfo
from hesper_typed.tensor.core import Tensor
from hesper_typed.tensor.handle import assign, node_of
from hesper_typed.tensor.operands import Sizes, as_ints
from hesper_typed.tensor.operation import operation
from hesper_typed.tensor.ops.binary import minimum
from hesper_typed.tensor.ops.creation import arange
from hesper_typed.tensor.ops.sorting import argsort
from hesper_typed.tensor.ops.unary import cos, log, sqrt

__all__ = ["categorical", "normal", "permutation", "randint", "seed", "state", "uniform"]

_COUNTER: Final = 2
"""Which of the state's four words counts the draws."""


def _initial_state(seed: int) -> Node:
    return build.from_array(np.array([seed % 2**32, seed // 2**32 % 2**32, 0, 0], np.uint32))


state: Final = Tensor(_initial_state(secrets.randbits(64)))
"""The generator's four `uint32`s. Copy it to save it, and write `state[:] = saved` to go back."""

_state_lock: Final = threading.Lock()


def seed(n: int) -> None:
    """Seeds the generator, so that later draws are the same on every run.

    The numbers differ from those that NumPy and PyTorch draw for the same seed.

    Args:
        n: The seed, of which the low 64 bits are used.

    Example:
        >>> ht.random.seed(7)
        >>> first = ht.random.normal(3).tolist()
        >>> ht.random.seed(7)
        >>> ht.random.normal(3).tolist() == first
        True
    """
    assign(state, _initial_state(operator.index(n)))


def advance(step: Node) -> Node:
    """Adds `step` to the state, and gives the state before. `vmap` reserves its draws so."""
    with _state_lock:
        current = node_of(state)
        assign(state, build.elementwise(Function.ADD, current, step))
    return current


def _bits(shape: tuple[int, ...]) -> Tensor:
    with _state_lock:
        current = node_of(state)
        if isinstance(words := current.value, np.ndarray):
            # While the state is on the host, advancing it there saves a kernel for each draw.
            assign(state, build.from_array(words + (np.arange(4) == _COUNTER)))
        else:
            step = node_of((arange(4) == _COUNTER).astype(DType.uint32))
            assign(state, build.elementwise(Function.ADD, current, step))
    return Tensor(build.random_bits(current, shape))


def _open_unit(shape: tuple[int, ...]) -> Tensor:
    """Uniform strictly between 0 and 1: the odd multiples of 2**-24, which are all exact."""
    return ((_bits(shape) >> 8) | 1).astype(DType.float32) * 2.0**-24


@operation
def uniform(
    shape: Sizes = (), low: float = 0.0, high: float = 1.0, *, dtype: DType | None = None
) -> Tensor:
    """Draws floats uniformly from `low` up to, but not including, `high`.

    Args:
        shape: The shape of the result. It comes first, unlike in NumPy.
        low: The lower bound.
        high: The upper bound, which must not be below `low`.
        dtype: A floating dtype, `float32` by default.

    Example:
        >>> x = ht.random.uniform((2, 3), low=-1.0, high=1.0)
        >>> x.shape, bool((abs(x) <= 1).all())
        ((2, 3), True)
    """
    dtype = dtype or DType.float32
    if not all(abs(bound) <= finfo(dtype).max for bound in (low, high)):
        raise DTypeError(f"uniform: the range from {low} to {high} does not fit in {dtype}")
    if not abs(high - low) <= finfo(DType.float32).max:
        raise DTypeError(f"uniform: the distance from {low} to {high} does not fit in float32")
    if low > high:
        raise ValueError(f"uniform: low is {low}, which is above high, {high}")
    values = (_open_unit(as_ints(shape)) * (high - low) + low).astype(dtype)
    if low == high:
        return values
    # Rounding to the dtype can reach `high`.
    bounds = np.array([high, low], dtype.value)
    return minimum(values, float(np.nextafter(*bounds)))


@operation
def normal(
    shape: Sizes = (), dtype: DType | None = None, *, mean: float = 0.0, std: float = 1.0
) -> Tensor:
    """Draws floats from a normal distribution.

    Args:
        shape: The shape of the result. It comes first, unlike in NumPy.
        dtype: A floating dtype, `float32` by default.
        mean: The mean.
        std: The standard deviation.

    Example:
        >>> round(ht.random.normal(1000, mean=5.0, std=0.1).mean().item(), 1)
        5.0
    """
    if not std >= 0:
        raise ValueError(f"normal: std must be at least 0, not {std}")
    sizes = as_ints(shape)
    # The Box-Muller transform. The logarithm of a value just below 1 may round up past 0.
    values = sqrt(abs(2 * log(_open_unit(sizes)))) * cos(math.pi * _open_unit(sizes))
    values = values if std == 1 else values * std
    return (values if mean == 0 else values + mean).astype(dtype or DType.float32)


@operation
def randint(low: int, high: int, shape: Sizes = (), *, dtype: DType | None = None) -> Tensor:
    """Draws integers uniformly from `low` up to, but not including, `high`.

    Args:
        low: The smallest value.
        high: One more than the largest value.
        shape: The shape of the result.
        dtype: An integer dtype, `int32` by default.

    Example:
        >>> sorted(set(ht.random.randint(1, 4, (100,)).tolist()))
        [1, 2, 3]
    """
    sizes, span = as_ints(shape), int(high) - int(low)
    offsets = _bits(sizes)
    if span < 2**32:
        # Multiply-shift range reduction of a 64-bit draw, with a bias of at most 2**-32.
        partial, carried = offsets * span, _multiply_high(_bits(sizes), span)
        offsets = _multiply_high(offsets, span) + (partial + carried < partial).astype(DType.uint32)
    return Tensor(build.bitcast(node_of(offsets + int(low) % 2**32), dtype or DType.int32))


def _multiply_high(x: Tensor, factor: int) -> Tensor:
    """`x * factor >> 32`, from products of 16-bit halves, since WGSL has no 64-bit integers."""
    (x_high, x_low), (high, low) = (x >> 16, x & 0xFFFF), divmod(factor, 2**16)
    middle = x_high * low + (x_low * low >> 16)
    return x_high * high + (middle >> 16) + ((x_low * high + (middle & 0xFFFF)) >> 16)


@operation
def permutation(n: int, *, dtype: DType | None = None) -> Tensor:
    """Draws a random ordering of `range(n)`.

    Args:
        n: The length. To shuffle the rows of a tensor, write `x[permutation(len(x))]`.
        dtype: An integer dtype, `int32` by default.

    Example:
        >>> sorted(ht.random.permutation(4).tolist())
        [0, 1, 2, 3]
    """
    return argsort(_bits((int(n),))).astype(dtype or DType.int32)


@operation
def categorical(logits: Tensor, *, dtype: DType | None = None) -> Tensor:
    """Draws one class for each row of logits, with the probabilities `softmax(logits)`.

    Args:
        logits: Unnormalised log-probabilities, `*batch classes`. As with `argmax`, a row with NaNs
            gives the first of them, and a row that is all `-inf` gives 0.
        dtype: An integer dtype, `int32` by default.

    Returns:
        Integers of shape `*batch`.

    Example:
        >>> probabilities = ht.asarray([[0.0, 1.0, 0.0], [0.0, 0.0, 1.0]])
        >>> ht.random.categorical(ht.log(probabilities)).tolist()
        [1, 2]
    """
    # The Gumbel-max trick.
    gumbel = -log(abs(log(_open_unit(logits.shape))) + 1e-20)
    return (logits.astype(DType.float32) + gumbel).argmax(-1).astype(dtype or DType.int32)
