"""Reports each Python frame that this thread starts or resumes, beside debuggers and profilers."""

import sys
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any


@dataclass
class Watch:
    """What became of a `watching_calls`."""

    is_complete: bool = False
    """False if calls went unreported: a debugger took over, or made the call from its prompt."""


@contextmanager
def watching_calls(
    on_call: Callable[[FrameType], None], ignored: Container[int]
) -> Iterator[Watch]:
    """Calls `on_call` with each frame, unless the `id` of its code is among the `ignored`.

    It uses the thread's trace function or its profile function, whichever is free. The first is
    cheaper, since it hears of no returns and of no calls into C. If both are taken, it stands in
    front of the trace function.
    """
    watch = Watch()
    earlier: Any = sys.gettrace()
    probe, is_heard = _probe.__code__, False

    def probed(frame: FrameType, event: str, argument: object) -> None:
        nonlocal is_heard
        is_heard |= frame.f_code is probe

    def trace(frame: FrameType, event: str, argument: object) -> None:
        if id(frame.f_code) not in ignored:
            on_call(frame)

    def profile(frame: FrameType, event: str, argument: object) -> None:
        if event == "call":
            trace(frame, event, argument)

    def chained(frame: FrameType, event: str, argument: object) -> Any:
        trace(frame, event, argument)
        local = earlier(frame, event, argument)
        if sys.gettrace() is earlier:  # Coverage.py puts itself back whenever it is called.
            sys.settrace(chained)
        return local

    hook: Callable[[FrameType, str, object], Any]
    if earlier is not None and sys.getprofile() is None:
        install, installed, hook, before = sys.setprofile, sys.getprofile, profile, None
    else:
        install, installed, before = sys.settrace, sys.gettrace, earlier
        hook = trace if earlier is None else chained
    try:
        install(probed)
        _probe()
        install(hook)
        yield watch
    finally:
        watch.is_complete = is_heard and installed() is hook
        if installed() in (hook, probed, None):
            install(before)


def _probe() -> None:
    """Python reports no calls at all while a trace or profile function is running."""
