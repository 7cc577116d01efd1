"""Primitives that exist only in lowering, the classes of primitives, and their nominal cost."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Final

from hesper_typed.graph import primitives as p
from hesper_typed.graph.custom import Differentiated
from hesper_typed.graph.node import Node
from hesper_typed.graph.primitives import Function, Primitive, Reduction


@dataclass(frozen=True, slots=True)
class Unset(Primitive):
    """Uninitialised memory, which writes are about to fill."""


@dataclass(frozen=True, slots=True)
class Pad(Primitive):
    """A `WriteSlice` into a constant, computed element by element so that it can be fused."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Put(Primitive):
    """A `Scatter` that does not add, and whose repeated indices come with equal values."""

    axis: int


@dataclass(frozen=True, slots=True)
class PartialReduce(Primitive):
    """A `Reduce` of each `chunk` elements, on a new first axis. Positions count from the start."""

    reduction: Reduction
    axes: tuple[int, ...]
    chunk: int


VIEWS: Final = frozenset({p.Reshape, p.Permute, p.Expand, p.Slice})
"""These compute nothing, and only re-index their operand."""

SAME_POSITION: Final = frozenset({p.Elementwise, p.Cast, p.Bitcast, p.CheckIndex, p.Reshape})
"""Each element of these needs only the operands' elements at its own row-major position."""

POINTWISE: Final = (
    VIEWS | SAME_POSITION | {p.Constant, p.Iota, p.RandomBits, p.Concat, p.Gather, Pad}
)
"""Each element of these can be computed independently, so they can be inlined into a consumer."""

REDUCTIONS: Final = frozenset({p.Reduce, PartialReduce})

WRITES: Final = frozenset({p.WriteSlice, Put})
"""These update part of their first operand, the base, with values from their last."""

_FLOPS: Final = {
    **dict.fromkeys(("sqrt", "rsqrt"), 2),
    **dict.fromkeys(("exp", "hypot", "floor_divide", "remainder"), 8),
    **dict.fromkeys(("sigmoid", "expm1", "sinh", "cosh", "log", "log2", "log10", "log1p"), 12),
    **dict.fromkeys(("tanh", "erf", "sin", "cos", "atan", "atan2", "asin", "acos"), 20),
    **dict.fromkeys(("tan", "pow", "asinh", "acosh", "atanh", "logaddexp"), 30),
}


def function_flops(function: Function) -> int:
    """A nominal count: 1 for a single instruction, more for a polynomial approximation."""
    return _FLOPS.get(function, 1)


def operation_key(node: Node) -> Hashable:
    """Equal only where the results are, which `0.0 == -0.0` and `nan != nan` would upset."""
    op = node.op
    if type(op) is Differentiated:  # In a cache, its rule would keep tensors alive.
        return Differentiated, op.which
    return repr(op.value) if isinstance(op, p.Constant) else op
