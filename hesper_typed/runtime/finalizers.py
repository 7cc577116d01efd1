"""Clean-up after objects that die, which never swallows a Ctrl-C.

Python raises `KeyboardInterrupt` in whatever code runs next. If that is a `__del__` or a weak
reference's callback, the exception is discarded and the clean-up is left half done.
"""

import _thread
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

K = TypeVar("K")
T = TypeVar("T")


class ReferenceQueue(Generic[T]):
    """Hands back a value once its owner has died. No Python code runs at the death itself."""

    def __init__(self) -> None:
        self._watched: dict[int, tuple[weakref.ref[object], T]] = {}
        self._dead: deque[weakref.ref[object]] = deque()
        self._on_death = self._dead.append

    def watch(self, owner: object, value: T) -> None:
        reference = weakref.ref(owner, self._on_death)
        self._watched[id(reference)] = reference, value

    def drain(self) -> list[T]:
        """The values whose owners have died, each once. For one thread at a time."""
        take, next_dead = self._watched.pop, self._dead.popleft
        return [take(id(next_dead()))[1] for _ in range(len(self._dead))]


class WeakKeyMap(Generic[K, T]):
    """A `WeakKeyDictionary` that drops a dead key's entry in C, and so runs no Python code."""

    def __init__(self) -> None:
        self._table: dict[weakref.ref[K], T] = {}

    def get(self, key: K) -> T | None:
        return self._table.get(weakref.ref(key))

    def __setitem__(self, key: K, value: T) -> None:
        self._table[weakref.ref(key, self._table.pop)] = value

    def live_keys(self) -> list[K]:
        return [key for reference in self._table.copy() if (key := reference()) is not None]


class _PendingInterrupt:
    """Makes a Ctrl-C pending as it dies. That is all C, so no check for signals follows at once."""

    __del__ = _thread.interrupt_main


@contextmanager
def recovering_interrupts() -> Iterator[None]:
    """Meanwhile, a Ctrl-C that Python discards in any finaliser becomes pending again."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = sys.unraisablehook

    def hook(unraisable: Any) -> object:
        is_interrupt = issubclass(unraisable.exc_type, KeyboardInterrupt)
        return _PendingInterrupt() if is_interrupt else earlier(unraisable)

    sys.unraisablehook = hook
    try:
        yield
    finally:
        if sys.unraisablehook is hook:
            sys.unraisablehook = earlier


def on_release(work: Callable[[], None]) -> object:
    """An object that runs `work` as it dies, and passes on a Ctrl-C that arrives meanwhile.

    It is a suspended generator, which unlike a `__del__` is already inside its `try` when it runs.
    """

    def suspended() -> Generator[None, None, None]:
        try:
            yield
        finally:
            try:
                work()
            except KeyboardInterrupt:
                _dies_with_this_frame = _PendingInterrupt()

    next(finalizer := suspended())
    return finalizer
