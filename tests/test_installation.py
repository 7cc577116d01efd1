"""The package as users get it, in new environments outside the checkout."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.full

ROOT = Path(__file__).parent.parent
PROGRAM = """\
from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


def scores(q: Float[Tensor, "t e"], k: Float[Tensor, "s e"]) -> Float[Tensor, "t s"]:
    return q @ {keys}


x = nn.Linear(4, 7)(ht.ones(({rows})))
print(scores(ht.ones((3, 4)), ht.ones((5, 4))).sum().item(), ht.device().backend)
"""


def run(*command, cwd):
    unwanted = ("MYPYPATH", "PYTHONPATH", "HESPER_DEVICE", "XDG_RUNTIME_DIR")
    environment = {name: value for name, value in os.environ.items() if name not in unwanted}
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def wheel(folder):
    source = folder / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info"))
    # This builds the source distribution first, and the wheel from that.
    subprocess.run([sys.executable, "-m", "build", source], check=True, cwd=folder)
    return next(source.glob("dist/*.whl"))


def repository(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, repository])
def test_an_installed_copy_checks_and_runs(source, tmp_path):
    venv.create(tmp_path / "env", with_pip=True)
    tools = tmp_path / "env" / ("Scripts" if sys.platform == "win32" else "bin")
    subprocess.run([tools / "python", "-m", "pip", "install", "-q", source(tmp_path)], check=True)
    (tmp_path / "wrong.py").write_text(PROGRAM.format(keys="k", rows="2, 5"))
    (tmp_path / "right.py").write_text(PROGRAM.format(keys="k.mT", rows="2, 4"))

    wrong = run(tools / "hesper", "check", "wrong.py", cwd=tmp_path)
    errors = [line for line in wrong.stdout.splitlines() if ": error:" in line]
    assert wrong.returncode == 1
    assert [line.split(":")[1] for line in errors] == ["8", "11"]
    assert all(line.endswith("[shape]") for line in errors)
    assert run(tools / "hesper", "check", "right.py", cwd=tmp_path).returncode == 0

    right = run(tools / "python", "right.py", cwd=tmp_path)
    assert (right.stdout, right.stderr) == ("60.0 wgpu\n", "")

    without_extras = run(
        tools / "hesper", "generate", "distilbert/distilgpt2", "--prompt", "a", cwd=tmp_path
    )
    assert without_extras.returncode == 1
    assert without_extras.stderr.count("\n") == 1
    assert "models" in without_extras.stderr
