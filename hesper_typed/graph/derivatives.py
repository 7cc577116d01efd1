"""The derivative of each elementwise function. At a kink, the choice is PyTorch's."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from hesper_typed.graph import build
from hesper_typed.graph.node import Node
from hesper_typed.graph.primitives import Function as F


@dataclass(frozen=True)
class Term:
    """A node with arithmetic operators, so that a derivative reads as it does on paper."""

    node: Node

    def apply(self, function: F, *others: "Term | float") -> "Term":
        return Term(build.elementwise(function, self.node, *(self.like(x).node for x in others)))

    def like(self, other: "Term | float") -> "Term":
        """`other`, broadcast to this term's shape."""
        if isinstance(other, Term):
            return Term(build.broadcast(other.node, self.node.shape))
        return Term(build.constant_like(other, self.node))

    def where(self, condition: "Term", otherwise: "Term | float" = 0) -> "Term":
        return self.like(condition).apply(F.WHERE, self, self.like(otherwise))

    def __neg__(self) -> "Term":
        return self.apply(F.NEGATIVE)

    def __add__(self, other: "Term | float") -> "Term":
        return self.apply(F.ADD, other)

    def __sub__(self, other: "Term | float") -> "Term":
        return self.apply(F.SUBTRACT, other)

    def __rsub__(self, other: float) -> "Term":
        return self.like(other) - self

    def __mul__(self, other: "Term | float") -> "Term":
        return self.apply(F.MULTIPLY, other)

    def __truediv__(self, other: "Term | float") -> "Term":
        return self.apply(F.DIVIDE, other)


def _power(g: Term, out: Term, x: Term, y: Term) -> list[Term]:
    """The branches that `where` drops are kept finite, or the next derivative would be 0 * inf."""
    zero = x.like(0)
    varies = y.apply(F.NOT_EQUAL, 0)
    is_flat = x.apply(F.EQUAL, 0).apply(F.BITWISE_AND, zero.apply(F.LESS_EQUAL, y))
    return [
        (g * y * x.apply(F.POW, (y - 1).where(varies))).where(varies),
        zero.where(is_flat, g * out * x.like(1).where(is_flat, x).apply(F.LOG)),
    ]


def _larger(g: Term, x: Term, y: Term) -> list[Term]:
    """All of `g` to the larger operand, or half to each."""
    share = (g * 0.5).where(x.apply(F.EQUAL, y), g)
    zero = g.like(0)
    return [zero.where(x.apply(F.LESS, y), share), zero.where(y.apply(F.LESS, x), share)]


def _angle(g: Term, out: Term, y: Term, x: Term) -> list[Term]:
    square = x * x + y * y
    scale = g / square.where(square.apply(F.NOT_EQUAL, 0), 1)
    return [scale * x, -scale * y]


PIECEWISE_CONSTANT: Final = frozenset({F.SIGN, F.FLOOR, F.CEIL, F.RINT, F.TRUNC, F.FLOOR_DIVIDE})
"""The functions whose derivative is zero, and which the backward pass never visits."""

# Each takes the result's gradient, the result and the operands, and gives the operands' gradients.
DERIVATIVES: Final[dict[F, Callable[..., list[Term] | list[Term | None]]]] = {
    F.NEGATIVE: lambda g, out, x: [-g],
    F.ABS: lambda g, out, x: [g * x.apply(F.SIGN)],
    F.SQRT: lambda g, out, x: [g * 0.5 / out],
    F.RSQRT: lambda g, out, x: [g * -0.5 * out * out * out],
    F.EXP: lambda g, out, x: [g * out],
    F.EXPM1: lambda g, out, x: [g * x.apply(F.EXP)],
    F.LOG: lambda g, out, x: [g / x],
    F.LOG1P: lambda g, out, x: [g / (x + 1)],
    F.LOG2: lambda g, out, x: [g / (x * math.log(2))],
    F.LOG10: lambda g, out, x: [g / (x * math.log(10))],
    F.SIN: lambda g, out, x: [g * x.apply(F.COS)],
    F.COS: lambda g, out, x: [-g * x.apply(F.SIN)],
    F.TAN: lambda g, out, x: [g * (out * out + 1)],
    F.ASIN: lambda g, out, x: [g * (1 - x * x).apply(F.RSQRT)],
    F.ACOS: lambda g, out, x: [-g * (1 - x * x).apply(F.RSQRT)],
    F.ATAN: lambda g, out, x: [g / (x * x + 1)],
    F.SINH: lambda g, out, x: [g * x.apply(F.COSH)],
    F.COSH: lambda g, out, x: [g * x.apply(F.SINH)],
    F.TANH: lambda g, out, x: [g * (1 - out * out)],
    F.ASINH: lambda g, out, x: [g / x.apply(F.HYPOT, 1)],
    F.ACOSH: lambda g, out, x: [g * (x * x - 1).apply(F.RSQRT)],
    F.ATANH: lambda g, out, x: [g / (1 - x * x)],
    F.ERF: lambda g, out, x: [g * (-x * x).apply(F.EXP) * (2 / math.sqrt(math.pi))],
    F.SIGMOID: lambda g, out, x: [g * out * (1 - out)],
    F.ADD: lambda g, out, x, y: [g, g],
    F.SUBTRACT: lambda g, out, x, y: [g, -g],
    F.MULTIPLY: lambda g, out, x, y: [g * y, g * x],
    F.DIVIDE: lambda g, out, x, y: [g / y, -g * out / y],
    F.REMAINDER: lambda g, out, x, y: [g, -g * x.apply(F.FLOOR_DIVIDE, y)],
    F.POW: _power,
    F.MAXIMUM: lambda g, out, x, y: _larger(g, x, y),
    F.MINIMUM: lambda g, out, x, y: _larger(g, x, y)[::-1],
    F.ATAN2: _angle,
    F.HYPOT: lambda g, out, x, y: [g * x / out, g * y / out],
    F.COPYSIGN: lambda g, out, x, y: [g * x.apply(F.SIGN) * out.apply(F.SIGN), None],
    F.LOGADDEXP: lambda g, out, x, y: [g * (x - y).apply(F.SIGMOID), g * (y - x).apply(F.SIGMOID)],
    F.NEXTAFTER: lambda g, out, x, y: [g, None],
    F.WHERE: lambda g, out, test, x, y: [None, g.where(test), g.like(0).where(test, g)],
}
