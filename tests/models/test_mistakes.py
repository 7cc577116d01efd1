"""One-line mistakes put into the real GPT-2: mypy finds each, and each is a real one."""

import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from jaxtyping import TypeCheckError

import hesper_typed as ht

ROOT = Path(__file__).parents[2]
MODELS = ROOT / "hesper_typed" / "models"
SOURCE = (MODELS / "_architectures" / "gpt2.py").read_text("utf-8")
MISTAKES = tomllib.loads((ROOT / "typecheck_cases/must_fail/gpt2_mistakes.toml").read_text("utf-8"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mistakes")
    (folder / "right.py").write_text(SOURCE, "utf-8")
    for name, mistake in MISTAKES.items():
        assert SOURCE.count(mistake["right"]) == 1, name
        wrong = SOURCE.replace(mistake["right"], mistake["wrong"])
        (folder / f"{name}.py").write_text(wrong, "utf-8")
    return folder


def logits(path):
    ht.random.seed(0)
    names = runpy.run_path(path)
    model = names["GPT2"](names["Config"](vocab=11, context=7, d=12, hidden=20, heads=3, layers=1))
    return model(ht.arange(10).reshape(2, 5))


def test_mypy_gives_one_error_for_each_and_none_for_the_original(folder):
    command = [sys.executable, "-m", "mypy", "--no-pretty", *sorted(folder.glob("*.py"))]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    # By name alone: mypy's cache repeats an error with the folder of the run that found it.
    pattern = rf"\b(right|{'|'.join(MISTAKES)})\.py:(\d+): error: (.*)  \[([\w-]+)\]$"
    errors = re.findall(pattern, result.stdout, re.MULTILINE)
    assert sorted(name for name, *_ in errors) == sorted(MISTAKES), result.stdout + result.stderr
    for name, line, message, code in errors:
        mistake, lines = MISTAKES[name], (folder / f"{name}.py").read_text("utf-8").splitlines()
        assert mistake.get("at", mistake["wrong"]) in lines[int(line) - 1], name
        assert mistake["error"] in message
        assert code == mistake["code"]


@pytest.mark.parametrize("name", MISTAKES)
def test_each_raises_or_gives_other_numbers(name, folder):
    if MISTAKES[name]["code"] == "shape-order":
        assert not ht.allclose(logits(folder / f"{name}.py"), logits(folder / "right.py"))
    else:
        with pytest.raises((ht.ShapeError, ht.DTypeError, TypeCheckError)):
            logits(folder / f"{name}.py")


def test_the_models_hide_nothing_from_the_checker():
    for path in MODELS.glob("*.py"):
        assert not re.search(r"\bcast\(|\bAny\b|type: ignore", path.read_text("utf-8")), path.name


def test_the_models_use_only_public_names():
    """Only the files that move weights from a file to the device may know how they are stored."""
    loaders = {"_checkpoint", "_folder_checkpoint", "_gguf_checkpoint", "_loading", "_ternary"}
    for path in MODELS.glob("*.py"):
        source = path.read_text("utf-8")
        assert set(re.findall(r"\bht\.(\w+)", source)) <= set(ht.__all__), path.name
        assert set(re.findall(r"\bnn\.(\w+)", source)) <= set(ht.nn.__all__), path.name
        if path.stem not in loaders:
            assert set(re.findall(r"\bhesper_typed\.(\w+)", source)) <= {"models"}, path.name
