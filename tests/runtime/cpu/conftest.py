import pytest

import hesper_typed as ht
from hesper_typed.runtime import backend
from hesper_typed.runtime.cpu.executor import NumpyExecutor


@pytest.fixture(autouse=True)
def executor(monkeypatch):
    """A process has one executor, so the random state must not pass from one to the other."""
    monkeypatch.setattr(backend, "_executor", executor := NumpyExecutor())
    ht.random.seed(0)
    yield executor
    ht.random.seed(0)
