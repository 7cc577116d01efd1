"""Builds Gemma 4 from `config.json` or from GGUF's keys."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Final

from hesper_typed.models._architectures import llama
from hesper_typed.models._architectures.decoder import ACTIVATIONS
from hesper_typed.models._architectures.gemma4 import Config, Gemma4
from hesper_typed.models._architectures.rope import Rotary, read_rotary
from hesper_typed.models._core.config import Options
from hesper_typed.models._core.family import Family, GgufMapping, Shapes

_SLIDING: Final = "sliding_attention"
_FULL: Final = "full_attention"
_DEFAULT_ROPE: Final = {
    _SLIDING: {"rope_theta": 1e4},
    _FULL: {"rope_theta": 1e6, "rope_type": "proportional", "partial_rotary_factor": 0.25},
}


def _multimodal(model_type: str, options: Options) -> Gemma4:
    options.ignore(r"(vision|audio|image|video)_\w+")
    text = options.section("text_config")
    text.assume(tie_word_embeddings=options.flag("tie_word_embeddings", True))
    text.require("model_type", f"{model_type}_text")
    return _unified_text(text) if model_type == "gemma4_unified" else _text(text)


def _unified_text(options: Options) -> Gemma4:
    """The same decoder, with other defaults and no per-layer embeddings."""
    options.assume(
        hidden_size_per_layer_input=0, sliding_window=1024, max_position_embeddings=262144
    )
    return _text(options)


def _text(options: Options) -> Gemma4:
    options.assume(rope_parameters=_DEFAULT_ROPE, hidden_size_per_layer_input=256)
    options.require("enable_moe_block", False)
    options.ignore("num_experts|top_k_experts|(moe|expert)_intermediate_size")
    options.require("use_bidirectional_attention", "vision")
    heads = options.size("num_attention_heads")
    kv_heads, head_dim = llama.read_heads(options, heads, 4, 256)
    has_bias = options.flag("attention_bias", False)
    has_cap = "final_logit_softcapping" in options
    config = Config(
        vocab=options.size("vocab_size"),
        d=options.size("hidden_size"),
        hidden=options.size("intermediate_size"),
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim,
        layers=options.layer_count("num_hidden_layers"),
        # Only its context is used, as each layer has a rotary of its own.
        rotary=Rotary((), options.size("max_position_embeddings", 131072)),
        eps=options.number("rms_norm_eps", 1e-6),
        activation=options.choice("hidden_activation", ACTIVATIONS, "gelu_pytorch_tanh"),
        tied=options.flag("tie_word_embeddings", True),
        qkv_bias=has_bias,
        output_bias=has_bias,
        extra_d=options.size("hidden_size_per_layer_input", 0, least=0),
        extra_vocab=options.size("vocab_size_per_layer_input", 262144, least=0),
        soft_cap=options.number("final_logit_softcapping") if has_cap else None,
    )
    kinds = _layer_kinds(options, config.layers)
    return Gemma4(config, _share_keys(options, _layers(options, config, kinds), kinds))


def _layer_kinds(options: Options, count: int) -> list[str]:
    options.assume(layer_types=[_SLIDING if (layer + 1) % 6 else _FULL for layer in range(count)])
    kinds = options.texts("layer_types", count)
    if unknown := sorted(set(kinds) - {_SLIDING, _FULL}):
        raise options.error("layer_types", f"has {unknown[0]!r}, which is not supported")
    return [*kinds[:-1], _FULL]  # The last layer is always full, as in transformers.


def _layers(options: Options, config: Config, kinds: Sequence[str]) -> list[Config]:
    window = options.size("sliding_window", 512)
    keys_are_values = options.flag("attention_k_eq_v", False)
    rotaries = options.section("rope_parameters")
    parameters = {kind: rotaries.section(kind) for kind in set(kinds)}
    rotaries.ignore(_SLIDING)
    layers = []
    for kind, own in zip(kinds, _layer_options(options, kinds, keys_are_values), strict=True):
        kv_heads, head_dim = llama.read_heads(own, config.heads, config.kv_heads, config.head_dim)
        layer = replace(
            config,
            kv_heads=kv_heads,
            head_dim=head_dim,
            rotary=read_rotary(parameters[kind], head_dim, config.rotary.context),
            window=window if kind == _SLIDING else None,
            keys_are_values=keys_are_values and kind == _FULL,
        )
        layers.append(layer)
    return layers


def _layer_options(options: Options, kinds: Sequence[str], keys_are_values: bool) -> list[Options]:
    """What each layer overrides. Older files give it once, for all the full layers."""
    overrides = options.section("per_layer_config")
    names = {int(name): name for name in overrides.names() if name.isdecimal()}
    layers = [overrides.section(names.get(layer, str(layer))) for layer in range(len(kinds))]
    head_dim = options.size("global_head_dim", 512)
    kv_heads = options.get("num_global_key_value_heads")
    for kind, own in zip(kinds, layers, strict=True):
        if kind == _FULL and "per_layer_config" not in options:
            own.assume(head_dim=head_dim, num_key_value_heads=kv_heads if keys_are_values else None)
    return layers


def _share_keys(options: Options, layers: Sequence[Config], kinds: Sequence[str]) -> list[Config]:
    """KV sharing: the last layers use the keys of the last earlier layer of their kind."""
    owners = max(len(layers) - options.size("num_kv_shared_layers", 0, least=0), 0)
    widening = 2 if options.flag("use_double_wide_mlp", False) else 1
    sources = {kind: layer for layer, kind in enumerate(kinds[:owners])}
    if lacking := sorted(set(kinds) - set(sources)):
        raise options.error("num_kv_shared_layers", f"leaves no {lacking[0]} layer with keys")
    borrowers = [
        replace(layer, borrows_from=sources[kind], hidden=layer.hidden * widening)
        for layer, kind in zip(layers[owners:], kinds[owners:], strict=True)
    ]
    return [*layers[:owners], *borrowers]


def _gguf_config(keys: Options, shapes: Shapes) -> dict[str, object]:
    count, heads = keys.layer_count("block_count"), keys.size("attention.head_count")
    slides = keys.flags("attention.sliding_window_pattern", count)
    head_dims = {}
    for is_sliding, suffix in ((False, ""), (True, "_swa")):
        head_dims[is_sliding] = keys.size(f"attention.key_length{suffix}")
        keys.require(f"attention.value_length{suffix}", head_dims[is_sliding])
        keys.require(f"rope.dimension_count{suffix}", head_dims[is_sliding])
    kv_heads = _for_each_layer(keys, "attention.head_count_kv", count)
    hidden = _for_each_layer(keys, "feed_forward_length", count)
    first_full = slides.index(False) if False in slides else 0
    return {
        "model_type": "gemma4_text",
        "hidden_size": keys.size("embedding_length"),
        "intermediate_size": hidden[0],
        "use_double_wide_mlp": hidden[-1] != hidden[0],
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads[0],
        "num_hidden_layers": count,
        "max_position_embeddings": keys.size("context_length"),
        "rms_norm_eps": keys.number("attention.layer_norm_rms_epsilon"),
        "sliding_window": keys.size("attention.sliding_window"),
        "layer_types": [_SLIDING if is_sliding else _FULL for is_sliding in slides],
        "per_layer_config": {
            str(layer): {"head_dim": head_dims[is_sliding], "num_key_value_heads": kv_heads[layer]}
            for layer, is_sliding in enumerate(slides)
        },
        "rope_parameters": {
            _FULL: llama.gguf_rotary(keys),
            _SLIDING: {
                "rope_theta": keys.number("rope.freq_base_swa", 1e4),
                "extra_gain": keys.get("rope.scaling.attn_factor"),
            },
        },
        "attention_k_eq_v": f"blk.{first_full}.attn_v.weight" not in shapes,
        "num_kv_shared_layers": keys.get("attention.shared_kv_layers"),
        "hidden_size_per_layer_input": keys.get("embedding_length_per_layer_input"),
        "vocab_size_per_layer_input": shapes.get("per_layer_token_embd.weight", (0,))[0],
        "final_logit_softcapping": keys.get("final_logit_softcapping") or None,
    }


def _for_each_layer(keys: Options, name: str, count: int) -> list[int]:
    sizes = keys.sizes(name)
    if len(sizes) not in (1, count):
        raise keys.error(name, f"must have 1 or {count} items, not {len(sizes)}")
    return sizes * (count // len(sizes))


_GGUF_NAMES: Final = llama.GGUF_NAMES | {
    "blk.#.post_attention_norm": "layers.#.post_attention_layernorm",
    "blk.#.ffn_norm": "layers.#.pre_feedforward_layernorm",
    "blk.#.post_ffw_norm": "layers.#.post_feedforward_layernorm",
    "blk.#.inp_gate": "layers.#.per_layer_input_gate",
    "blk.#.proj": "layers.#.per_layer_projection",
    "blk.#.post_norm": "layers.#.post_per_layer_input_norm",
    "blk.#.layer_output_scale.weight": "layers.#.layer_scalar",
    "per_layer_token_embd": "embed_tokens_per_layer",
    "per_layer_model_proj": "per_layer_model_projection",
    "per_layer_proj_norm": "per_layer_projection_norm",
}

FAMILY = Family(
    builders={
        "gemma4": partial(_multimodal, "gemma4"),
        "gemma4_text": _text,
        "gemma4_unified": partial(_multimodal, "gemma4_unified"),
        "gemma4_unified_text": _unified_text,
    },
    gguf_mappings={"gemma4": GgufMapping(_gguf_config, _GGUF_NAMES)},
    # Published checkpoints keep the key and value weights of the layers that borrow theirs.
    unused=r"((vision|audio)_(tower|embedder)|embed_(vision|audio))\..*|.*\.self_attn\.[kv]_(proj|norm)\.\w+",
)
