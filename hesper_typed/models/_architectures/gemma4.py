"""Gemma 4's text decoder. `gemma4_config.py` reads its configuration."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from jaxtyping import Float, Integer

import hesper_typed as ht
from hesper_typed import Tensor, nn
from hesper_typed.models._architectures import decoder
from hesper_typed.models._architectures.decoder import (
    Decoder,
    GatedMLP,
    activate,
    merge_heads,
    split_heads,
)
from hesper_typed.models._architectures.rope import Rotation
from hesper_typed.models._core.kv_cache import Span


@dataclass(frozen=True, kw_only=True)
class Config(decoder.Config):
    extra_d: int
    """The width of the embedding that each layer has to itself, or 0."""
    extra_vocab: int
    soft_cap: float | None
    keys_are_values: bool = False
    borrows_from: int | None = None
    """The earlier layer whose keys and values this one attends to, having none of its own."""


class Attention(nn.Module):
    def __init__(self, config: Config, layer: int) -> None:
        self.config = config
        self.source = layer if config.borrows_from is None else config.borrows_from
        width, kv_width = config.heads * config.head_dim, config.kv_heads * config.head_dim
        self.q_proj = nn.Linear(config.d, width, bias=config.qkv_bias)
        self.q_norm = nn.RMSNorm(config.head_dim, eps=config.eps)
        self.o_proj = nn.Linear(width, config.d, bias=config.output_bias)
        if config.borrows_from is None:
            self.k_proj = nn.Linear(config.d, kv_width, bias=config.qkv_bias)
            self.k_norm = nn.RMSNorm(config.head_dim, eps=config.eps)
            if not config.keys_are_values:
                self.v_proj = nn.Linear(config.d, kv_width, bias=config.qkv_bias)

    def __call__(
        self, x: Float[Tensor, "b t d"], span: Span, rotate: Rotation
    ) -> Float[Tensor, "b t d"]:
        config = self.config
        if config.borrows_from is None:
            k = v = split_heads(self.k_proj(x), config.kv_heads, config.head_dim)
            if not config.keys_are_values:
                v = split_heads(self.v_proj(x), config.kv_heads, config.head_dim)
            span.remember(self.source, rotate(self.k_norm(k)), nn.rms_norm(v, eps=config.eps))
        q = self.q_norm(split_heads(self.q_proj(x), config.heads, config.head_dim))
        y = span.attend(self.source, rotate(q), window=config.window, scale=1.0)
        return self.o_proj(merge_heads(y))


class Block(nn.Module):
    def __init__(self, config: Config, layer: int) -> None:
        self.config = config
        self.input_layernorm = nn.RMSNorm(config.d, eps=config.eps)
        self.self_attn = Attention(config, layer)
        self.post_attention_layernorm = nn.RMSNorm(config.d, eps=config.eps)
        self.pre_feedforward_layernorm = nn.RMSNorm(config.d, eps=config.eps)
        self.mlp = GatedMLP(config)
        self.post_feedforward_layernorm = nn.RMSNorm(config.d, eps=config.eps)
        self.layer_scalar = ht.ones((1,))
        if config.extra_d:
            self.per_layer_input_gate = nn.Linear(config.d, config.extra_d, bias=False)
            self.per_layer_projection = nn.Linear(config.extra_d, config.d, bias=False)
            self.post_per_layer_input_norm = nn.RMSNorm(config.d, eps=config.eps)

    def __call__(
        self,
        x: Float[Tensor, "b t d"],
        extra: Float[Tensor, "b t extra_d"] | None,
        span: Span,
        rotate: Rotation,
    ) -> Float[Tensor, "b t d"]:
        x = x + self.post_attention_layernorm(self.self_attn(self.input_layernorm(x), span, rotate))
        x = x + self.post_feedforward_layernorm(self.mlp(self.pre_feedforward_layernorm(x)))
        if extra is not None:
            gate = activate(self.config.activation, self.per_layer_input_gate(x))
            x = x + self.post_per_layer_input_norm(self.per_layer_projection(gate * extra))
        return x * self.layer_scalar


class Gemma4(Decoder):
    def __init__(self, config: Config, per_layer: Sequence[Config]) -> None:
        super().__init__(config, [layer for layer in per_layer if layer.borrows_from is None])
        self.extra_d = config.extra_d
        self.soft_cap = config.soft_cap
        self.layers = [Block(layer, number) for number, layer in enumerate(per_layer)]
        if config.extra_d:
            width = config.layers * config.extra_d
            self.embed_tokens_per_layer = nn.Embedding(config.extra_vocab, width)
            self.per_layer_model_projection = nn.Linear(config.d, width, bias=False)
            self.per_layer_projection_norm = nn.RMSNorm(config.extra_d, eps=config.eps)

    def _features(self, tokens: Integer[Tensor, "b t"], span: Span) -> Float[Tensor, "b t d"]:
        x = self.embed_tokens(tokens) * math.sqrt(self.config.d)
        extras = self._extras(tokens, x) if self.extra_d else None
        rotaries = {block.config.rotary for block in self.layers}
        positions, lengths = span.positions_of(tokens), span.lengths_of(tokens)
        rotations = {rotary: rotary.at(positions, lengths) for rotary in rotaries}
        for layer, block in enumerate(self.layers):
            extra = None if extras is None else extras[:, :, layer]
            x = block(x, extra, span, rotations[block.config.rotary])
        return x

    def _head(self, x: Float[Tensor, "*batch d"]) -> Float[Tensor, "*batch vocab"]:
        logits = super()._head(x)
        return logits if self.soft_cap is None else ht.tanh(logits / self.soft_cap) * self.soft_cap

    def _extras(
        self, tokens: Integer[Tensor, "b t"], x: Float[Tensor, "b t d"]
    ) -> Float[Tensor, "b t layers extra_d"]:
        """Each layer's own input: its embedding of the token, and a projection of the main one."""
        b, t, d = x.shape
        layers = self.config.layers
        own = self.embed_tokens_per_layer(tokens).reshape(b, t, layers, self.extra_d)
        shared = self.per_layer_model_projection(x).reshape(b, t, layers, self.extra_d)
        shared = self.per_layer_projection_norm(shared / math.sqrt(d))
        return (shared + own * math.sqrt(self.extra_d)) / math.sqrt(2)
