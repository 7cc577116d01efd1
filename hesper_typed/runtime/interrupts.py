"""Critical sections for Ctrl-C: it is deferred while device, pool and tensors are inconsistent.

Python raises `KeyboardInterrupt` between any two statements, and most often just after a long call
such as a submit. By then a write in place has begun, and its tensor does not yet point at it.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from signal import SIGINT
from types import FrameType
from typing import Final

# `signal` wraps these to convert to and from its enums, which takes twenty times as long.
_signal: Final = import_module("_signal")


class _Interrupts:
    """`with interrupts:` nests. It does nothing in other threads, which get no signals."""

    def __init__(self) -> None:
        self._depth = 0
        self._handler: Callable[[int, FrameType | None], object] | None = None
        """The program's own, while ours stands in for it."""
        self._is_pending = False
        self._is_allowed = False

    @property
    def is_held(self) -> bool:
        """Whether this thread is in a section that Ctrl-C must not tear."""
        return self._depth > 0 and _is_main_thread()

    def hold(self) -> None:
        if _is_main_thread():
            if not self._depth and callable(handler := _signal.getsignal(SIGINT)):
                _signal.signal(SIGINT, self._note)
                self._handler = handler
            self._depth += 1

    def release(self, *_: object) -> None:
        if _is_main_thread():
            self._depth -= 1
            if not self._depth and (handler := self._handler):
                self._handler = None
                try:
                    _signal.signal(SIGINT, handler)
                finally:
                    was_pending, self._is_pending = self._is_pending, False
                if was_pending:
                    handler(SIGINT, None)

    __enter__, __exit__ = hold, release

    def deliver(self) -> None:
        """Lets a Ctrl-C that was held take effect, at a point where all is consistent."""
        if self._is_pending and self._handler and _is_main_thread():
            self._is_pending = self._is_allowed = False
            self._handler(SIGINT, None)

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """For long work that changes nothing."""
        if not _is_main_thread():
            yield
            return
        self.deliver()
        try:
            self._is_allowed = True
            yield
        finally:
            self._is_allowed = False

    def _note(self, number: int, frame: FrameType | None) -> None:
        self._is_pending = True
        if self._is_allowed:
            self.deliver()


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


interrupts: Final = _Interrupts()
