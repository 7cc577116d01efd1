"""Works out before a launch how long a shader's loops are, where its sizes and numbers decide."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Final

from hesper_typed.shader.block import parts_of
from hesper_typed.shader.expression import Expr, wrapped

_ARITHMETIC: Final[dict[str, Callable[..., int]]] = {
    "{} + {}": operator.add,
    "{} - {}": operator.sub,
    "{} * {}": operator.mul,
    "{} / {}": lambda a, b: a // max(b, 1),
    # The ids are all 0 in the first invocation.
    **dict.fromkeys(("{}.x", "{}.y", "{}.z", "bitcast<u32>({})", "bitcast<i32>({})"), int),
}


@dataclass
class CountedLoop:
    """A loop over `shader.range`."""

    bounds: tuple[Expr, Expr, Expr]
    outer: "CountedLoop | None"
    may_be_skipped: bool
    may_end_early: bool = False


@dataclass(frozen=True)
class Loops:
    """A shader's counted loops, with the `let`s that their bounds may use, each after its parts."""

    loops: list[CountedLoop]
    constants: dict[str, Expr]
    ids: list[str]
    uniforms: list[str]

    def passes(self, words: list[int]) -> int:
        """The passes that the first invocation's loops make in all, given the uniforms' words."""
        known = dict.fromkeys(self.ids, 0) | dict(zip(self.uniforms, words, strict=True))
        for name, value in self.constants.items():
            if (number := _integer(value, known)) is not None:
                known[name] = number
        counts = [(_passes(loop, known), loop.may_be_skipped) for loop in self.loops]
        certain = sum(count for count, may_be_skipped in counts if not may_be_skipped)
        return max([certain, *(count for count, _ in counts)])


def _passes(loop: CountedLoop, known: Mapping[str, int]) -> int:
    """A loop that cannot be counted is taken to run once."""
    start, stop, step = (_integer(bound, known) for bound in loop.bounds)
    outer = _passes(loop.outer, known) if loop.outer else 1
    if start is None or stop is None or not step or loop.may_end_early:
        return outer
    return outer * len(range(start, stop, step))


def _integer(root: Expr, known: Mapping[str, int]) -> int | None:
    values: dict[int, int] = {}
    for part in parts_of([root]):
        if not part.type.is_integer:
            return None
        if part.value is not None or part.template in known:
            value = known[part.template] if part.value is None else int(part.value)
        elif part.template in _ARITHMETIC:
            value = _ARITHMETIC[part.template](*(values[id(x)] for x, _ in part.operands))
        else:
            return None
        values[id(part)] = wrapped(value, part.type)
    return values[id(root)]
