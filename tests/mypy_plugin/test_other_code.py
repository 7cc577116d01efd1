"""The plugin leaves code without tensors as it is, and loads none of the runtime."""

import shutil
import subprocess
import sys
from importlib import util
from pathlib import Path

import pytest

from tests.mypy_plugin.harness import Checker


@pytest.mark.full
def test_a_large_package_has_the_same_errors(tmp_path):
    package = tmp_path.resolve() / "_pytest"
    shutil.copytree(Path(util.find_spec("_pytest").origin).parent, package)
    files = sorted(package.rglob("*.py"))
    with_plugin, without = (
        Checker(tmp_path / name, base=package.parent, plugin=plugin).check(
            files, "--disallow-any-expr"
        )
        for name, plugin in [("with", True), ("without", False)]
    )
    assert sum(map(len, without.errors.values())) > 1000
    assert with_plugin.errors == without.errors


def test_loading_the_plugin_imports_no_runtime():
    program = "import sys, hesper_typed.mypy_plugin.project; print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert {"numpy", "wgpu", "beartype", "jaxtyping"}.isdisjoint(done.stdout.split())
