import codecs
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import hesper_typed as ht
from tests.mypy_plugin.harness import Checker

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"
TEXT = "the quick brown fox jumps over the lazy dög\n" * 20


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return import_module


def run(*arguments, cwd=ROOT):
    environment = {**os.environ, "PYTHONUTF8": "1"}
    return subprocess.run(
        [sys.executable, *arguments],
        capture_output=True,
        encoding="utf-8",
        cwd=cwd,
        env=environment,
    )


def test_mypy_finds_the_one_mistake_that_running_finds(tmp_path):
    wrong = EXAMPLES / "attention_mistake.py"
    errors = Checker(tmp_path, base=EXAMPLES).check(sorted(EXAMPLES.glob("*.py"))).errors
    assert list(errors) == [wrong.resolve()]
    (error,) = errors[wrong.resolve()]
    assert "q @ k " in wrong.read_text().splitlines()[error.line - 1]
    assert error.text in (ROOT / "README.md").read_text(encoding="utf-8").replace("\n    ", " ")

    traceback = run(wrong).stderr
    assert f"line {error.line}" in traceback
    assert "inner sizes 16 and 10 differ" in traceback
    right = run(EXAMPLES / "attention.py")
    assert (right.stdout.startswith("(2, 10, 64) on"), right.stderr) == (True, "")


def test_linear_regression_recovers_its_coefficients(example):
    module = example("linear_regression")
    model = module.fit()
    np.testing.assert_allclose(model.weight.numpy()[0], module.WEIGHTS, atol=0.02)
    np.testing.assert_allclose(model.bias.numpy(), module.BIAS, atol=0.02)


def test_polynomial_regression_recovers_its_coefficients(example):
    module = example("polynomial_regression")
    np.testing.assert_allclose(module.fit().numpy(), module.COEFFICIENTS, atol=0.02)


def test_the_classifier_passes_95_percent(example, tmp_path):
    assert example("digits").train(steps=150, plot=tmp_path / "loss.png") > 0.95
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")


def test_the_small_gpt_learns_a_text_and_resumes(tmp_path):
    (tmp_path / "text").write_text(TEXT, encoding="utf-8")
    options = ["--steps=90", "--context=8", "--width=32", "--write=200", "--checkpoint=run"]
    first, again = (run(EXAMPLES / "small_gpt.py", "text", *options, cwd=tmp_path) for _ in "12")
    assert first.stderr == ""
    assert len(set(first.stdout.split()) & set(TEXT.split())) >= 4
    assert again.stdout == first.stdout
    assert ht.load(tmp_path / "run")["optimizer.steps"].item() == 90


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_small_gpt_reads_windows_text(example, tmp_path, encoding):
    (tmp_path / "text").write_bytes(codecs.encode(TEXT.replace("\n", "\r\n"), encoding))
    assert example("small_gpt").read_text(tmp_path / "text") == TEXT


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_the_small_gpt_does_not_guess_an_encoding(example, tmp_path, encoding):
    (tmp_path / "text").write_bytes(("dog" if "16" in encoding else "dög").encode(encoding))
    with pytest.raises(ValueError, match="is not UTF-8 text"):
        example("small_gpt").read_text(tmp_path / "text")


@pytest.mark.full
def test_the_small_gpt_follows_a_pytorch_twin(example):
    import torch
    from torch.nn import functional

    gpt = example("small_gpt")
    ht.random.seed(0)
    model = gpt.GPT(gpt.Config(vocab=29, context=13, d=36, heads=3))
    w = {
        name: torch.tensor(x.numpy(), requires_grad=True) for name, x in model.parameters().items()
    }

    def linear(name, x):
        return functional.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])

    def norm(name, x):
        return functional.layer_norm(x, (36,), w[f"{name}.weight"], w[f"{name}.bias"])

    def twin(windows):
        x = w["tokens.weight"][windows[:, :-1]] + w["positions.weight"]
        for block in ("blocks.0", "blocks.1"):
            qkv = linear(f"{block}.qkv", norm(f"{block}.attention_norm", x))
            q, k, v = qkv.unflatten(-1, (3, 3, 12)).permute(2, 0, 3, 1, 4)
            y = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + linear(f"{block}.out", y.transpose(1, 2).flatten(2))
            hidden = linear(f"{block}.up", norm(f"{block}.mlp_norm", x))
            x = x + linear(f"{block}.down", functional.gelu(hidden, approximate="tanh"))
        return functional.cross_entropy(linear("head", norm("norm", x)).mT, windows[:, 1:])

    text = ht.asarray([sorted(set(TEXT)).index(character) for character in TEXT])
    optimizer, theirs = ht.optim.AdamW(3e-3), torch.optim.AdamW(w.values(), 3e-3)
    curves = []
    for _ in range(60):
        windows = gpt.random_windows(text, 5, 14)
        theirs.zero_grad()
        expected = twin(torch.tensor(windows.numpy()).long())
        expected.backward()
        torch.nn.utils.clip_grad_norm_(w.values(), 1.0)
        theirs.step()
        curves.append((gpt.step(model, optimizer, windows).item(), expected.item()))
    np.testing.assert_allclose(*zip(*curves, strict=True), rtol=1e-3)
    assert curves[-1][0] < curves[0][0] / 2
