"""GGUF files against llama.cpp on the same files."""

import itertools
import json
import math
import re
from pathlib import Path

import gguf
import numpy as np
import pytest
import tokenizers

import hesper_typed as ht
from hesper_typed import models, nn
from hesper_typed.models._tokenization.word_patterns import WORD_PATTERNS
from tests.models import llama_cpp, tiny, to_gguf

pytestmark = pytest.mark.full

TEXT = Path(__file__).with_name("text.txt").read_text("utf-8").strip()
AWKWARD = "He'LL pay $1234567.50 (¡olé!)  in 東京 🐈\n\n\tfor x<=y: McCoy's/  end<|im_end|> ok"
AWKWARD += " `camelCase` HTTPServer; a/b://\n 한국어。かな Ωμέγα привет, cafe\u0301 2024…\r\n  "


@pytest.fixture(scope="module")
def smollm2(tmp_path_factory):
    return llama_cpp.quantized_smollm2(tmp_path_factory.mktemp("smollm2"), "Q4_K_M")


def their_perplexity(path, text, context, chunks):
    (file := path.with_name("text.txt")).write_text(text, "utf-8")
    sizes = ("-c", context, "-b", context, "--chunks", chunks)
    # Now and then it exits successfully without the last line of its log.
    for _ in range(3):
        _, log = llama_cpp.run("llama-perplexity", "-m", path, "-f", file, *sizes, "-dev", "none")
        if estimate := re.search(r"Final estimate: PPL = ([\d.]+)", log):
            return float(estimate[1])
    raise RuntimeError(f"llama-perplexity gave no estimate:\n{log[-2000:]}")


def our_perplexity(path, text, context, chunks):
    """As llama.cpp defines it: over the second half of each chunk."""
    tokens = models.load_tokenizer(path).encode(text)[: context * chunks]
    batch, first = ht.asarray(np.reshape(tokens, (chunks, context))), context // 2
    logits = models.load(path)(batch)
    return math.exp(nn.cross_entropy(logits[:, first:-1], batch[:, first + 1 :]).item())


def their_tokens(path, text):
    (file := path.with_name("text.txt")).write_text(text, "utf-8")
    out, _ = llama_cpp.run("llama-tokenize", "-m", path, "-f", file, "--ids", "--no-escape")
    return json.loads(out)


def test_q4_k_m_perplexity(smollm2):
    ours, theirs = (each(smollm2, TEXT, 128, 2) for each in (our_perplexity, their_perplexity))
    print(f"perplexity {ours:.3f}, and llama.cpp's {theirs:.3f}")
    assert ours == pytest.approx(theirs, rel=0.02)


def test_q4_k_m_takes_little_more_than_its_file(smollm2, no_collector):
    before = ht.stats().live_bytes
    model, tokenizer = models.load(smollm2), models.load_tokenizer(smollm2)
    prompt = tokenizer.encode_chat([{"role": "user", "content": "What is the capital of France?"}])
    reply = tokenizer.decode(models.generate(model, prompt, 9, stop=tokenizer.stop_tokens))
    assert "Paris" in reply
    assert 0 < ht.stats().live_bytes - before <= 1.2 * smollm2.stat().st_size


@pytest.mark.parametrize("name", ["gpt2", "llama", "qwen2", "qwen3", "bitnet", "gemma4"])
def test_each_dialect_means_what_llama_cpp_takes_it_to(name, tmp_path):
    tiny.write(tmp_path, tiny.CONFIGS[name] | {"tie_word_embeddings": True})
    path = to_gguf.convert(tmp_path, tmp_path / "model.gguf")
    want = their_perplexity(path, TEXT, 32, 2)
    assert our_perplexity(path, TEXT, 32, 2) == pytest.approx(want, rel=1e-3)


@pytest.mark.parametrize("scaling", ["none", "yarn"])
@pytest.mark.parametrize("key", ["attn_factor", "yarn_attn_factor", "yarn_beta_fast"])
@pytest.mark.parametrize("name", ["qwen3", "gemma4"])
def test_the_factors_of_rope(name, key, scaling, tmp_path):
    def edit(writer):
        writer.add_float32(f"{name}.rope.scaling.{key}", 0.5)
        if scaling == "yarn":
            writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
            writer.add_rope_scaling_factor(4.0)
            writer.add_rope_scaling_orig_ctx_len(256)

    tiny.write(tmp_path, tiny.CONFIGS[name] | {"tie_word_embeddings": True})
    path = to_gguf.convert(tmp_path, tmp_path / "model.gguf", edit=edit)
    want = their_perplexity(path, TEXT, 32, 2)
    assert our_perplexity(path, TEXT, 32, 2) == pytest.approx(want, rel=1e-3)


@pytest.mark.parametrize("splitting", WORD_PATTERNS)
def test_each_way_of_splitting_words(splitting, tmp_path):
    """In this vocabulary any two bytes of the text merge, so nearly every wrong split shows."""
    if splitting == "minicpm5":
        pytest.skip(f"it is newer than {llama_cpp.PACKAGE}")
    as_bytes = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    ((text, _),) = as_bytes.pre_tokenize_str(AWKWARD)
    pairs = list(dict.fromkeys(itertools.pairwise(text)))
    tokens = [*sorted(as_bytes.alphabet()), *map("".join, pairs), "<s>"]
    for order in (pairs, pairs[::-1]):
        writer = gguf.GGUFWriter(path := tmp_path / "model.gguf", "llama")
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(splitting)
        writer.add_token_list(tokens)
        writer.add_token_merges([" ".join(pair) for pair in order])
        writer.add_bos_token_id(len(tokens) - 1)
        to_gguf.finish(writer)
        assert models.load_tokenizer(path).encode(AWKWARD) == their_tokens(path, AWKWARD)


@pytest.mark.parametrize("kind", ["llama", "gemma4"])
def test_tokenizers_that_merge_characters(kind, tmp_path):
    trained = tokenizers.SentencePieceBPETokenizer()
    trained.train_from_iterator([TEXT], vocab_size=300, show_progress=False)
    model = json.loads(trained.to_str())["model"]
    pieces = sorted(model["vocab"], key=model["vocab"].get)[1:]
    special = ["<unk>", "<s>", "</s>", "<|im_end|>", *(f"<0x{byte:02X}>" for byte in range(256))]
    writer = gguf.GGUFWriter(path := tmp_path / "model.gguf", "llama")
    writer.add_tokenizer_model(kind)
    writer.add_token_list(special + pieces)
    writer.add_token_types([2, 3, 3, 3] + [6] * 256 + [1] * len(pieces))
    writer.add_token_scores([-float(rank) for rank in range(len(special + pieces))])
    writer.add_token_merges([" ".join(pair) for pair in model["merges"]])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_add_space_prefix(kind == "llama")
    to_gguf.finish(writer)
    text = TEXT[:600] + AWKWARD
    assert models.load_tokenizer(path).encode(text) == their_tokens(path, text)
