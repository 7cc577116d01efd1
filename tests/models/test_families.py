"""Every family against NumPy, from folders and from GGUF, with and without a cache."""

import gguf
import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import models
from tests.models import reference, tiny, to_gguf

TOKENS = tiny.TOKENS


def tolerance(config):
    """Rounding activations to 8 bits turns a difference in the last place into a whole step."""
    return 2e-3 if "quantization_config" in config else 1e-4


@pytest.mark.parametrize("name", tiny.CONFIGS)
def test_logits(name, tmp_path):
    config = tiny.CONFIGS[name]
    tensors = tiny.write(tmp_path, config)
    got = models.load(tmp_path)(ht.asarray(TOKENS)).numpy()
    reference.assert_close(got, reference.logits(config, tensors, TOKENS), tolerance(config))


@pytest.mark.parametrize("name", ["gpt2", "llama", "mistral", "bitnet-packed", "gemma4"])
def test_cached_decoding_equals_a_full_pass_beyond_any_window(name, tmp_path):
    config = tiny.CONFIGS[name]
    tensors = tiny.write(tmp_path, config)
    model = models.load(tmp_path)
    cache = model.new_cache(batch=2, capacity=13)
    step = ht.jit(lambda tokens: model(tokens, cache))
    pieces = [model(ht.asarray(TOKENS[:, :3]), cache).numpy()]
    pieces += [step(ht.asarray(TOKENS[:, at : at + 1])).numpy() for at in range(3, 11)]
    want = reference.logits(config, tensors, TOKENS)
    reference.assert_close(np.concatenate(pieces, axis=1), want, tolerance(config))


@pytest.mark.parametrize(
    "name",
    ["gpt2", "llama", "llama-tied-biased", "qwen2", "qwen3", "gemma4", "gemma4-keys-are-values"],
)
def test_gguf(name, tmp_path):
    config = tiny.CONFIGS[name]
    tensors = tiny.write(tmp_path, config)
    got = models.load(to_gguf.convert(tmp_path, tmp_path / "model.gguf"))(ht.asarray(TOKENS))
    reference.assert_close(got.numpy(), reference.logits(config, tensors, TOKENS), 1e-4)


@pytest.mark.parametrize(
    ("name", "kind"), [("llama", "F16"), ("llama", "BF16"), ("llama", "Q4_0"), ("bitnet", "TQ2_0")]
)
def test_packed_gguf_stays_packed(name, kind, tmp_path):
    config = tiny.CONFIGS[name] | {"hidden_act": "silu", "tie_word_embeddings": name == "bitnet"}
    tensors = tiny.write(tmp_path, config)
    path = to_gguf.convert(tmp_path, tmp_path / "model.gguf", kind)
    kind = gguf.GGMLQuantizationType[kind]
    for key, values in tensors.items():
        if values.ndim == 2 and values.shape[1] % gguf.GGML_QUANT_SIZES[kind][0] == 0:
            tensors[key] = gguf.dequantize(gguf.quantize(values, kind), kind)
    model = models.load(path)
    got = model(ht.asarray(TOKENS)).numpy()
    reference.assert_close(got, reference.logits(config, tensors, TOKENS), 3e-2)
    assert sum(weight.nbytes for weight in model.parameters().values()) < 1.1 * path.stat().st_size


def test_quantizing_while_loading(tmp_path):
    tensors = tiny.write(tmp_path, tiny.LLAMA)
    model = models.load(tmp_path, quantize="q8_0")
    got = model(ht.asarray(TOKENS)).numpy()
    reference.assert_close(got, reference.logits(tiny.LLAMA, tensors, TOKENS), 4e-2)
    nbytes = sum(weight.nbytes for weight in model.parameters().values())
    assert nbytes < 0.3 * sum(values.nbytes for values in tensors.values())


def test_ternary_weights_take_about_two_bits(tmp_path):
    tiny.write(tmp_path, tiny.CONFIGS["bitnet-packed"])
    weight = models.load(tmp_path).parameters()["layers.0.mlp.down_proj.weight"]
    assert weight.nbytes * 8 < 2.2 * weight.size


def test_the_text_part_of_a_multimodal_checkpoint(tmp_path):
    tensors = tiny.weights(tiny.GEMMA4)
    saved = {name.replace("model.", "model.language_model.", 1): x for name, x in tensors.items()}
    saved["model.vision_tower.patch_embedder.input_proj.weight"] = np.ones((3, 3), np.float32)
    saved["model.language_model.layers.3.self_attn.k_norm.weight"] = np.ones(16, np.float32)
    config = {"model_type": "gemma4", "text_config": tiny.GEMMA4, "image_token_id": 7}
    tiny.write(tmp_path, config | {"vision_config": {"patch_size": 16}}, saved)
    got = models.load(tmp_path)(ht.asarray(TOKENS)).numpy()
    reference.assert_close(got, reference.logits(tiny.GEMMA4, tensors, TOKENS), 1e-4)


def test_a_float16_model(tmp_path):
    tensors = tiny.write(tmp_path, tiny.LLAMA)
    model = models.load(tmp_path).astype(ht.float16)
    got = model(ht.asarray(TOKENS), model.new_cache(2, 11))
    assert got.dtype == ht.float16
    reference.assert_close(got.numpy(), reference.logits(tiny.LLAMA, tensors, TOKENS), 2e-2)


def test_misuse_is_refused(tmp_path):
    tiny.write(tmp_path, tiny.LLAMA)
    model, tokens = models.load(tmp_path), ht.asarray(TOKENS)
    with pytest.raises(ValueError, match="49 tokens exceed the model's context length of 48"):
        model(ht.zeros((1, 49), dtype=ht.int32))
    with pytest.raises(ht.ShapeError, match="batch of 3, not 2"):
        model(tokens, model.new_cache(3, 11))
    with pytest.raises(IndexError):
        model(tokens + tiny.VOCAB).numpy()
    with pytest.raises(ValueError, match="49 tokens exceed"):
        model.new_cache(2, 49)
    cache = model.new_cache(2, 13)
    with pytest.raises(ValueError, match="49 tokens exceed"):
        cache.grow(49)
    cache.grow(5)
    assert cache.capacity == 13
    model(tokens, cache).numpy()
    with pytest.raises(IndexError):
        model(tokens, cache).numpy()
