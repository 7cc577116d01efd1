import codecs
import json
import math
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import models
from tests.models import reference, tiny
from tests.models.conftest import transformers as transformers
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
    # The oldest `tokenizers` that we accept has no types.
    failing = [
        path for path, found in errors.items() if any(x.code != "import-untyped" for x in found)
    ]
    assert failing == [wrong.resolve()]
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


def lora_twin(transformers, example, name, text, steps, b, t):
    """The losses of transformers' model, from the same adapters and on the same windows."""
    import torch

    ht.random.seed(0)
    tokens = ht.asarray(models.load_tokenizer(name).encode(text))
    start = {key: x.numpy() for key, x in example.prepare(name)[0].parameters().items()}
    twin = transformers.AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32
    ).requires_grad_(False)
    matrices = []
    for path, layer in twin.model.named_modules():
        if path.endswith(("q_proj", "v_proj")):
            pair = [torch.tensor(start[f"{path}.lora.{n}"], requires_grad=True) for n in "AB"]
            layer.register_forward_hook(lambda _, x, y, w=pair: y + 2 * x[0] @ w[0].T @ w[1].T)
            matrices += pair
    norm = twin.model.norm.weight.requires_grad_()
    groups = [{"params": matrices}, {"params": [norm], "weight_decay": 0}]
    optimizer, losses = torch.optim.AdamW(groups, 1e-3, weight_decay=0.1), []
    for _ in range(steps):
        windows = ht.concat([example.random_windows(tokens, b, t + 1) for _ in range(2)])
        labels = torch.tensor(windows.numpy()).long()
        optimizer.zero_grad()
        loss = twin(labels, labels=labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_([*matrices, norm], 1.0)
        optimizer.step()
        losses.append(loss.item())
    return losses


def test_the_lora_fine_tune_learns_and_resumes(example, tmp_path):
    lora, name = example("lora_fine_tune"), str(tmp_path / "model")
    config = tiny.LLAMA | {"num_hidden_layers": 1}
    weights = tiny.write(tmp_path / "model", config)
    text = "abcde"  # One window, so that every step has the same batch.
    whole = lora.train(name, text, tmp_path / "whole", 4, 1, 4)
    parts = [lora.train(name, text, tmp_path / "parts", steps, 1, 4) for steps in (2, 4)]
    assert parts == [whole[:2], whole[2:]]

    tokens = np.array([models.load_tokenizer(name).encode(text)])

    def loss(weights):
        logits = reference.logits(config, weights, tokens[:, :-1])[0]
        return np.mean(np.log(np.exp(logits).sum(-1)) - logits[range(4), tokens[0, 1:]])

    assert whole[0] == pytest.approx(loss(weights), abs=1e-3)
    merged = ht.nn.LoRA.merge(
        ht.load_adapter(tmp_path / "parts" / "adapter.safetensors", models.load(name))
    )
    tuned = {f"model.{key}": x.numpy() for key, x in merged.state_dict().items()}
    assert loss(weights | tuned) < whole[3] < whole[2] < whole[1] < whole[0]


def test_the_lora_fine_tune_is_short_and_its_shapes_are_known():
    file = EXAMPLES / "lora_fine_tune.py"
    assert len(file.read_text(encoding="utf-8").splitlines()) < 80
    check = "import sys; from hesper_typed.cli.main import main; sys.exit(main())"
    report = json.loads(run("-c", check, "check", file, "--format=json").stdout)
    assert report["diagnostics"] == []
    assert report["known"] >= 0.8 * report["tensors"] > 0


@pytest.mark.full
def test_the_lora_fine_tune_of_smollm2_follows_a_pytorch_twin_across_a_resume(
    example, tmp_path, transformers
):
    lora = example("lora_fine_tune")
    first, rest = (lora.train(lora.NAME, TEXT, tmp_path, steps, 1, 7) for steps in (2, 4))
    expected = lora_twin(transformers, lora, lora.NAME, TEXT, 4, 1, 7)
    np.testing.assert_allclose(first + rest, expected, atol=5e-4)


def tiny_bert(folder):
    """Writes a checkpoint under transformers' names, and returns its tensors."""
    d, hidden, random = 12, 20, np.random.default_rng(0)
    config = {"model_type": "bert", "hidden_act": "gelu", "layer_norm_eps": 1e-12}
    config |= {"vocab_size": tiny.VOCAB, "max_position_embeddings": 9, "type_vocab_size": 2}
    config |= {"hidden_size": d, "intermediate_size": hidden}
    config |= {"num_attention_heads": 3, "num_hidden_layers": 1}
    tables = {"word": tiny.VOCAB, "position": 9, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (rows, d) for name, rows in tables.items()}
    own = {f"attention.self.{name}": (d, d) for name in ("query", "key", "value")}
    own |= {"attention.output.dense": (d, d), "attention.output.LayerNorm": (d,)}
    own |= {
        "intermediate.dense": (hidden, d),
        "output.dense": (d, hidden),
        "output.LayerNorm": (d,),
    }
    layers = {f"encoder.layer.0.{name}": shape for name, shape in own.items()}
    for name, shape in (layers | {"embeddings.LayerNorm": (d,), "pooler.dense": (d, d)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    tensors = {name: random.normal(0, 0.5, shape).astype("f") for name, shape in shapes.items()}
    return tiny.write(folder, config, tensors)


def bert_embedding(w, tokens):
    """Of one sentence, with no padding."""

    def dense(name, x):
        return x @ w[f"encoder.layer.0.{name}.weight"].T + w[f"encoder.layer.0.{name}.bias"]

    def norm(name, x):
        unit = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return unit * w[f"{name}.LayerNorm.weight"] + w[f"{name}.LayerNorm.bias"]

    rows = {"word": tokens, "position": range(len(tokens)), "token_type": 0}
    x = norm("embeddings", sum(w[f"embeddings.{k}_embeddings.weight"][i] for k, i in rows.items()))
    q, k, v = (dense(f"attention.self.{n}", x).reshape(-1, 3, 4) for n in ("query", "key", "value"))
    scores = np.exp(np.einsum("the,she->hts", q, k) / 2)
    y = np.einsum("hts,she->the", scores / scores.sum(-1, keepdims=True), v).reshape(x.shape)
    x = norm("encoder.layer.0.attention.output", x + dense("attention.output.dense", y))
    up = dense("intermediate.dense", x)
    up *= (1 + np.vectorize(math.erf)(up / 2**0.5)) / 2
    mean = norm("encoder.layer.0.output", x + dense("output.dense", up)).mean(0)
    return mean / np.linalg.norm(mean)


def test_sentence_embeddings_ignore_padding_and_cut_long_texts(example, tmp_path):
    module, weights = example("sentence_embeddings"), tiny_bert(tmp_path)
    sentences = ["a", "a dög", "the quick brown fox jumps"]
    expected = [bert_embedding(weights, tiny.tokenizer().encode(s).ids[:9]) for s in sentences]
    vectors = module.embed(*module.load(str(tmp_path)), sentences)
    np.testing.assert_allclose(vectors.numpy(), expected, atol=1e-4)


@pytest.mark.full
def test_sentence_embeddings_match_transformers(example, transformers):
    import torch

    module = example("sentence_embeddings")
    sentences = ["", "A cat naps on the mat.", "Über den Dächern schläft eine Katze, sagt man."]
    batch = transformers.AutoTokenizer.from_pretrained(module.NAME)(
        sentences, padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        hidden = transformers.AutoModel.from_pretrained(module.NAME)(**batch).last_hidden_state
    mask = batch["attention_mask"][..., None]
    expected = torch.nn.functional.normalize((hidden * mask).sum(1) / mask.sum(1)).numpy()
    vectors = module.embed(*module.load(), sentences).numpy()
    np.testing.assert_allclose(vectors, expected, atol=1e-5)
