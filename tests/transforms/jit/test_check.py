"""`HESPER_CHECK=jit`."""

import functools

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import nn


@pytest.fixture(autouse=True)
def checking(monkeypatch):
    monkeypatch.setenv("HESPER_CHECK", "jit")


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda x, n: x * n, "computes something else, 2.0 in place of 1.0"),
        (lambda x, n: x * ht.asarray(np.full(2, n, np.float32)), "computes something else"),
        (lambda x, n: x + 1 if n == 1 else x - 1, "computes something else"),
        (lambda x, n: x.__setitem__(int(n) - 1, 0.0), "computes something else"),
        (lambda x, n: {"n": n}, "returns or stores something else, 2.0 in place of 1.0"),
        (lambda x, n: [x] * int(n), "returns or stores something else"),
    ],
)
def test_raises_where_a_file_changes_the_trace(use, words, tmp_path):
    path = tmp_path / "number"
    f = ht.jit(lambda x: use(x, float(path.read_text())))
    path.write_text("1")
    f(ht.ones((2,)))
    f(ht.ones((2,)))
    path.write_text("2")
    x = ht.ones((2,))
    with pytest.raises(ht.TracingError, match=words):
        f(x)
    assert x.tolist() == [1, 1]


def test_traces_on_every_call_and_changes_no_result(monkeypatch, capsys):
    def train():
        ht.random.seed(0)
        model, optimizer = nn.Sequential(nn.Linear(2, 1), nn.Dropout(0.5)), ht.optim.Adam(0.1)
        traces = []
        ones = functools.cache(lambda: ht.ones((2,)))

        @ht.jit
        def step(x):
            print("run")
            traces.append("trace")
            loss, grads = ht.value_and_grad(lambda m: m(x * ones()).sum())(model)
            optimizer.step(model, grads)
            return {"loss": loss, "nan": float("nan"), "activation": lambda y: y}

        losses = [step(ht.full((4, 2), float(i)))["loss"].item() for i in range(5)]
        return losses, len(traces), capsys.readouterr().out.count("run")

    checked = train()
    monkeypatch.delenv("HESPER_CHECK")
    losses, traces, runs = train()
    assert checked == (losses, traces, 5)
    assert runs == traces == 2
