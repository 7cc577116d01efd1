"""The index emitter: symbolic positions as `u32` arithmetic in WGSL."""

from collections.abc import Callable, Mapping

from hesper_typed.lowering.codegen.kernel_builder import KernelBuilder
from hesper_typed.lowering.ir.index_algebra import (
    Counter,
    Digit,
    Lookup,
    Position,
    Shifted,
    Variable,
)
from hesper_typed.lowering.ir.plan import LimitError
from hesper_typed.wgsl.expression import Expr, raw
from hesper_typed.wgsl.statements import Block
from hesper_typed.wgsl.types import U32


class IndexEmitter:
    """Emits positions into one block, reusing each quotient and digit."""

    def __init__(
        self,
        builder: KernelBuilder,
        block: Block,
        counters: Mapping[Counter, Expr],
        look_up: Callable[[Lookup], Expr],
    ) -> None:
        self.counters = counters
        self._builder = builder
        self._block = block
        self._look_up = look_up
        self._variables: dict[Variable, Expr] = dict(counters.items())
        self._digits: dict[Digit, Expr] = {}
        self._distances: dict[Shifted, tuple[Expr, Expr | None]] = {}

    def index(self, position: Position, *, may_be_offset: bool = True) -> Expr:
        """The position's value. With `may_be_offset`, even an offset of 0 is a parameter."""
        terms = [
            self._digit(digit) * (1 if stride == 1 else self._builder.parameter("stride", stride))
            for digit, stride in position.terms
        ]
        if may_be_offset or position.offset or not terms:
            terms.append(self._builder.parameter("offset", position.offset))
        return sum(terms[1:], terms[0])

    def nested(self, look_up: Callable[[Lookup], Expr]) -> "IndexEmitter":
        """An emitter for an inner block, which reuses the values that dominate it."""
        inner = IndexEmitter(self._builder, self._block, self.counters, look_up)
        inner._variables.update(self._variables)
        inner._digits.update(self._digits)
        inner._distances.update(self._distances)
        return inner

    def is_inside(self, shifted: Shifted) -> Expr:
        """The guard of `shifted`: its position is in range, and a whole number of steps."""
        steps, remainder = self._distance(shifted)
        inside: Expr = steps < self._builder.parameter("extent", shifted.extent)
        return inside if remainder is None else inside & (remainder == 0)

    def _digit(self, digit: Digit) -> Expr:
        value = self._digits.get(digit)
        if value is None:
            variable, divisor, extent = digit
            if divisor == 1 and digit.is_highest:
                value = self._variable(variable)
            elif digit.is_highest:
                value = self._quotient(variable, divisor)
            else:
                value = self._digit(Digit(variable, divisor, -(-variable.extent // divisor)))
                higher = -(-variable.extent // (divisor * extent))
                carried = self._digit(Digit(variable, divisor * extent, higher))
                value = self._block.let(
                    value - carried * self._builder.parameter("extent", extent), "digit"
                )
            self._digits[digit] = value
        return value

    def _quotient(self, variable: Variable, divisor: int) -> Expr:
        value, builder = self._variable(variable), self._builder
        target = builder.target
        if not (target.has_slow_division and target.has_int64 and variable.extent < 1 << 31):
            return self._block.let(value // builder.parameter("divisor", divisor), "quotient")
        # Division by an invariant integer, as a multiplication by its reciprocal and a shift.
        shift = 31 + (divisor - 1).bit_length()
        reciprocal = builder.parameter("reciprocal", -(-(1 << shift) // divisor))
        places = (value, reciprocal, builder.parameter("shift", shift))
        return self._block.let(raw("u32((u64({}) * u64({})) >> {})", U32, *places), "quotient")

    def _variable(self, variable: Variable) -> Expr:
        value = self._variables.get(variable)
        if value is None:
            if isinstance(variable, Lookup):
                value = self._look_up(variable)
            else:
                assert isinstance(variable, Shifted)
                value, _ = self._distance(variable)
            self._variables[variable] = value
        return value

    def _distance(self, shifted: Shifted) -> tuple[Expr, Expr | None]:
        """The steps from the start, which wrap to a huge number before it, and the remainder."""
        if shifted not in self._distances:
            if shifted.extent >= 1 << 31:
                raise LimitError(f"a kernel cannot index a view of {shifted.extent:,} elements")
            at = self.index(shifted.position)
            start = self._builder.parameter("start", shifted.start)
            steps = self._block.let(at - start if shifted.step > 0 else start - at, "distance")
            remainder = None
            if abs(shifted.step) > 1:
                step = self._builder.parameter("step", abs(shifted.step))
                steps, remainder = self._block.let(steps // step, "steps"), steps % step
            self._distances[shifted] = steps, remainder
        return self._distances[shifted]
