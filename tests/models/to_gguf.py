"""Writes a Hugging Face folder as GGUF, the way llama.cpp reads it.

The tensors' names come from the `gguf` package, and not from the code under test.
"""

import json

import gguf
import numpy as np

from hesper_typed.io.files import read_contents
from tests.models import tiny

_ARCHITECTURES = {name: kind for kind, name in gguf.MODEL_ARCH_NAMES.items()}
_ALIASES = {
    "layer_scalar": "layer_scalar.weight",
    "attn_sub_norm": "inner_attn_ln",
    "ffn_sub_norm": "ffn_layernorm",
}
"""The names under which the package knows some tensors."""


def convert(folder, path, matrices="F32", *, splitting="gpt-2", edit=None, **writer_options):
    """`matrices` is the type of those whose rows allow it. `edit` may add keys to the writer."""
    config = json.loads((folder / "config.json").read_text())
    architecture = config["model_type"].removesuffix("_text")
    writer = gguf.GGUFWriter(path, architecture, **writer_options)
    {"gpt2": _gpt2_keys, "gemma4": _gemma4_keys}.get(architecture, _llama_keys)(writer, config)
    _tokenizer_keys(writer, folder, config, splitting)
    layers = config.get("num_hidden_layers") or config["n_layer"]
    names = gguf.get_tensor_name_map(_ARCHITECTURES[architecture], layers)
    for name, stored in read_contents(folder / "model.safetensors").tensors.items():
        values = _in_ggufs_layout(name, stored.numpy(), config)
        for current, known in _ALIASES.items():
            name = name.replace(current, known)
        name = names.get_name(name, (".weight", ".bias"))
        kind = gguf.GGMLQuantizationType[matrices]
        if values.ndim != 2 or values.shape[1] % gguf.GGML_QUANT_SIZES[kind][0]:
            kind = gguf.GGMLQuantizationType.F32
        writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    if edit:
        edit(writer)
    finish(writer)
    return path


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _in_ggufs_layout(name, values, config):
    if config["model_type"] == "gpt2" and ".c_" in name:
        return np.ascontiguousarray(values.T)
    if config["model_type"] == "llama" and ("q_proj" in name or "k_proj" in name):
        e = _head_dim(config)
        head, row = np.divmod(np.arange(len(values)), e)
        return values[head * e + row // 2 + row % 2 * e // 2]
    return values


def _head_dim(config):
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def _gpt2_keys(writer, config):
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_block_count(config["n_layer"])
    writer.add_layer_norm_eps(1e-5)


def _shared_keys(writer, config, head_dim):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_key_length(head_dim)
    writer.add_value_length(head_dim)
    writer.add_rope_dimension_count(head_dim)


def _llama_keys(writer, config):
    _shared_keys(writer, config, _head_dim(config))
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])


def _gemma4_keys(writer, config):
    _shared_keys(writer, config, config["global_head_dim"])
    layers = [tiny.gemma4_layer(config, layer) for layer in range(config["num_hidden_layers"])]
    slides, borrows, kv_heads, _ = map(list, zip(*layers, strict=True))
    writer.add_feed_forward_length([config["intermediate_size"] * (1 + each) for each in borrows])
    writer.add_head_count_kv(kv_heads)
    writer.add_key_length_swa(config["head_dim"])
    writer.add_value_length_swa(config["head_dim"])
    writer.add_rope_dimension_count_swa(config["head_dim"])
    writer.add_rope_freq_base(1e6)
    writer.add_rope_freq_base_swa(1e4)
    writer.add_sliding_window(config["sliding_window"])
    writer.add_sliding_window_pattern(slides)
    writer.add_shared_kv_layers(config["num_kv_shared_layers"])
    writer.add_embedding_length_per_layer_input(config["hidden_size_per_layer_input"])
    writer.add_final_logit_softcapping(config["final_logit_softcapping"])
    pairs = config["global_head_dim"] // 2
    divisors = np.where(np.arange(pairs) < pairs // 4, 1, 1e30)
    writer.add_tensor("rope_freqs.weight", divisors.astype(np.float32))


def _tokenizer_keys(writer, folder, config, splitting):
    description = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    special = {token["content"]: token["id"] for token in description["added_tokens"]}
    numbers = description["model"]["vocab"] | special
    tokens = sorted(numbers, key=numbers.get)
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitting)
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if each in special else kinds.NORMAL for each in tokens])
    merges = description["model"]["merges"]
    writer.add_token_merges([each if isinstance(each, str) else " ".join(each) for each in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    settings = json.loads((folder / "tokenizer_config.json").read_text("utf-8"))
    writer.add_chat_template(settings["chat_template"])
