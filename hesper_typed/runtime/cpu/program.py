"""A compiled graph: a list of NumPy calls over numbered slots, and the loop that replays it."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hesper_typed.runtime.cpu.ir import Index
from hesper_typed.runtime.executor import Array


@dataclass(frozen=True)
class BadIndex:
    """The value of whatever depends on an index out of range. As on a device, reading it raises."""

    message: str


class Step(NamedTuple):
    call: Callable[..., Any]
    operands: tuple[int, ...]
    result: int
    layout: tuple[tuple[int, ...], np.dtype[Any]] | None
    """The shape and dtype of the array that `call` fills. None if it returns a view."""
    target: int | None
    """Which of the operands that array is, if it is not a new one."""
    region: Callable[..., Index] | None
    """If the target is the memory of an input: the part that the call changes."""
    dead: tuple[int, ...]
    """The slots that no later step reads."""


class Weight(NamedTuple):
    """The `float32` form of the input at `source`. With that in `slot`, its step is skipped."""

    source: int
    slot: int
    decoding: Hashable
    shape: tuple[int, ...]
    decode: Callable[..., object]

    @property
    def nbytes(self) -> int:
        return 4 * math.prod(self.shape)


class UndoLog:
    """The old contents of the parts of inputs that a run has written."""

    def __init__(self) -> None:
        self._entries: list[tuple[Array, Index, Array]] = []

    def save(self, array: Array, index: Index) -> None:
        self._entries.append((array, index, array[index].copy()))

    def roll_back(self) -> None:
        while self._entries:
            array, index, old = self._entries.pop()
            array[index] = old


@dataclass(frozen=True, kw_only=True)
class Program:
    slots: Sequence[Array | None]
    """The constants, with gaps for all else. The inputs come first."""
    steps: Sequence[Step]
    outputs: Sequence[int]
    """Each is C-contiguous, and shares memory with nothing but an overwritten input."""
    overwritten: Sequence[int]
    weights: Sequence[Weight]
    peak_bytes: int
    """The most memory that a run allocates at once, outputs included, if given all `weights`."""
    decoding_peak_bytes: int | None
    """The same if it is given none of them."""

    def run(self, values: list[Any], log: UndoLog) -> list[Array | BadIndex]:
        """The outputs. `values` is a copy of `slots` with the inputs filled in, and is used up."""
        is_tainted = BadIndex in set(map(type, values))
        fetch, empty = values.__getitem__, np.empty
        for call, slots, result, layout, target, region, dead in self.steps:
            operands = [*map(fetch, slots)]
            if is_tainted and (bad := _first_bad(operands)):
                values[result] = bad
            elif layout is None:
                values[result] = call(*operands)
            elif values[result] is None:
                values[result] = out = empty(*layout) if target is None else operands[target]
                if region:
                    log.save(out, region(*operands))
                try:
                    call(*operands, out=out)
                except IndexError as error:
                    values[result], is_tainted = BadIndex(str(error)), True
                del out
            for slot in dead:
                values[slot] = None
        return [values[slot] for slot in self.outputs]


def _first_bad(operands: Sequence[object]) -> BadIndex | None:
    return next((operand for operand in operands if isinstance(operand, BadIndex)), None)
