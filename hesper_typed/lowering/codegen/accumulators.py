"""Reductions as monoids in WGSL: the identity, the lift of one element, and the combiner."""

import math
from typing import Final, TypeAlias

from hesper_typed.graph.primitives import Function, Reduction
from hesper_typed.lowering.codegen import scalar_ops
from hesper_typed.lowering.codegen.buffer_access import computed_type
from hesper_typed.shapes.dtypes import DType
from hesper_typed.wgsl.expression import Expr, bitcast, cast, literal, splat, where
from hesper_typed.wgsl.types import U32

State: TypeAlias = tuple[Expr, ...]
"""A partial result: a value, or for argmax and argmin a sort key and a position."""

_ALL_BITS: Final = 0xFFFFFFFF
_SIGN_BIT: Final = 0x80000000
_INFINITY_BITS: Final = 0x7F800000

_FUNCTIONS: Final = {
    Reduction.SUM: Function.ADD,
    Reduction.PROD: Function.MULTIPLY,
    Reduction.MAX: Function.MAXIMUM,
    Reduction.MIN: Function.MINIMUM,
}
_RANGES: Final[dict[DType, tuple[float, float]]] = {
    DType.float32: (-math.inf, math.inf),
    DType.int32: (-(2**31), 2**31 - 1),
    DType.uint32: (0, _ALL_BITS),
    DType.bool: (False, True),
}


def sort_key(x: Expr) -> Expr:
    """An order-preserving map of `x` to `u32`. The two zeros are equal, and NaN is the largest."""
    if x.type.dtype is DType.bool:
        return cast(x, DType.uint32)
    bits = bitcast(x, DType.uint32)
    if x.type.is_integer:
        return bits ^ _SIGN_BIT if x.type.dtype is DType.int32 else bits
    size = bits & (_SIGN_BIT - 1)
    key = where(bits >= _SIGN_BIT, _SIGN_BIT - size, _SIGN_BIT + size)
    return where(size > _INFINITY_BITS, _ALL_BITS, key)


class Accumulator:
    """One reduction of one dtype. `float16` is accumulated in `float32`."""

    def __init__(self, reduction: Reduction, dtype: DType) -> None:
        self.reduction = reduction
        self.dtype = computed_type(dtype).dtype
        self.finds_position = reduction not in _FUNCTIONS

    @property
    def loses_precision(self) -> bool:
        """Whether rounding errors grow with the length of a run of additions."""
        return self.reduction is Reduction.SUM and self.dtype is DType.float32

    def start(self, lanes: int) -> State:
        if self.finds_position:
            return literal(0, U32.with_lanes(lanes)), literal(_ALL_BITS, U32.with_lanes(lanes))
        lowest, highest = _RANGES[self.dtype]
        starts = {Reduction.SUM: 0, Reduction.PROD: 1, Reduction.MAX: lowest}
        return (literal(starts.get(self.reduction, highest), computed_type(self.dtype, lanes)),)

    def single(self, value: Expr, position: Expr, lanes: int) -> State:
        """The state after just this element."""
        value = splat(value, lanes)
        if not self.finds_position:
            return (value,)
        key = sort_key(value)
        if self.reduction is Reduction.ARGMIN:
            key = where(key == _ALL_BITS, key, ~key) if value.type.is_float else ~key
        return key, splat(position, lanes)

    def join(self, left: State, right: State) -> State:
        if not self.finds_position:
            return (scalar_ops.apply(_FUNCTIONS[self.reduction], self.dtype, *left, *right),)
        (key, position), (other_key, other_position) = left, right
        is_better = (other_key > key) | ((other_key == key) & (other_position < position))
        return where(is_better, other_key, key), where(is_better, other_position, position)

    def result(self, state: State, dtype: DType) -> Expr:
        if self.finds_position:
            return cast(state[1], DType.int32)
        return scalar_ops.convert(state[0], dtype) if dtype is DType.float16 else state[0]
