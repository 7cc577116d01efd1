"""Qwen 2, a Llama with QKV biases, and Qwen 3, a Llama with QK normalisation."""

from dataclasses import replace

from hesper_typed import nn
from hesper_typed.models._architectures import llama
from hesper_typed.models._architectures.decoder import Config, Llama
from hesper_typed.models._core.config import Options
from hesper_typed.models._core.family import Family, GgufMapping, Shapes


def _read_config(options: Options) -> Config:
    options.assume(max_position_embeddings=32768)
    options.require("use_mrope", False)
    options.require("use_sliding_window", False)
    options.ignore("sliding_window|max_window_layers")  # Only `use_sliding_window` turns them on.
    config = llama.read_config(options)
    options.require("layer_types", ["full_attention"] * config.layers)
    return config


def _qwen2(options: Options) -> Llama:
    return Llama(replace(_read_config(options), qkv_bias=True))


def _qwen3(options: Options) -> Llama:
    options.assume(head_dim=128)
    config = _read_config(options)
    model = Llama(config)
    for block in model.layers:
        block.self_attn.q_norm = nn.RMSNorm(config.head_dim, eps=config.eps)
        block.self_attn.k_norm = nn.RMSNorm(config.head_dim, eps=config.eps)
    return model


def _gguf_mapping(model_type: str) -> GgufMapping:
    def config(keys: Options, shapes: Shapes) -> dict[str, object]:
        return llama.gguf_config(keys, shapes) | {"model_type": model_type}

    return GgufMapping(config, llama.GGUF_NAMES)


FAMILY = Family(
    builders={"qwen2": _qwen2, "qwen3": _qwen3},
    gguf_mappings={"qwen2": _gguf_mapping("qwen2"), "qwen3": _gguf_mapping("qwen3")},
)
