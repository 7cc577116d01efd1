"""Elementwise kernels. Their operands broadcast, and `out` may be any one of them."""

import functools
from collections.abc import Callable
from typing import Final

import numpy as np

from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node
from hesper_typed.graph.primitives import Function
from hesper_typed.runtime.cpu import kernels
from hesper_typed.runtime.cpu.ir import Kernel
from hesper_typed.runtime.executor import Array
from hesper_typed.runtime.reference.primitives import NOT_UFUNCS
from hesper_typed.shapes.dtypes import DType

_BLOCK: Final = 1 << 15
"""A kernel of many passes takes so many elements at a time, which stay in the L2 cache."""
_FEWEST_TO_BLEND: Final = 1 << 10
_ERF_COEFFICIENTS: Final = tuple(
    np.array(coefficient, np.float32)
    for coefficient in (
        1.4185193e-07,
        -5.6684703e-06,
        8.7637294e-05,
        -0.0006197846,
        -0.00019183093,
        0.102769054,
        1.1283792,
    )
)
"""Of `P`, highest first, in `erf(x) = tanh(x * P(x * x))`: a minimax fit of the relative error."""


def elementwise_kernel(node: Node) -> Kernel:
    call: Callable[..., object] | None = None
    match node.op:
        case p.Cast():
            call = kernels.COPY.call
        case p.Elementwise(function):
            call = _call_for(function, tuple(x.dtype for x in node.inputs), node.dtype)
    return Kernel(call or kernels.reference(node).call, tuple(range(len(node.inputs))))


@functools.cache
def _call_for(
    function: Function, operands: tuple[DType, ...], result: DType
) -> Callable[..., object] | None:
    if function is Function.WHERE:
        return _where
    if result is DType.float32 and function in _FLOAT32:
        return _FLOAT32[function]
    ufunc = None if function in NOT_UFUNCS else getattr(np, function)
    *given, made = (np.dtype(dtype.value).char for dtype in (*operands, result))
    has_loop = isinstance(ufunc, np.ufunc) and f"{''.join(given)}->{made}" in ufunc.types
    return ufunc if has_loop else None


def _where(condition: Array, x: Array, y: Array, *, out: Array) -> None:
    """Blends the bits. `np.where` branches, which on a ReLU's signs takes ten times as long."""
    if out.size < _FEWEST_TO_BLEND or out.dtype == np.bool_:
        np.copyto(out, np.where(condition, x, y))
        return
    bits = np.dtype(f"u{out.itemsize}")
    x, y, out = x.view(bits), y.view(bits), out.view(bits)
    if y.size == 1 and not y.any():
        np.multiply(x, condition, out=out)
    elif x.size == 1 and not x.any():
        np.multiply(y, ~condition, out=out)
    else:
        difference = np.bitwise_xor(x, y, out=np.empty_like(out))
        difference *= condition
        np.bitwise_xor(difference, y, out=out)


def _rsqrt(x: Array, *, out: Array) -> None:
    np.divide(1, np.sqrt(x, out=out), out=out)


def _sigmoid(x: Array, *, out: Array) -> None:
    np.exp(np.negative(x, out=out), out=out)
    out += 1
    np.divide(1, out, out=out)


def _erf(x: Array, *, out: Array) -> None:
    """Within 3e-7 of the true value, relatively, and exactly 1 in magnitude beyond 4.1."""
    x, out = x.reshape(-1), out.reshape(-1)
    scratch = np.empty((2, min(x.size, _BLOCK)), np.float32)
    highest, *middle, lowest = _ERF_COEFFICIENTS
    for start in range(0, x.size, _BLOCK):
        block = x[start : start + _BLOCK]
        square, total = scratch[:, : block.size]
        np.multiply(block, block, out=square)
        np.multiply(square, highest, out=total)
        for coefficient in middle:
            total += coefficient
            total *= square
        total += lowest
        total *= block
        np.tanh(total, out=out[start : start + _BLOCK])


_FLOAT32: Final[dict[Function, Callable[..., object]]] = {
    Function.RSQRT: _rsqrt,
    Function.SIGMOID: _sigmoid,
    Function.ERF: _erf,
    Function.POW: np.power,
}
