"""The line of the user's code that led to a call, for warnings."""

import sys
import warnings
from itertools import dropwhile, takewhile
from traceback import walk_stack
from types import FrameType
from typing import Any, NamedTuple, Self


class CallSite(NamedTuple):
    """It holds no frame, so it can be kept without keeping that frame's tensors."""

    filename: str
    line: int
    namespace: dict[str, Any]

    @classmethod
    def current(cls) -> Self:
        """The innermost caller of the library, passing over installed packages such as NumPy."""
        stack = [frame for frame, _ in walk_stack(sys._getframe(1))]
        callers = [*takewhile(_is_outside, dropwhile(_is_inside, stack))] or stack
        frame = next((each for each in callers if not _is_installed(each)), callers[-1])
        return cls(frame.f_code.co_filename, frame.f_lineno, frame.f_globals)

    def warn(self, message: str) -> None:
        """Issues a `RuntimeWarning` as if from this line, which Python shows once by default."""
        module = self.namespace.get("__name__", "<string>")
        registry = self.namespace.setdefault("__warningregistry__", {})
        warnings.warn_explicit(message, RuntimeWarning, self.filename, self.line, module, registry)


def _is_inside(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("hesper_typed.")


def _is_outside(frame: FrameType) -> bool:
    return not _is_inside(frame)


def _is_installed(frame: FrameType) -> bool:
    filename = frame.f_code.co_filename
    return "site-packages" in filename or "dist-packages" in filename
