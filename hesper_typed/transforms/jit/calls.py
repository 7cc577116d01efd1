"""Reports each Python frame that this thread starts or resumes, beside debuggers and profilers.

It uses `sys.monitoring` where there is one, and otherwise the thread's trace or profile function.
"""

import sys
import threading
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import CodeType, EllipsisType, FrameType, NoneType
from typing import Any, Final

from hesper_typed.runtime.interrupts import interrupts
from hesper_typed.shapes.dtypes import DType
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.operation import pause_hook
from hesper_typed.transforms.jit.packages import Trust, trust_in

_monitoring: Final[Any] = getattr(sys, "monitoring", None)
_SPARE_TOOLS: Final = (4, 3)
"""The ids that Python does not set aside for debuggers, coverage, profilers or optimisers."""
_INERT: Final = frozenset({Tensor, DType, int, float, bool, str, NoneType, EllipsisType})


class CallWatch:
    """Calls `on_call` with each frame, unless the `id` of its code is among the `ignored`."""

    def __init__(self, on_call: Callable[[FrameType], None], ignored: Container[int]) -> None:
        self._on_call, self._ignored = on_call, ignored
        self.is_complete = False
        """False if calls went unreported: a debugger took over, or made the call at its prompt."""

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as stack:
            with interrupts:
                if _monitor.add(self):
                    stack.callback(_monitor.remove, self)
                else:
                    stack.enter_context(self._hooked())
            _probe()
            yield

    def report(self, frame: FrameType) -> None:
        if frame.f_code is _probe.__code__:
            self.is_complete = True
        else:
            self._on_call(frame)

    def wants(self, code: CodeType) -> bool:
        return id(code) not in self._ignored

    @contextmanager
    def _hooked(self) -> Iterator[None]:
        """Takes whichever of the trace and profile functions is free, or else chains the first."""
        earlier: Any = sys.gettrace()
        ignored, report = self._ignored, self.report

        def trace(frame: FrameType, event: str, argument: object) -> None:
            if id(frame.f_code) not in ignored:
                report(frame)

        def profile(frame: FrameType, event: str, argument: object) -> None:
            if event == "call" and id(frame.f_code) not in ignored:
                report(frame)

        def chained(frame: FrameType, event: str, argument: object) -> Any:
            trace(frame, event, argument)
            local = earlier(frame, event, argument)
            if sys.gettrace() is earlier:  # Coverage.py puts itself back whenever it is called.
                sys.settrace(chained)
            return local

        def pause(arguments: Iterable[object]) -> Callable[[], None] | None:
            """Most calls are the library's own, and a trace function slows every one of them."""
            if sys.gettrace() is not trace:
                return None
            sys.settrace(None)
            if _is_inert(arguments):
                return resume
            resume()
            return None

        def resume() -> None:
            sys.settrace(trace)

        hook: Callable[[FrameType, str, object], Any]
        if earlier is not None and sys.getprofile() is None:
            install, installed, hook, before = sys.setprofile, sys.getprofile, profile, None
        else:
            install, installed, before = sys.settrace, sys.gettrace, earlier
            hook = trace if earlier is None else chained
        # From Python 3.12, it is changing the trace function that is slow.
        token = pause_hook.set(pause if hook is trace and _monitoring is None else None)
        install(hook)
        try:
            yield
        finally:
            self.is_complete &= installed() is hook
            if installed() in (hook, None):
                install(before)
            pause_hook.reset(token)


def _probe() -> None:
    """Python reports no calls at all while a debugger's or a profiler's callback is running."""


def _is_inert(values: Iterable[Any]) -> bool:
    """Whether an operation on these can run none of the program's code, such as an `__index__`."""
    for value in values:
        if (kind := type(value)) not in _INERT:
            parts = (value.start, value.stop, value.step) if kind is slice else value
            if kind not in (tuple, slice) or not _is_inert(parts):
                return False
    return True


class _Monitor:
    """One `sys.monitoring` tool for all threads, which is held only while any of them watches."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tool: int | None = None
        self._watches: dict[CallWatch, int] = {}
        """Each with the id of its thread. It is replaced, and never changed."""

    def add(self, watch: CallWatch) -> bool:
        """False if there is no `sys.monitoring`, or no spare id."""
        if _monitoring is None:
            return False
        with self._lock:
            if self._tool is None:
                spare = (each for each in _SPARE_TOOLS if _monitoring.get_tool(each) is None)
                if (tool := next(spare, None)) is None:
                    return False
                _monitoring.use_tool_id(tool, "hesper_typed.jit")
                self._tool = tool
                self._listen(self._on_start, self._on_throw)
            self._watches = self._watches | {watch: threading.get_ident()}
        return True

    def remove(self, watch: CallWatch) -> None:
        with interrupts, self._lock:
            self._watches = {each: x for each, x in self._watches.items() if each is not watch}
            if not self._watches:
                self._listen(None, None)
                _monitoring.free_tool_id(self._tool)
                self._tool = None

    def _listen(self, on_start: object, on_throw: object) -> None:
        events = _monitoring.events
        callbacks = {
            events.PY_START: on_start,
            events.PY_RESUME: on_start,
            events.PY_THROW: on_throw,
        }
        for event, callback in callbacks.items():
            _monitoring.register_callback(self._tool, event, callback)
        _monitoring.set_events(self._tool, sum(callbacks) if on_start else 0)

    def _on_start(self, code: CodeType, offset: int) -> object:
        frame = sys._getframe(1)
        if trust_in(frame.f_globals.get("__name__")) is Trust.PURE:
            return _monitoring.DISABLE
        self._report(frame)
        return None

    def _on_throw(self, code: CodeType, offset: int, error: BaseException) -> None:
        self._report(sys._getframe(1))

    def _report(self, frame: FrameType) -> None:
        for watch, thread in self._watches.items():
            if watch.wants(frame.f_code) and thread == threading.get_ident():
                watch.report(frame)


_monitor: Final = _Monitor()
