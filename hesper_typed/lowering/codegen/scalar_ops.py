"""The WGSL of the graph's scalar functions and casts.

A `float16` is held in an `f32` and rounded after each step, which is how NumPy computes it, and
which needs no feature of the adapter.
"""

from collections.abc import Sequence
from typing import Final

from hesper_typed.graph.primitives import PREDICATES, Function
from hesper_typed.shapes.dtypes import DType
from hesper_typed.wgsl import numerics
from hesper_typed.wgsl.expression import Expr, call_library

_NEED_NO_ROUNDING: Final = PREDICATES | {
    Function.NEGATIVE,
    Function.ABS,
    Function.SIGN,
    Function.FLOOR,
    Function.CEIL,
    Function.RINT,
    Function.TRUNC,
    Function.MAXIMUM,
    Function.MINIMUM,
    Function.COPYSIGN,
    Function.WHERE,
}


def apply(function: Function, dtype: DType, *operands: Expr) -> Expr:
    """`function` of operands with equal lanes. `dtype` is that of the last in the graph."""
    if dtype is not DType.float16 or function in _NEED_NO_ROUNDING:
        return numerics.apply(function, *operands)
    if function is Function.NEXTAFTER:
        return call_library("nextafter_half", *operands)
    return convert(numerics.apply(function, *operands), dtype)


def convert(x: Expr, dtype: DType) -> Expr:
    """Converts `x` as `astype` does."""
    if dtype is DType.float16:
        return call_library("round_half", numerics.convert(x, DType.float32))
    return numerics.convert(x, dtype)


def threefry(state: Sequence[Expr], counter: Expr) -> Expr:
    """The elements of `RandomBits` at the positions `counter`."""
    return call_library("threefry", state[0], state[1] ^ state[3], counter, state[2])
