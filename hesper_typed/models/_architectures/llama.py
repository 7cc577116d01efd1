"""Reads the config of Llama, Mistral and SmolLM. Qwen, BitNet and Gemma 4 reuse the readers."""

from dataclasses import replace
from typing import Final

from hesper_typed.models._architectures.decoder import ACTIVATIONS, Config, Llama
from hesper_typed.models._architectures.rope import read_rotary
from hesper_typed.models._core.config import Options
from hesper_typed.models._core.family import Family, GgufMapping, Shapes

GGUF_NAMES: Final = {
    "token_embd": "embed_tokens",
    "blk.#.attn_norm": "layers.#.input_layernorm",
    "blk.#.attn_q": "layers.#.self_attn.q_proj",
    "blk.#.attn_k": "layers.#.self_attn.k_proj",
    "blk.#.attn_v": "layers.#.self_attn.v_proj",
    "blk.#.attn_q_norm": "layers.#.self_attn.q_norm",
    "blk.#.attn_k_norm": "layers.#.self_attn.k_norm",
    "blk.#.attn_output": "layers.#.self_attn.o_proj",
    "blk.#.ffn_norm": "layers.#.post_attention_layernorm",
    "blk.#.ffn_gate": "layers.#.mlp.gate_proj",
    "blk.#.ffn_up": "layers.#.mlp.up_proj",
    "blk.#.ffn_down": "layers.#.mlp.down_proj",
    "output_norm": "norm",
    "output": "lm_head",
}


def read_config(options: Options) -> Config:
    """The options that Llama's descendants share, with Llama's defaults."""
    options.assume(rope_theta=1e4, rms_norm_eps=1e-6, max_position_embeddings=2048)
    options.ignore("pretraining_tp|is_llama_config|max_sequence_length")
    options.require("rope_interleaved", False)
    options.require("partial_rotary_factor", 1)
    d, heads = options.size("hidden_size"), options.size("num_attention_heads")
    kv_heads, head_dim = read_heads(options, heads, heads, d // heads)
    has_bias = options.flag("attention_bias", False)
    return Config(
        vocab=options.size("vocab_size"),
        d=d,
        hidden=options.size("intermediate_size"),
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim,
        layers=options.layer_count("num_hidden_layers"),
        rotary=read_rotary(_rope(options), head_dim, options.size("max_position_embeddings")),
        eps=options.number("rms_norm_eps"),
        activation=options.choice("hidden_act", ACTIVATIONS, "silu"),
        tied=options.flag("tie_word_embeddings", False),
        qkv_bias=has_bias,
        output_bias=has_bias,
        mlp_bias=options.flag("mlp_bias", False),
    )


def _rope(options: Options) -> Options:
    """Older files call the parameters `rope_scaling`, and keep the base outside them."""
    parameters = options.section("rope_scaling" if "rope_scaling" in options else "rope_parameters")
    if "rope_theta" not in parameters:
        parameters.assume(rope_theta=options.number("rope_theta"))
    options.ignore("rope_theta")
    return parameters


def read_heads(options: Options, heads: int, kv_heads: int, head_dim: int) -> tuple[int, int]:
    """The number and size of the key heads, given their defaults."""
    kv_heads = options.size("num_key_value_heads", kv_heads)
    head_dim = options.size("head_dim", head_dim)
    if heads % kv_heads:
        problem = f"is {kv_heads}, which does not divide num_attention_heads, {heads}"
        raise options.error("num_key_value_heads", problem)
    if head_dim not in range(2, 2**16, 2):
        raise options.error("head_dim", f"must be even and below 65536, not {head_dim}")
    return kv_heads, head_dim


def gguf_config(keys: Options, shapes: Shapes) -> dict[str, object]:
    d, heads = keys.size("embedding_length"), keys.size("attention.head_count")
    head_dim = keys.size("attention.key_length", d // heads)
    keys.require("attention.value_length", head_dim)
    keys.require("rope.dimension_count", head_dim)
    return {
        "model_type": "llama",
        "hidden_size": d,
        "intermediate_size": keys.size("feed_forward_length"),
        "num_attention_heads": heads,
        "num_key_value_heads": keys.size("attention.head_count_kv", heads),
        "head_dim": head_dim,
        "num_hidden_layers": keys.layer_count("block_count"),
        "max_position_embeddings": keys.size("context_length"),
        "rms_norm_eps": keys.number("attention.layer_norm_rms_epsilon"),
        "rope_parameters": gguf_rotary(keys),
        "attention_bias": "blk.0.attn_output.bias" in shapes,
        "mlp_bias": "blk.0.ffn_up.bias" in shapes,
    }


def gguf_rotary(keys: Options) -> dict[str, object]:
    # llama.cpp reads the `yarn_` keys for none of our architectures.
    keys.ignore(r"rope\.scaling\.(finetuned|yarn_(attn|ext)_factor|yarn_beta_(fast|slow))")
    scaling = keys.choice("rope.scaling.type", ("none", "linear", "yarn"), "linear")
    factor = keys.get("rope.scaling.factor") or keys.get("rope.scale_linear") or 1
    return {
        "rope_type": "default" if scaling == "none" else scaling,
        "rope_theta": keys.number("rope.freq_base", 1e4),
        "factor": factor,
        "original_max_position_embeddings": keys.get("rope.scaling.original_context_length"),
        "extra_gain": keys.get("rope.scaling.attn_factor"),
        "frequency_divisors": keys.get("rope_freqs"),
    }


def _llama(options: Options) -> Llama:
    return Llama(read_config(options))


def _mistral(options: Options) -> Llama:
    options.assume(num_key_value_heads=8, max_position_embeddings=131072, sliding_window=4096)
    window = options.size("sliding_window") if "sliding_window" in options else None
    return Llama(replace(read_config(options), window=window))


FAMILY = Family(
    builders={"llama": _llama, "mistral": _mistral},
    gguf_mappings={"llama": GgufMapping(gguf_config, GGUF_NAMES, interleaves_heads=True)},
)
