"""Chooses the process's one executor, when it is first needed."""

import threading

from hesper_typed.runtime.executor import Executor
from hesper_typed.runtime.numpy_executor import NumpyExecutor

_lock = threading.Lock()
_executor: Executor | None = None


def executor() -> Executor:
    global _executor
    if _executor is None:
        with _lock:
            _executor = _executor or _open()
    return _executor


def opened() -> Executor | None:
    return _executor


def _open() -> Executor:
    return NumpyExecutor()
