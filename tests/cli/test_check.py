"""`hesper check` and `hesper shapes`, from a folder that has no configuration."""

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
        (folder / "model.py").write_text(source)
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
