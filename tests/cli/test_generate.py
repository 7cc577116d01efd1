import io
import re
from dataclasses import replace

import pytest

from hesper_typed import models
from hesper_typed.cli.main import main
from hesper_typed.runtime import backend
from tests.models import reference, tiny, to_gguf


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    tiny.write(folder := tmp_path_factory.mktemp("llama"), tiny.LLAMA)
    to_gguf.convert(folder, folder / "model.gguf")
    return folder


@pytest.fixture
def generate(capsys, folder):
    def run(*arguments, model=folder):
        status = main(["generate", str(model), "--tokens", "8", *arguments])
        return status, *capsys.readouterr()

    return run


def continuation(prompt):
    tokenizer = tiny.tokenizer()
    tokens = tokenizer.encode(prompt).ids
    return tokenizer.decode(reference.greedy(tiny.LLAMA, tiny.weights(tiny.LLAMA), tokens, 8))


@pytest.mark.parametrize("file", ["", "model.gguf"])
def test_text_on_stdout_and_speed_on_stderr(generate, folder, file):
    status, out, err = generate("--prompt", "Once!", model=folder / file)
    assert (status, out) == (0, f"Once!{continuation('Once!')}\n")
    assert re.fullmatch(r"8 tokens after a prompt of 5: .* [\d.]+ tokens/s on .*\n", err)


def test_chat_prints_only_the_reply(generate):
    _, out, _ = generate("--prompt", "b", "--system", "a")
    assert out == continuation("<system>a<|end|>\n<user>b<|end|>\n<assistant>") + "\n"


def test_a_stop_text(generate):
    whole = continuation("Once!")
    _, out, _ = generate("--prompt", "Once!", f"--stop={whole[-2:]}")
    assert out == f"Once!{whole.partition(whole[-2:])[0]}\n"


def test_sampling_repeats_only_with_a_seed(generate):
    def sample(*seed):
        return generate("--prompt", "Once!", "--temperature", "2", "--ignore-eos", *seed)[1]

    assert sample("--seed", "1") == sample("--seed", "1") != sample("--seed", "2")
    assert sample() != sample()


def test_min_p_a_repetition_penalty_and_a_float16_cache(generate, folder):
    greedy = f"Once!{continuation('Once!')}\n"
    assert generate("--prompt", "Once!", "--temperature", "2", "--min-p", "1")[1] == greedy
    assert generate("--prompt", "Once!", "--cache-dtype", "float16")[1] == greedy
    prompt, sampler = tiny.tokenizer().encode("Once!").ids, models.Sampler(repetition_penalty=0.2)
    tokens = list(models.generate(models.load(folder), prompt, 8, sampler=sampler))
    _, out, _ = generate("--prompt", "Once!", "--repetition-penalty", "0.2")
    assert out == f"Once!{tiny.tokenizer().decode(tokens)}\n" != greedy


def test_a_prompt_saved_on_windows(generate, tmp_path, monkeypatch):
    data, want = b"\xef\xbb\xbfOn\r\nce\r\n", "On\nce" + continuation("On\nce") + "\n"
    (tmp_path / "prompt.txt").write_bytes(data)
    assert generate("--prompt-file", str(tmp_path / "prompt.txt"))[1] == want
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert generate("--prompt-file", "-")[1] == want


def test_an_empty_prompt_begins_a_text(generate):
    assert generate("--prompt", "")[1] == continuation("<|end|>") + "\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--prompt", "x" * 49], "a prompt of 49 tokens and 8 more exceed .* context length of 48"),
        (["--prompt", "x" * 9999], "9,999 characters far exceeds .* context length of 48"),
        (["--chat", "--prompt", "x" * 9999], "far exceeds .* context length of 48"),
        (["--system", "x" * 9999, "--prompt", "x"], "far exceeds .* context length of 48"),
        (["--prompt", "x", "--tokens", "-1"], "cannot generate -1 tokens"),
        (["--prompt", "x", "--temperature", "-1"], "temperature must be 0 or more"),
        (["--prompt", "x", "--top-k", "5"], "need --temperature"),
        (["--prompt", "x", "--min-p", "0.1"], "need --temperature"),
        (["--prompt", "x", "--repetition-penalty", "0"], "repetition penalty must be"),
        (["--prompt", "x", "--stop", ""], "--stop needs a text"),
        (["--prompt-file", "absent.txt"], "absent.txt"),
    ],
)
def test_bad_input_is_one_line(generate, arguments, message):
    status, out, err = generate(*arguments)
    assert (status, out) == (1, "")
    assert re.fullmatch(f"hesper: .*{message}.*\n", err)


def test_a_missing_model_is_one_line(generate, tmp_path):
    status, _, err = generate("--prompt", "x", model=tmp_path / "absent")
    assert status == 1
    assert re.fullmatch("hesper: there is no folder or file .*absent'\n", err)


@pytest.mark.parametrize(
    ("kind", "room", "options", "is_advised"),
    [
        ("CPU", 1, (), True),
        ("CPU", 1 << 30, ("--quantize", "q8_0"), True),
        ("CPU", 1, ("--quantize", "q8_0"), False),
        ("IntegratedGPU", 1 << 30, (), False),
    ],
)
def test_advises_numpy_where_it_is_faster(generate, monkeypatch, kind, room, options, is_advised):
    executor = backend.executor()
    monkeypatch.setattr(executor, "device", replace(executor.device, kind=kind))
    monkeypatch.setattr(backend, "memory_limit", lambda device: room)
    status, _, err = generate("--prompt", "Once!", *options)
    assert (status, "HESPER_DEVICE=numpy would be faster" in err) == (0, is_advised)
