"""Checkpoints as people have them, and what is refused."""

import json

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file

import hesper_typed as ht
from hesper_typed import models
from tests.models import tiny, to_gguf

LLAMA = tiny.LLAMA
EMBEDDING = "model.embed_tokens.weight"


def assert_has(model, tensors):
    state = model.state_dict()
    for name, values in tensors.items():
        np.testing.assert_array_equal(state[name.removeprefix("model.")].numpy(), values)


def test_shards_in_float16(tmp_path):
    tensors = {name: x.astype(np.float16) for name, x in tiny.write(tmp_path, LLAMA).items()}
    (tmp_path / "model.safetensors").unlink()
    places = {name: f"part-{number % 2}.safetensors" for number, name in enumerate(tensors)}
    for shard in set(places.values()):
        save_file(
            {name: x for name, x in tensors.items() if places[name] == shard}, tmp_path / shard
        )
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": places}))
    assert_has(models.load(tmp_path), tensors)

    (tmp_path / "part-1.safetensors").unlink()
    with pytest.raises(FileNotFoundError, match=r"has no part-1\.safetensors"):
        models.load(tmp_path)
    index.write_text(json.dumps({"weight_map": {"x": "../other.safetensors"}}))
    with pytest.raises(ValueError, match="points outside the folder"):
        models.load(tmp_path)


def test_gguf_in_parts(tmp_path):
    tensors = tiny.write(tmp_path, LLAMA)
    to_gguf.convert(tmp_path, tmp_path / "m.gguf", split_max_tensors=12)
    assert_has(models.load(tmp_path / "m-00001-of-00002.gguf"), tensors)
    with pytest.raises(ValueError, match="one part of several"):
        models.load(tmp_path / "m-00002-of-00002.gguf")
    (tmp_path / "m-00002-of-00002.gguf").unlink()
    with pytest.raises(FileNotFoundError, match=r"m-00002-of-00002\.gguf is missing"):
        models.load(tmp_path / "m-00001-of-00002.gguf")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_files_saved_on_windows(encoding, tmp_path):
    tensors = tiny.write(folder := tmp_path / "mon modèle", LLAMA)
    for path in folder.glob("*.json"):
        path.write_text(path.read_text("utf-8"), encoding, newline="\r\n")
    assert_has(models.load(folder), tensors)
    assert models.load_tokenizer(folder).encode(" the") == [258]


def test_utf16_without_its_mark_is_not_taken_for_utf8(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA), "utf-16-le")
    with pytest.raises(ValueError, match="is not UTF-8 text"):
        models.load(tmp_path)


