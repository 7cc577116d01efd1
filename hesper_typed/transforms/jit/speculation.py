"""Speculative execution of a jitted function that is called in a loop.

The next call is submitted before this one's result is read, so the device never waits for the host.
Its writes are withheld until it is asked for, and it is dropped if anything that it read has
changed by then. So the loop's body sees, and may change, all that it could without speculation.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar, cast

from hesper_typed.graph.node import Node
from hesper_typed.runtime import backend
from hesper_typed.runtime.executor import CompiledGraph
from hesper_typed.runtime.interrupts import interrupts
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.handle import assign, own_node
from hesper_typed.transforms.jit import find_replay
from hesper_typed.transforms.jit.replay import Recording

T = TypeVar("T")


class _Speculation(NamedTuple):
    recording: Recording
    operands: list[Node]
    result: object
    writes: list[tuple[int, Tensor]]
    """The new value of each written tensor, by its position among the guard's objects."""


class RunAhead(Generic[T]):
    """Calls `jitted(*args)` again and again. Its state lives in tensors that it writes.

    Args:
        jitted: What `jit` gave for a function.
        args: The arguments of every call.
        append_only: Large tensors whose writes are not withheld, which would copy them. The next
            call must write only parts that nothing reads until then.
    """

    def __init__(
        self, jitted: Callable[..., T], args: Sequence[object], append_only: Iterable[Tensor]
    ) -> None:
        self._jitted, self._args = jitted, args
        self._append_only = {id(tensor): tensor for tensor in append_only}
        self._next: _Speculation | None = None
        # NumPy computes as it is called, so there is nothing to overlap.
        self._speculates = backend.executor().device.backend != "numpy"

    def call(self, *, is_last: bool) -> T:
        """The next call's result. Unless it `is_last`, the call after it is submitted too."""
        speculation, self._next = self._next, None
        found = find_replay(self._jitted, self._args) if speculation else None
        if speculation and found and _holds(speculation, found[0], found[2]):
            with interrupts:
                for position, value in speculation.writes:
                    assign(found[2][position], own_node(value))
            result = cast(T, speculation.result)
        else:
            # A loop that changes the inputs once is likely to go on, and would compute all twice.
            self._speculates &= speculation is None
            result = self._jitted(*self._args)
            found = find_replay(self._jitted, self._args) if self._speculates else None
        if found and not is_last and not found[0].changes_objects:
            self._next = self._speculate(*found)
        return result

    def _speculate(
        self, recording: Recording, program: CompiledGraph, objects: list[Any]
    ) -> _Speculation:
        withheld = [at for at in recording.written if id(objects[at]) not in self._append_only]
        # While a tensor holds an old value, nothing overwrites it.
        before = [Tensor(own_node(objects[at])) for at in withheld]
        with interrupts:
            result = recording.replay(program, objects)
            writes = [(at, Tensor(own_node(objects[at]))) for at in withheld]
            for at, value in zip(withheld, before, strict=True):
                assign(objects[at], own_node(value))
        return _Speculation(recording, recording.graph.operands(objects), result, writes)


def _holds(speculation: _Speculation, recording: Recording, objects: list[Any]) -> bool:
    """Whether a call now would run the same kernels on the same values."""
    is_same = recording is speculation.recording
    return is_same and recording.graph.operands(objects) == speculation.operands
