"""A Gemma decoder with grouped queries and a cache, in the manner of TransformerLens."""

from dataclasses import dataclass, replace

from einops import array_api as einops
from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


@dataclass(frozen=True)
class Config:
    d_model: int = 2304
    d_vocab: int = 256000
    d_head: int = 256
    d_mlp: int = 9216
    n_heads: int = 8
    n_key_value_heads: int = 4
    window_size: int = 4096
    attn_types: tuple[str, ...] = ("local", "global")
    soft_cap: float = 50.0


@dataclass
class CacheEntry:
    past_keys: Float[Tensor, "batch pos_so_far kv_head d_head"]
    past_values: Float[Tensor, "batch pos_so_far kv_head d_head"]

    @classmethod
    def init(cls, cfg: Config, batch_size: int = 1):
        shape = (batch_size, 0, cfg.n_key_value_heads, cfg.d_head)
        return cls(past_keys=ht.zeros(shape), past_values=ht.zeros(shape))

    def append(
        self,
        new_keys: Float[Tensor, "batch new_tokens kv_head d_head"],
        new_values: Float[Tensor, "batch new_tokens kv_head d_head"],
    ):
        self.past_keys = ht.concat([self.past_keys, new_keys], axis=1)
        self.past_values = ht.concat([self.past_values, new_values], axis=1)
        return self.past_keys, self.past_values


def apply_rotary(
    x: Float[Tensor, "batch pos head_index d_head"], offset: int = 0
) -> Float[Tensor, "batch pos head_index d_head"]:
    d_head = x.shape[-1]
    assert d_head % 2 == 0
    freq = 10000.0 ** (ht.arange(d_head // 2, dtype=ht.float32) / (d_head / 2))
    pos = ht.arange(offset, offset + x.shape[1]).astype(ht.float32)
    angles = einops.repeat(ht.outer(pos, 1 / freq), "pos d -> 1 pos 1 (2 d)")
    x1, x2 = x[..., : d_head // 2], x[..., d_head // 2 :]
    return x * ht.cos(angles) + ht.concat([-x2, x1], axis=-1) * ht.sin(angles)


class Attention(nn.Module):
    def __init__(self, cfg: Config, attn_type: str):
        super().__init__()
        self.cfg, self.attn_type = cfg, attn_type
        self.W_Q = ht.random.normal((cfg.n_heads, cfg.d_model, cfg.d_head), std=0.1)
        self.W_KV = ht.random.normal((2, cfg.n_key_value_heads, cfg.d_model, cfg.d_head), std=0.1)
        self.W_O = ht.random.normal((cfg.n_heads, cfg.d_head, cfg.d_model), std=0.1)
        self.repeat_kv_heads = cfg.n_heads // cfg.n_key_value_heads

    def causal_mask(self, query_pos: int, key_pos: int) -> Bool[Tensor, "{query_pos} {key_pos}"]:
        mask = ht.tril(ht.ones((key_pos, key_pos), dtype=ht.bool))
        if self.attn_type == "local":
            mask = ht.triu(mask, 1 - self.cfg.window_size)
        return mask[key_pos - query_pos :]

    def __call__(
        self, resid: Float[Tensor, "batch pos d_model"], cache: CacheEntry | None = None
    ) -> Float[Tensor, "batch pos d_model"]:
        offset = 0 if cache is None else cache.past_keys.shape[1]
        q = apply_rotary(ht.einsum("btd,ndh->btnh", resid, self.W_Q), offset)
        k, v = ht.einsum("bsd,ckdh->cbskh", resid, self.W_KV)
        k = apply_rotary(k, offset)
        if cache is not None:
            k, v = cache.append(k, v)
        k = ht.repeat(k, self.repeat_kv_heads, axis=2)
        v = einops.repeat(
            v, "batch pos kv d_head -> batch (kv g) pos d_head", g=self.repeat_kv_heads
        )
        q_ = einops.rearrange(q, "batch query_pos head d_head -> batch head query_pos d_head")
        k_ = einops.rearrange(k, "batch key_pos head d_head -> batch head d_head key_pos")
        scores: Float[Tensor, "batch head pos key_pos"] = q_ @ k_ / self.cfg.d_head**0.5
        scores = self.cfg.soft_cap * ht.tanh(scores / self.cfg.soft_cap)
        pattern = nn.softmax(ht.where(self.causal_mask(*scores.shape[-2:]), scores, -ht.inf))
        return einops.reduce(pattern @ v @ self.W_O, "batch head pos d -> batch pos d", "sum")


class TransformerBlock(nn.Module):
    def __init__(self, cfg: Config, block_index: int):
        super().__init__()
        self.ln1, self.ln2 = nn.RMSNorm(cfg.d_model), nn.RMSNorm(cfg.d_model)
        self.attn = Attention(cfg, cfg.attn_types[block_index])
        self.W_gate_in = ht.random.normal((2, cfg.d_model, cfg.d_mlp), std=0.1)
        self.W_out = ht.random.normal((cfg.d_mlp, cfg.d_model), std=0.1)

    def __call__(
        self, resid_pre: Float[Tensor, "batch pos d_model"], cache: CacheEntry | None = None
    ) -> Float[Tensor, "batch pos d_model"]:
        resid_mid = resid_pre + self.attn(self.ln1(resid_pre), cache)
        x = self.ln2(resid_mid)
        post = nn.gelu(x @ self.W_gate_in[0], approximate=True) * (x @ self.W_gate_in[1])
        return resid_mid + post @ self.W_out


class Gemma(nn.Module):
    def __init__(self, cfg: Config):
        super().__init__()
        self.cfg = cfg
        self.W_E: Float[Tensor, "d_vocab d_model"] = ht.random.normal((cfg.d_vocab, cfg.d_model))
        self.blocks = [TransformerBlock(cfg, i) for i in range(len(cfg.attn_types))]

    @property
    def W_U(self) -> Float[Tensor, "d_model d_vocab"]:
        return self.W_E.T

    def __call__(
        self,
        tokens: Int[Tensor, "batch pos"] | Int[Tensor, " pos"],
        cache: list[CacheEntry] | None = None,
    ) -> Float[Tensor, "batch pos d_vocab"]:
        if tokens.ndim == 1:
            tokens = tokens[None]
        residual = self.W_E[tokens, :] * self.cfg.d_model**0.5
        for i, block in enumerate(self.blocks):
            residual = block(residual, cache[i] if cache is not None else None)
        return nn.rms_norm(residual) @ self.W_U


def main():
    cfg = Config(d_model=14, d_vocab=31, d_head=10, d_mlp=17, n_heads=6, n_key_value_heads=2)
    model = Gemma(replace(cfg, window_size=4))
    tokens = ht.random.randint(0, cfg.d_vocab, (5, 9))
    cache = [CacheEntry.init(cfg, batch_size=5) for _ in model.blocks]
    model(tokens[:, :-1], cache)
    last = model(tokens[:, -1:], cache)
    assert ht.allclose(last[:, 0], model(tokens)[:, -1], atol=1e-3)
    print(model(tokens[0]).argmax(-1).tolist())


if __name__ == "__main__":
    main()
