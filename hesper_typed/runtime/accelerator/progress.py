"""A status line for the wait before a first result. It appears only on a terminal."""

import sys
import threading
import time
from contextlib import suppress
from typing import Final, Self, TextIO

_PATIENCE_SECONDS: Final = 2.0
_REDRAW_SECONDS: Final = 0.2
_PAUSE_SECONDS: Final = 0.25
"""Steps that follow each other this closely, as lowering and compiling do, are one wait."""


class _Wait(threading.local):
    """When this thread's latest wait began, and when its latest step ended."""

    began = ended = float("-inf")


_wait: Final = _Wait()


class Progress:
    """One step of a wait. Once the wait is long, `text` is shown on stderr until the step ends.

    A thread draws the line, since the step's own may be blocked in the driver.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self._is_done = threading.Event()
        self._thread: threading.Thread | None = None

    def __enter__(self) -> Self:
        if (now := time.monotonic()) - _wait.ended > _PAUSE_SECONDS:
            _wait.began = now
        # stderr may be closed or missing, and no thread starts while Python shuts down.
        with suppress(AttributeError, ValueError, RuntimeError):
            if sys.stderr.isatty():
                arguments = sys.stderr, _wait.began
                thread = threading.Thread(target=self._draw, args=arguments, daemon=True)
                thread.start()
                self._thread = thread
        return self

    def __exit__(self, *_: object) -> None:
        self._is_done.set()
        if self._thread:
            self._thread.join()
        _wait.ended = time.monotonic()

    def _draw(self, terminal: TextIO, began: float) -> None:
        line = ""
        with suppress(OSError, ValueError):  # The terminal has gone.
            while not self._is_done.wait(_REDRAW_SECONDS):
                if (seconds := time.monotonic() - began) >= _PATIENCE_SECONDS:
                    line = f"hesper: {self.text}, {seconds:.0f} s".ljust(len(line))
                    print(f"\r{line}", end="", file=terminal, flush=True)
            if line:
                print(f"\r{' ' * len(line)}\r", end="", file=terminal, flush=True)
