import tomllib

import pytest
from mypy.errors import CompileError
from packaging.requirements import Requirement

from hesper_typed.mypy_plugin import plugin
from hesper_typed.mypy_plugin.crash_guard import RAISE_VARIABLE, guarded
from tests.mypy_plugin.harness import ROOT


def test_a_fault_is_reported_with_its_place(monkeypatch):
    monkeypatch.delenv(RAISE_VARIABLE, raising=False)
    reports = []
    guarded(lambda: 1 // 0, reports.append)
    (report,) = reports
    assert "shapes were not checked" in report
    assert "ZeroDivisionError in test_guard.py" in report


def test_a_fault_is_raised_on_request(monkeypatch):
    monkeypatch.setenv(RAISE_VARIABLE, "1")
    with pytest.raises(ZeroDivisionError):
        guarded(lambda: 1 // 0, print)


@pytest.mark.parametrize("version", ["1.20.2", "2.3.1", "2.4.0", "2.5.1", "2.6.0", "2.40.0"])
def test_the_plugin_loads_in_just_the_versions_that_pip_allows(version):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    (mypy,) = (each for each in map(Requirement, project["dependencies"]) if each.name == "mypy")
    if version in mypy.specifier:
        assert plugin(version).__name__ == "ShapePlugin"
    else:
        with pytest.raises(CompileError, match=f"this is {version}"):
            plugin(version)
