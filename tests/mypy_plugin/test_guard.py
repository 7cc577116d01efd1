import pytest

from hesper_typed.mypy_plugin.guard import RAISE_VARIABLE, guarded


def test_a_fault_is_raised_only_on_request(monkeypatch):
    monkeypatch.delenv(RAISE_VARIABLE, raising=False)
    guarded(lambda: 1 // 0)
    monkeypatch.setenv(RAISE_VARIABLE, "1")
    with pytest.raises(ZeroDivisionError):
        guarded(lambda: 1 // 0)
