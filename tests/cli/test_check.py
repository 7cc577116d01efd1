"""`hesper check` and `hesper shapes`, from a folder that has no configuration."""

import os
import subprocess
import sys

import pytest

from hesper_typed.cli.main import main

PROGRAM = """\
from jaxtyping import Float
from hesper_typed import Tensor


def scores(q: Float[Tensor, "t e"], k: Float[Tensor, "s e"]) -> Float[Tensor, "t s"]:
    kept = q[q > 0]
    k = k.T
    return q @ k
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("with space é")


@pytest.fixture
def hesper(folder, monkeypatch, capfd):
    monkeypatch.chdir(folder)

    def run(source, *arguments):
        (folder / "model.py").write_text(source, encoding="utf-8")
        return main([*arguments]), *capfd.readouterr()

    return run


def test_right_code_passes_with_its_share(hesper):
    status, output, errors = hesper(PROGRAM, "check", "model.py")
    assert (status, errors) == (0, "")
    assert "Knew the shape of 9 of 11 tensor expressions (81%)" in output
    assert hesper(PROGRAM, "check", "model.py")[1] == output


def test_a_mistake_is_reported_on_its_line(hesper):
    status, output, _ = hesper(PROGRAM.replace("k.T", "-k * 2"), "check", "model.py")
    assert status == 1
    assert "model.py:8: error: matmul" in output and "inner sizes e and s differ" in output


def test_strict_adds_the_optional_codes(hesper):
    status, output, _ = hesper(PROGRAM, "check", "--strict", "model.py")
    assert status == 1
    assert "model.py:6: error" in output and "[shape-unknown]" in output


def test_shapes_prints_the_source(hesper):
    status, output, errors = hesper(PROGRAM, "shapes", "model.py")
    assert (status, errors) == (0, "")
    assert output.splitlines()[-2:] == [
        '    k = k.T          # floating "e s"',
        '    return q @ k     # floating "t s"',
    ]


def test_a_missing_file_gets_one_line(hesper):
    assert hesper("", "check", "absent.py") == (1, "", "hesper: there is no file 'absent.py'\n")


def test_a_pattern_that_the_shell_left_is_expanded(hesper):
    assert "9 of 11 tensor expressions" in hesper(PROGRAM, "check", "mod*.py")[1]


def test_a_notebook_is_not_passed_unread(hesper, folder):
    (folder / "model.ipynb").write_text('{"cells": []}')
    status, _, errors = hesper("", "check", "model.ipynb")
    assert (status, "is a notebook" in errors) == (1, True)


def test_names_survive_a_locale_that_lacks_them(folder):
    (folder / "größe.py").write_text(PROGRAM.replace(' e"', ' 宽"') + "    # →\n", "utf-8")
    (folder / "wrong.py").write_text(PROGRAM.replace(' e"', ' 宽"').replace("k.T", "k"), "utf-8")
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    program = "import sys; from hesper_typed.cli.main import main; sys.exit(main())"

    def hesper(*arguments):
        command = [sys.executable, "-c", program, *arguments]
        return subprocess.run(command, env=environment, cwd=folder, capture_output=True).stdout

    assert hesper("shapes", "größe.py").decode().endswith("# →\n")
    assert "inner sizes 宽 and s differ" in hesper("check", "wrong.py").decode()
