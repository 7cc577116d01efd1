"""Speculative execution of a jitted function that is called in a loop.

The next call is submitted before this one's result is read, so the device never waits for the host.
Its writes are withheld until it is asked for, and it is dropped if anything that it read has
changed by then. So the loop's body sees, and may change, all that it could without speculation.
"""

from collections.abc import Callable, Iterable, Sequence
from operator import is_
from typing import Generic, NamedTuple, TypeVar, cast

from hesper_typed.graph.node import Node
from hesper_typed.runtime import backend
from hesper_typed.runtime.interrupts import interrupts
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.handle import assign, own_node
from hesper_typed.transforms.jit import Replay, find_replay

T = TypeVar("T")


class _Speculation(NamedTuple):
    replay: Replay
    tensors: list[Tensor]
    """All that the call could see."""
    nodes: list[Node]
    """Their values, with the call's writes withheld."""
    result: object
    writes: list[tuple[Tensor, Tensor]]
    """Each written tensor, and its new value."""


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
        if speculation and (replay := self._confirmed(speculation)):
            result, tensors = cast(T, speculation.result), speculation.tensors
            with interrupts:
                _assign_all(speculation.writes)
        else:
            # A loop that changes the inputs once is likely to go on, and would compute all twice.
            self._speculates &= speculation is None
            result = self._jitted(*self._args)
            replay = find_replay(self._jitted, self._args) if self._speculates else None
            tensors = _tensors_of(replay) if replay else []
        if replay and not is_last and not replay.recording.changes_objects:
            self._next = self._speculate(replay, tensors)
        return result

    def _confirmed(self, speculation: _Speculation) -> Replay | None:
        """Its replay, if a call now would run the same kernels on the same values."""
        replay, tensors = speculation.replay, speculation.tensors
        if list(map(own_node, tensors)) != speculation.nodes:
            return None
        if replay.still_applies():
            return replay
        found = find_replay(self._jitted, self._args)
        if found is None or found.recording is not replay.recording:
            return None
        return found if all(map(is_, _tensors_of(found), tensors)) else None

    def _speculate(self, replay: Replay, tensors: list[Tensor]) -> _Speculation:
        written = map(replay.objects.__getitem__, replay.recording.written)
        withheld = [tensor for tensor in written if id(tensor) not in self._append_only]
        before = _values_of(withheld)
        with interrupts:
            result = replay.recording.replay(replay.program, replay.objects.copy())
            writes = _values_of(withheld)
            _assign_all(before)
        return _Speculation(replay, tensors, list(map(own_node, tensors)), result, writes)


def _tensors_of(replay: Replay) -> list[Tensor]:
    return [each for each in replay.objects if isinstance(each, Tensor)]


def _values_of(tensors: Iterable[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """Each with its value now. While a tensor holds a value, nothing overwrites it."""
    return [(tensor, Tensor(own_node(tensor))) for tensor in tensors]


def _assign_all(values: Iterable[tuple[Tensor, Tensor]]) -> None:
    for tensor, value in values:
        assign(tensor, own_node(value))