def test_a_tied_embedding_is_one_tensor_under_either_name(tmp_path):
    config = LLAMA | {"tie_word_embeddings": True}
    rest = tiny.weights(config)
    table = rest.pop(EMBEDDING)
    for names in ([EMBEDDING], ["lm_head.weight"], [EMBEDDING, "lm_head.weight"]):
        tiny.write(tmp_path, config, rest | dict.fromkeys(names, table))
        model = models.load(tmp_path)
        assert model.lm_head.weight is model.embed_tokens.weight
        assert_has(model, {EMBEDDING: table})
    tiny.write(tmp_path, config, rest | {EMBEDDING: table, "lm_head.weight": -table})
    with pytest.raises(ValueError, match="set tie_word_embeddings to false"):
        models.load(tmp_path)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (LLAMA | {"model_type": "mamba"}, '"model_type" is "mamba", which is not supported'),
        ({"hidden_size": 8}, '"model_type" is missing'),
        (LLAMA | {"attention_sinks": True}, '"attention_sinks" is true, which is not supported'),
        (LLAMA | {"sliding_window": 4}, '"sliding_window" is 4'),
        (LLAMA | {"add_cross_attention": True}, '"add_cross_attention" is true'),
        (LLAMA | {"hidden_act": "mish"}, '"hidden_act" is "mish"'),
        (LLAMA | {"rope_interleaved": True}, '"rope_interleaved" is true'),
        (LLAMA | {"partial_rotary_factor": 0.5}, '"partial_rotary_factor" is 0.5'),
        (LLAMA | {"rope_scaling": {"type": "mrope"}}, '"rope_scaling.type" is "mrope"'),
        (LLAMA | {"rope_scaling": {"type": "linear"}}, '"rope_scaling.factor" is missing'),
        (LLAMA | {"rope_parameters": {"alpha": 2}}, '"rope_parameters.alpha" is 2'),
        (LLAMA | {"quantization_config": {"quant_method": "gptq"}}, 'quant_method" is "gptq"'),
        (LLAMA | tiny.ternary("bitlinear", "online"), 'quantization_mode" is "online"'),
        (LLAMA | {"hidden_size": "32"}, '"hidden_size" must be a whole number'),
        (LLAMA | {"rope_theta": None}, '"rope_theta" is missing'),
        (LLAMA | {"num_attention_heads": 0}, "at least 1, not 0"),
        (LLAMA | {"rms_norm_eps": float("nan")}, "must be a positive number, not NaN"),
        (LLAMA | {"num_key_value_heads": 3}, "does not divide num_attention_heads"),
        (LLAMA | {"head_dim": 7}, "must be even"),
        (LLAMA | {"num_hidden_layers": 10**9}, "at most 1024"),
        (tiny.CONFIGS["qwen2"] | {"use_sliding_window": True}, '"use_sliding_window" is true'),
        (tiny.GPT2 | {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        (tiny.GPT2 | {"n_head": 5}, "does not divide n_embd"),
        (tiny.GEMMA4 | {"enable_moe_block": True}, '"enable_moe_block" is true'),
        (tiny.GEMMA4 | {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        (tiny.GEMMA4 | {"num_kv_shared_layers": 3}, "leaves no full_attention layer"),
        (tiny.GEMMA4 | {"per_layer_config": {"1": {"sliding_window": 2}}}, "per_layer_config.1.sl"),
        ([1], "must hold a JSON object"),
    ],
)
def test_options_are_refused_by_name_before_any_weights(config, message, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match=rf"\A.*config\.json.*{message}.*\Z"):
        models.load(tmp_path)


def test_an_unknown_option_can_be_ignored(tmp_path):
    tensors = tiny.write(tmp_path, LLAMA | {"trained_on": "poems", "transformers_version": "4"})
    assert_has(models.load(tmp_path, ignore_options=["trained_on"]), tensors)


def test_the_defaults_that_older_transformers_wrote_for_every_family(tmp_path):
    flags = ["add_cross_attention", "is_encoder_decoder", "tie_encoder_decoder", "tf_legacy_loss"]
    tensors = tiny.write(tmp_path, LLAMA | dict.fromkeys(flags, False) | {"pruned_heads": {}})
    assert_has(models.load(tmp_path), tensors)


def test_a_model_too_large_is_refused_before_any_weights(tmp_path):
    sizes = {"hidden_size": 2**14, "intermediate_size": 2**16, "num_hidden_layers": 120}
    (tmp_path / "config.json").write_text(json.dumps(LLAMA | sizes))
    with pytest.raises(ht.DeviceError, match=r"the model .* needs"):
        models.load(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model.norm.weight": None}, "norm.weight is missing"),
        ({EMBEDDING: np.ones((9, 32), "f")}, r"has the shape \(9, 32\), not \(260, 32\)"),
        ({"model.norm.weight": np.ones(32, np.int8)}, "norm.weight is int8, not floating"),
        ({"model.norm.bias": np.ones(32, "f")}, "'norm.bias' has no place in the model"),
    ],
)
def test_weights_that_do_not_fit(change, message, tmp_path):
    tensors = {name: x for name, x in (tiny.weights(LLAMA) | change).items() if x is not None}
    tiny.write(tmp_path, LLAMA, tensors)
    with pytest.raises(ValueError, match=f"do not fit its configuration: .*{message}"):
        models.load(tmp_path)


def test_packed_weights_that_are_not_ternary(tmp_path):
    config = tiny.CONFIGS["bitnet-packed"]
    tensors = tiny.weights(config)
    tensors["model.layers.1.mlp.down_proj.weight"][0, 0] = 3
    tiny.write(tmp_path, config, tensors)
    with pytest.raises(ValueError, match=r"down_proj\.weight has values other than -1, 0 and 1"):
        models.load(tmp_path)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda writer: writer.add_expert_count(8), '"llama.expert_count" is 8'),
        (lambda writer: writer.add_tensor_data_layout("x"), '"llama.tensor_data_layout" is "x"'),
        (lambda writer: writer.add_max_alibi_bias(8.0), '"llama.attention.max_alibi_bias" is 8'),
        (lambda writer: writer.add_rope_scaling_type(gguf.RopeScalingType.LONGROPE), "longrope"),
    ],
)
def test_gguf_keys_are_refused_by_name(edit, message, tmp_path):
    tiny.write(tmp_path, LLAMA)
    with pytest.raises(ValueError, match=message):
        models.load(to_gguf.convert(tmp_path, tmp_path / "m.gguf", edit=edit))


def test_what_is_not_a_model(tmp_path):
    with pytest.raises(FileNotFoundError, match="there is no folder or file"):
        models.load(str(tmp_path / "absent.gguf"))
    with pytest.raises(FileNotFoundError, match=r"has no config\.json"):
        models.load(tmp_path)
    to_gguf.finish(gguf.GGUFWriter(tmp_path / "m.gguf", "mamba"))
    with pytest.raises(ValueError, match=r'"general\.architecture" is "mamba"'):
        models.load(tmp_path / "m.gguf")
    tiny.write(tmp_path, LLAMA)
    with pytest.raises(ValueError, match="name the folder"):
        models.load(tmp_path / "model.safetensors")
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(FileNotFoundError, match=r"pytorch_model\.bin is a pickle"):
        models.load(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "llama",}')
    with pytest.raises(ValueError, match=r"not valid JSON.*line 1"):
        models.load(tmp_path)


@pytest.mark.parametrize(
    ("name", "context"), [("llama", 2048), ("qwen2", 32768), ("mistral", 131072)]
)
def test_a_familys_own_default_comes_before_llamas(name, context, tmp_path):
    config = {key: x for key, x in tiny.CONFIGS[name].items() if key != "max_position_embeddings"}
    tiny.write(tmp_path, config)
    assert models.load(tmp_path).context == context
