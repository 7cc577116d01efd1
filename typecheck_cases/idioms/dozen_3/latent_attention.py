"""DeepSeek's multi-head latent attention, with a growing cache and absorbed weights to decode."""

from __future__ import annotations

from dataclasses import dataclass

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


@dataclass(frozen=True)
class MLAConfig:
    hidden_size: int = 2048
    num_attention_heads: int = 16
    q_lora_rank: int | None = None
    kv_lora_rank: int = 512
    qk_nope_head_dim: int = 128
    qk_rope_head_dim: int = 64
    v_head_dim: int = 128
    rope_theta: float = 10000.0

    @property
    def qk_head_dim(self) -> int:
        return self.qk_nope_head_dim + self.qk_rope_head_dim


class LatentCache:
    def __init__(self) -> None:
        self.latents: dict[int, Tensor] = {}
        self.rope_keys: dict[int, Tensor] = {}

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self.latents[layer_idx].shape[-2] if layer_idx in self.latents else 0

    def update(
        self, latent: Float[Tensor, "b new rank"], k_pe: Float[Tensor, "b new rope"], layer_idx: int
    ) -> tuple[Float[Tensor, "b total rank"], Float[Tensor, "b total rope"]]:
        if layer_idx in self.latents:
            latent = ht.concat([self.latents[layer_idx], latent], axis=-2)
            k_pe = ht.concat([self.rope_keys[layer_idx], k_pe], axis=-2)
        self.latents[layer_idx], self.rope_keys[layer_idx] = latent, k_pe
        return latent, k_pe


def rotate_half(x: Float[Tensor, "*lead d"]) -> Float[Tensor, "*lead d"]:
    x1 = x[..., : x.shape[-1] // 2]
    x2 = x[..., x.shape[-1] // 2 :]
    return ht.concat((-x2, x1), axis=-1)


def apply_rotary(x: Float[Tensor, "b s h d"], start: int, theta: float) -> Float[Tensor, "b s h d"]:
    seq_len, dim = x.shape[1], x.shape[-1]
    inv_freq = theta ** -(ht.arange(0, dim, 2, dtype=ht.float32) / dim)
    freqs = ht.arange(start, start + seq_len, dtype=ht.float32)[:, None] * inv_freq
    emb = ht.concat((freqs, freqs), axis=-1).reshape(1, seq_len, 1, dim)
    return x * ht.cos(emb) + rotate_half(x) * ht.sin(emb)


class MLA(nn.Module):
    def __init__(self, config: MLAConfig, layer_idx: int):
        super().__init__()
        self.config = config
        self.layer_idx = layer_idx
        self.num_heads = heads = config.num_attention_heads
        self.softmax_scale = config.qk_head_dim**-0.5
        hidden, rank = config.hidden_size, config.kv_lora_rank
        if config.q_lora_rank is None:
            self.q_proj = nn.Linear(hidden, heads * config.qk_head_dim, bias=False)
        else:
            self.q_a_proj = nn.Linear(hidden, config.q_lora_rank, bias=False)
            self.q_a_layernorm = nn.RMSNorm(config.q_lora_rank)
            self.q_b_proj = nn.Linear(config.q_lora_rank, heads * config.qk_head_dim, bias=False)
        self.kv_a_proj = nn.Linear(hidden, rank + config.qk_rope_head_dim, bias=False)
        self.kv_a_layernorm = nn.RMSNorm(rank)
        kv_dim = config.qk_head_dim - config.qk_rope_head_dim + config.v_head_dim
        self.kv_b_proj = nn.Linear(rank, heads * kv_dim, bias=False)
        self.o_proj = nn.Linear(heads * config.v_head_dim, hidden, bias=False)

    def __call__(
        self, hidden_states: Float[Tensor, "b s hidden"], cache: LatentCache | None = None
    ) -> Float[Tensor, "b s hidden"]:
        cfg = self.config
        bsz, q_len, _ = hidden_states.shape
        nope = cfg.qk_nope_head_dim
        past = cache.get_seq_length(self.layer_idx) if cache is not None else 0
        if cfg.q_lora_rank is None:
            q = self.q_proj(hidden_states)
        else:
            q = self.q_b_proj(self.q_a_layernorm(self.q_a_proj(hidden_states)))
        q = q.reshape(bsz, q_len, self.num_heads, cfg.qk_head_dim)
        q_nope, q_pe = ht.split(q, [nope], axis=-1)
        q_pe = apply_rotary(q_pe, past, cfg.rope_theta)
        latent, k_pe = ht.split(self.kv_a_proj(hidden_states), [cfg.kv_lora_rank], axis=-1)
        latent = self.kv_a_layernorm(latent)
        k_pe = apply_rotary(k_pe[:, :, None], past, cfg.rope_theta).squeeze(2)
        if cache is not None:
            latent, k_pe = cache.update(latent, k_pe, self.layer_idx)
        if q_len == 1:
            w = self.kv_b_proj.weight.reshape(self.num_heads, -1, cfg.kv_lora_rank)
            q_latent = ht.einsum("bshd,hdc->bshc", q_nope, w[:, :nope])
            scores = ht.einsum("bshc,btc->bsht", q_latent, latent)
            scores += ht.einsum("bshr,btr->bsht", q_pe, k_pe)
            x = ht.einsum("bsht,btc->bshc", nn.softmax(scores * self.softmax_scale), latent)
            x = ht.einsum("bshc,hdc->bshd", x, w[:, -cfg.v_head_dim :])
        else:
            kv = self.kv_b_proj(latent).reshape(bsz, past + q_len, self.num_heads, -1)
            k_nope, v = kv[..., :nope], kv[..., nope:]
            shared = ht.broadcast_to(k_pe[:, :, None], (*k_nope.shape[:-1], k_pe.shape[-1]))
            q, k = ht.concat([q_nope, q_pe], axis=-1), ht.concat([k_nope, shared], axis=-1)
            q, k, v = (t.swapaxes(1, 2) for t in (q, k, v))
            x = nn.attention(q, k, v, causal=True, scale=self.softmax_scale).swapaxes(1, 2)
        return self.o_proj(x.flatten(2))


def run(layers: list[MLA], x: Float[Tensor, "b s hidden"], cache: LatentCache | None = None):
    for layer in layers:
        x = x + layer(nn.rms_norm(x), cache=cache)
    return x


def main():
    sizes = {"kv_lora_rank": 11, "qk_nope_head_dim": 5, "qk_rope_head_dim": 4, "v_head_dim": 7}
    layers = [MLA(MLAConfig(22, 3, rank, **sizes), i) for i, rank in enumerate([13, None])]
    x = ht.random.normal((2, 10, 22))
    cache = LatentCache()
    pieces = [run(layers, x[:, :6], cache), run(layers, x[:, 6:8], cache)]
    pieces += [run(layers, x[:, t, None], cache) for t in (8, 9)]
    assert ht.allclose(ht.concat(pieces, axis=1), run(layers, x), atol=1e-4)
    print(cache.get_seq_length())


if __name__ == "__main__":
    main()
