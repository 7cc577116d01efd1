import pytest

import hesper_typed as ht
from hesper_typed.runtime import backend
from hesper_typed.runtime.cpu.executor import NumpyExecutor


@pytest.fixture
def numpy_executor(monkeypatch):
    """For tests of the Python state, which compile hundreds of trivial programs."""
    monkeypatch.setattr(backend, "_executor", NumpyExecutor())
    ht.random.seed(0)
    yield
    ht.random.seed(0)
