"""What each primitive means, in NumPy. Every kernel is held to this."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Final, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hesper_typed.graph import primitives as p
from hesper_typed.graph.build import placeholder
from hesper_typed.graph.checkpoints import After, Checkpoint, Fence
from hesper_typed.graph.composites import decompose
from hesper_typed.graph.custom import Differentiated
from hesper_typed.graph.node import Node, in_order
from hesper_typed.graph.primitives import Function, Reduction
from hesper_typed.graph.quantized import Dequantize
from hesper_typed.runtime.reference.ggml_blocks import dequantize

Array: TypeAlias = NDArray[Any]

_THREEFRY_ROTATIONS: Final = ((13, 15, 26, 6), (17, 29, 16, 24))
_THREEFRY_PARITY: Final = np.uint32(0x1BD11BDA)


def compute(node: Node, operands: Sequence[Array]) -> Array:
    """The value of `node`, given the values of its inputs. It may share their memory."""
    with np.errstate(all="ignore"):
        return np.asarray(_apply(node, operands)).astype(node.dtype.value, copy=False)


def _apply(node: Node, operands: Sequence[Array]) -> Array:
    match node.op, operands:
        case p.Constant(value), ():
            return np.broadcast_to(np.asarray(value).astype(node.dtype.value), node.shape)
        case p.Iota(), ():
            return np.arange(node.size)
        case p.RandomBits(), (state,):
            return _threefry(state, math.prod(node.shape[state.ndim - 1 :])).reshape(node.shape)
        case p.Elementwise(function), _:
            return (_FUNCTIONS.get(function) or getattr(np, function))(*operands)
        case p.Cast() | p.Identity(), (x,):
            return x
        case p.Bitcast(), (x,):
            return x.view(node.dtype.value)
        case p.Reshape(), (x,):
            return x.reshape(node.shape)
        case p.Permute(axes), (x,):
            return x.transpose(axes)
        case p.Expand(), (x,):
            return np.broadcast_to(x, node.shape)
        case p.Slice(starts, steps), (x,):
            return x[slices(starts, steps, node.shape)]
        case p.WriteSlice(starts, steps), (base, values):
            result = base.copy()
            result[slices(starts, steps, values.shape)] = values
            return result
        case p.Concat(axis), _:
            return np.concatenate(operands, axis)
        case p.CheckIndex(size, wraps), (indices,):
            return _positions(indices.astype(np.int64), size, wraps)
        case p.Gather(axis), (table, indices):
            return np.take(table, indices, axis)
        case p.Scatter(axis, adds), (base, indices, values):
            return _scatter(base, (*[slice(None)] * axis, indices), values, adds)
        case p.Reduce(reduction, axes), (x,):
            is_position = reduction in (Reduction.ARGMAX, Reduction.ARGMIN)
            reduce: Callable[..., Array] = getattr(np, reduction)
            return reduce(_widened(x), axis=axes[0] if is_position else axes, keepdims=True)
        case p.Scan(reduction, axis), (x,):
            return (np.add if reduction is Reduction.SUM else np.multiply).accumulate(
                _widened(x), axis
            )
        case p.Argsort(descending), (x,):
            if not descending:
                return np.argsort(x, stable=True)
            from_the_end = np.argsort(x[..., ::-1], stable=True)
            return np.asarray(x.shape[-1] - 1 - from_the_end[..., ::-1])
        case p.Matmul(), (left, right):
            wide = np.float32 if left.dtype == np.float16 else left.dtype
            return np.asarray(left.astype(wide, copy=False) @ right.astype(wide, copy=False))
        case Differentiated(which) | Checkpoint(which), _:
            return operands[which]
        case After(), (x, _):
            return x
        case Fence(), _:
            return np.zeros(())
        case Dequantize(block), (words,):
            return dequantize(words, block, node.shape)
        case p.Attention() | p.Convolution(), _:
            return _composite(node, operands)
    raise NotImplementedError(f"the NumPy executor cannot run {type(node.op).__name__}")


def _composite(node: Node, operands: Sequence[Array]) -> Array:
    leaves = tuple(placeholder(operand.shape, operand.dtype) for operand in node.inputs)
    values = dict(zip(leaves, operands, strict=True))
    result = decompose(Node(node.op, leaves, node.shape, node.dtype))
    for step in in_order([result]):
        if step not in values:
            values[step] = compute(step, [values[operand] for operand in step.inputs])
    return values[result]


def _widened(x: Array) -> Array:
    return x.astype(np.float64) if x.dtype.kind == "f" else x


def slices(starts: Sequence[int], steps: Sequence[int], shape: Sequence[int]) -> tuple[slice, ...]:
    def one(start: int, step: int, length: int) -> slice:
        stop = start + length * step
        return slice(start, stop if stop >= 0 else None, step) if length else slice(0, 0)

    return tuple(map(one, starts, steps, shape))


def _positions(indices: Array, size: int, wraps: bool) -> Array:
    outside = indices[(indices >= size) | (indices < (-size if wraps else 0))]
    if outside.size:
        raise IndexError(f"index {outside[0]} is out of range for an axis of size {size}")
    return np.where(indices < 0, indices + size, indices)


def _scatter(base: Array, where: tuple[Any, ...], values: Array, adds: bool) -> Array:
    result = _widened(base).copy()
    if adds:
        np.add.at(result, where, values)
    else:
        result[where] = values
    return result


def _threefry(state: Array, count: int) -> Array:
    state = np.moveaxis(state, -1, 0)[..., None]
    first, second = state[0], state[1] ^ state[3]
    keys = (first, second, first ^ second ^ _THREEFRY_PARITY)
    left: Array = np.arange(count, dtype=np.uint32) + keys[0]
    right: Array = np.zeros(count, np.uint32) + state[2] + keys[1]
    for group in range(5):
        for rotation in _THREEFRY_ROTATIONS[group % 2]:
            left = left + right
            right = (right << rotation | right >> (32 - rotation)) ^ left
        left = left + keys[(group + 1) % 3]
        right = right + keys[(group + 2) % 3] + np.uint32(group + 1)
    return left


def _sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -_widened(x))))


def _nextafter(x: Array, toward: Array) -> Array:
    """Before 2.5, NumPy gave the first of two equal `float16` zeros."""
    return np.where(x == toward, toward, np.nextafter(x, toward))


def _power(base: Array, exponent: Array) -> Array:
    if base.dtype.kind != "i":
        return np.asarray(base**exponent)
    # NumPy refuses negative integer powers. A kernel cannot, so both give the truncated quotient.
    whole = base ** (exponent & np.iinfo(np.int32).max)
    return np.where((exponent < 0) & (base != 1) & (base != -1), 0, whole)


_FUNCTIONS: Final[dict[Function, Callable[..., Array]]] = {
    Function.RSQRT: lambda x: 1 / np.sqrt(_widened(x)),
    Function.ERF: np.vectorize(math.erf, otypes=[np.float64]),
    Function.SIGMOID: _sigmoid,
    Function.POW: _power,
    Function.NEXTAFTER: _nextafter,
}
NOT_UFUNCS: Final = frozenset(_FUNCTIONS)
"""The functions that NumPy lacks, or defines otherwise."""
