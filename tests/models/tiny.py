"""Tiny checkpoints with random weights, as transformers would save them."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

VOCAB = 260
END = 259
TOKENS = np.random.default_rng(0).integers(0, VOCAB, (2, 11))
TEMPLATE = (
    "{% for message in messages %}\n"
    "<{{ message.role }}>{{ message.content }}{{ eos_token }}\n"
    "{% endfor %}\n"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
TOOL_TEMPLATE = (
    "{{ tools | tojson }} {{ enable_thinking | default(true) }} {{ add_generation_prompt }}"
    "{% for m in messages %} {{ m.content or m.tool_calls[0].function.name }}{% endfor %}"
)
TOOLS = [{"type": "function", "function": {"name": "clock"}}]
TOOL_MESSAGES = [{"role": "user", "content": "Time?"}, {"role": "assistant", "tool_calls": TOOLS}]

GPT2 = {
    "model_type": "gpt2",
    "vocab_size": VOCAB,
    "n_positions": 48,
    "n_embd": 32,
    "n_head": 4,
    "n_layer": 2,
    "bos_token_id": END,
    "eos_token_id": END,
}
LLAMA = {
    "model_type": "llama",
    "vocab_size": VOCAB,
    "max_position_embeddings": 48,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "num_hidden_layers": 2,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100.0,
    "hidden_act": "silu",
    "tie_word_embeddings": False,
    "bos_token_id": END,
    "eos_token_id": END,
}
BITNET = LLAMA | {"model_type": "bitnet", "hidden_act": "relu2", "intermediate_size": 256}
GEMMA4 = {name: value for name, value in LLAMA.items() if name not in ("hidden_act", "rope_theta")}
GEMMA4 |= {
    "model_type": "gemma4_text",
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": 4,
    "global_head_dim": 16,
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 8,
    "vocab_size_per_layer_input": VOCAB,
    "final_logit_softcapping": 3.0,
    "tie_word_embeddings": True,
}


def ternary(linear_class, mode="offline", **more):
    settings = {"quant_method": "bitnet", "linear_class": linear_class, "quantization_mode": mode}
    return {"quantization_config": settings | more}


CONFIGS = {
    "gpt2": GPT2,
    "llama": LLAMA,
    "llama-tied-biased": LLAMA
    | {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True},
    "mistral": LLAMA | {"model_type": "mistral", "sliding_window": 4},
    "qwen2": LLAMA | {"model_type": "qwen2"},
    "qwen3": LLAMA | {"model_type": "qwen3"},
    "bitnet": BITNET,
    "bitnet-packed": BITNET | ternary("autobitlinear"),
    "bitnet-online": BITNET | ternary("autobitlinear", "online"),
    "llama-bitlinear": LLAMA
    | {"intermediate_size": 256}
    | ternary("bitlinear", use_rms_norm=True, modules_to_not_convert=["lm_head", "v_proj"]),
    "gemma4": GEMMA4,
    "gemma4-keys-are-values": GEMMA4
    | {
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
        "num_kv_shared_layers": 0,
        "hidden_size_per_layer_input": 0,
    },
}


def write(folder, config, tensors=None):
    """Saves a checkpoint with its tokenizer, and returns its tensors."""
    folder.mkdir(exist_ok=True)
    tensors = weights(config) if tensors is None else tensors
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    tokenizer().save(str(folder / "tokenizer.json"))
    settings = {"eos_token": "<|end|>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return tensors


def tokenizer():
    merges = [("h", "e"), ("Ġ", "t"), ("Ġt", "he")]
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    result = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, merges))
    result.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    result.decoder = decoders.ByteLevel()
    result.add_special_tokens(["<|end|>"])
    return result


def weights(config):
    random = np.random.default_rng(1)
    shapes = _gpt2_shapes(config) if config["model_type"] == "gpt2" else _llama_shapes(config)
    tensors = {}
    for name, shape in shapes:
        values = random.standard_normal(shape, np.float32)
        if len(shape) == 2:
            tensors[name] = values / np.float32(shape[1] ** 0.5)
        else:
            tensors[name] = values * 0.2 + (0 if name.endswith("bias") else 1)
    settings = config.get("quantization_config", {})
    for name in [name for name in tensors if is_ternary(config, name.removesuffix(".weight"))]:
        rows, columns = tensors[name].shape
        if settings.get("use_rms_norm"):
            norm = random.uniform(0.5, 1.5, columns).astype(np.float32)
            tensors[name.replace(".weight", ".rms_norm.weight")] = norm
        if settings["quantization_mode"] == "offline":
            codes = random.integers(0, 3, (4, rows // 4, columns), np.uint8)
            tensors[name] = codes[0] | codes[1] << 2 | codes[2] << 4 | codes[3] << 6
            power = 0.5 if settings["linear_class"] == "bitlinear" else -0.5
            tensors[name + "_scale"] = np.array([columns**power], np.float32)
    return tensors


def is_ternary(config, layer):
    if "quantization_config" not in config or not layer.endswith("_proj"):
        return False
    spared = config["quantization_config"].get("modules_to_not_convert", [])
    return not layer.endswith(tuple(spared))


def gemma4_layer(config, layer):
    """Whether it slides, whether it borrows its keys, and the number and size of its key heads."""
    slides = config["layer_types"][layer] == "sliding_attention"
    borrows = layer >= config["num_hidden_layers"] - config["num_kv_shared_layers"]
    if slides:
        return slides, borrows, config["num_key_value_heads"], config["head_dim"]
    kv_heads = config.get("num_global_key_value_heads", config["num_key_value_heads"])
    return slides, borrows, kv_heads, config["global_head_dim"]


def _gpt2_shapes(config):
    d = config["n_embd"]
    yield "transformer.wte.weight", (config["vocab_size"], d)
    yield "transformer.wpe.weight", (config["n_positions"], d)
    modules = {"ln_f": (d,)}
    for layer in range(config["n_layer"]):
        own = {"ln_1": (d,), "attn.c_attn": (d, 3 * d), "attn.c_proj": (d, d)}
        own |= {"ln_2": (d,), "mlp.c_fc": (d, 4 * d), "mlp.c_proj": (4 * d, d)}
        modules |= {f"h.{layer}.{name}": shape for name, shape in own.items()}
    for name, shape in modules.items():
        yield f"transformer.{name}.weight", shape
        yield f"transformer.{name}.bias", shape[-1:]


def _llama_shapes(config):
    d, vocab, layers = config["hidden_size"], config["vocab_size"], config["num_hidden_layers"]
    yield "model.embed_tokens.weight", (vocab, d)
    yield "model.norm.weight", (d,)
    if not config["tie_word_embeddings"]:
        yield "lm_head.weight", (vocab, d)
    if extra := config.get("hidden_size_per_layer_input"):
        yield "model.embed_tokens_per_layer.weight", (vocab, layers * extra)
        yield "model.per_layer_model_projection.weight", (layers * extra, d)
        yield "model.per_layer_projection_norm.weight", (extra,)
    for layer in range(layers):
        for name, shape in _layer_shapes(config, layer).items():
            yield f"model.layers.{layer}.{name}.weight", shape
            if _has_bias(config, name):
                yield f"model.layers.{layer}.{name}.bias", shape[:1]
        if config["model_type"] == "gemma4_text":
            yield f"model.layers.{layer}.layer_scalar", (1,)


def _has_bias(config, name):
    if config["model_type"] == "qwen2":
        return name.endswith(("q_proj", "k_proj", "v_proj"))
    option = "mlp_bias" if name.startswith("mlp") else "attention_bias"
    return name.endswith("_proj") and config.get(option)


def _layer_shapes(config, layer):
    kind, d, hidden = config["model_type"], config["hidden_size"], config["intermediate_size"]
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    e, absent = config["head_dim"], []
    shapes = {"input_layernorm": (d,), "post_attention_layernorm": (d,)}
    if kind == "gemma4_text":
        slides, borrows, kv_heads, e = gemma4_layer(config, layer)
        hidden *= 2 if borrows and config["use_double_wide_mlp"] else 1
        absent = ["v_proj"] if config.get("attention_k_eq_v") and not slides else []
        absent = ["k_proj", "v_proj", "k_norm"] if borrows else absent
        shapes |= {"pre_feedforward_layernorm": (d,), "post_feedforward_layernorm": (d,)}
        if extra := config["hidden_size_per_layer_input"]:
            shapes |= {"per_layer_input_gate": (extra, d), "per_layer_projection": (d, extra)}
            shapes |= {"post_per_layer_input_norm": (d,)}
    if kind in ("gemma4_text", "qwen3"):
        shapes |= {"self_attn.q_norm": (e,), "self_attn.k_norm": (e,)}
    if kind == "bitnet":
        shapes |= {"self_attn.attn_sub_norm": (d,), "mlp.ffn_sub_norm": (hidden,)}
    shapes |= {"self_attn.q_proj": (heads * e, d), "self_attn.o_proj": (d, heads * e)}
    shapes |= {"self_attn.k_proj": (kv_heads * e, d), "self_attn.v_proj": (kv_heads * e, d)}
    shapes |= {"mlp.gate_proj": (hidden, d), "mlp.up_proj": (hidden, d)}
    shapes |= {"mlp.down_proj": (d, hidden)}
    return {name: shape for name, shape in shapes.items() if not name.endswith(tuple(absent))}
