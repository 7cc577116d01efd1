"""A set transformer with inducing points and per-head weights, in the style of TransformerLens."""

import math
from dataclasses import dataclass

from jaxtyping import Bool, Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


@dataclass
class Config:
    d_input: int
    d_model: int
    d_head: int
    n_heads: int
    n_layers: int
    n_inducing: int
    n_seeds: int
    d_mlp: int | None = None
    init_range: float = 0.2

    def __post_init__(self):
        if self.d_mlp is None:
            self.d_mlp = 4 * self.d_model


class Attention(nn.Module):
    def __init__(self, cfg: Config):
        super().__init__()
        self.cfg = cfg
        self.W_Q = ht.random.normal((cfg.n_heads, cfg.d_model, cfg.d_head), std=cfg.init_range)
        self.W_K = ht.random.normal((cfg.n_heads, cfg.d_model, cfg.d_head), std=cfg.init_range)
        self.W_V = ht.random.normal((cfg.n_heads, cfg.d_model, cfg.d_head), std=cfg.init_range)
        self.W_O = ht.random.normal((cfg.n_heads, cfg.d_head, cfg.d_model), std=cfg.init_range)
        self.b_Q = ht.zeros((cfg.n_heads, cfg.d_head))
        self.b_O = ht.zeros(cfg.d_model)

    @property
    def OV(self) -> Float[Tensor, "head_index d_model d_model"]:
        return self.W_V @ self.W_O

    def calculate_pattern(
        self,
        q: Float[Tensor, "batch query_pos head_index d_head"],
        k: Float[Tensor, "batch key_pos head_index d_head"],
        key_mask: Bool[Tensor, "batch key_pos"] | None,
    ) -> Float[Tensor, "batch head_index query_pos key_pos"]:
        q_ = ht.rearrange(q, "batch query_pos head d_head -> batch head query_pos d_head")
        k_ = ht.rearrange(k, "batch key_pos head d_head -> batch head d_head key_pos")
        attn_scores = q_ @ k_ / math.sqrt(self.cfg.d_head)
        if key_mask is not None:
            attn_scores = ht.where(key_mask[:, None, None, :], attn_scores, -1e5)
        return nn.softmax(attn_scores, axis=-1)

    def __call__(
        self,
        query_input: Float[Tensor, "batch query_pos d_model"],
        key_input: Float[Tensor, "batch key_pos d_model"],
        key_mask: Bool[Tensor, "batch key_pos"] | None = None,
    ) -> Float[Tensor, "batch query_pos d_model"]:
        q = ht.einsum("bpm,hmd->bphd", query_input, self.W_Q) + self.b_Q
        k = ht.einsum("bpm,hmd->bphd", key_input, self.W_K)
        v = ht.einsum("bpm,hmd->bphd", key_input, self.W_V)
        z = ht.einsum("bkhd,bhqk->bqhd", v, self.calculate_pattern(q, k, key_mask))
        w_o = self.W_O.reshape(self.cfg.d_head * self.cfg.n_heads, self.cfg.d_model)
        return z.reshape(z.shape[0], z.shape[1], -1) @ w_o + self.b_O


class AttentionBlock(nn.Module):
    def __init__(self, cfg: Config):
        super().__init__()
        assert cfg.d_mlp is not None
        self.attn = Attention(cfg)
        self.ln1 = nn.LayerNorm(cfg.d_model)
        self.ln2 = nn.LayerNorm(cfg.d_model)
        self.W_in: Float[Tensor, "d_model d_mlp"] = ht.random.normal((cfg.d_model, cfg.d_mlp)) * 0.1
        self.W_out = ht.random.normal((cfg.d_mlp, cfg.d_model)) * 0.1

    def __call__(
        self,
        resid_pre: Float[Tensor, "batch pos d_model"],
        source: Float[Tensor, "batch source_pos d_model"],
        source_mask: Bool[Tensor, "batch source_pos"] | None = None,
    ) -> Float[Tensor, "batch pos d_model"]:
        resid_mid = self.ln1(resid_pre + self.attn(resid_pre, source, source_mask))
        post: Float[Tensor, "batch pos d_mlp"] = nn.relu(resid_mid @ self.W_in)
        return self.ln2(resid_mid + post @ self.W_out)


class AttentionPool(nn.Module):
    """Learned queries that summarise a set: both the inducing points and the output seeds."""

    def __init__(self, cfg: Config, n_queries: int):
        super().__init__()
        self.queries = ht.random.normal((n_queries, cfg.d_model))
        self.block = AttentionBlock(cfg)

    def __call__(
        self, resid: Float[Tensor, "batch pos d_model"], mask: Bool[Tensor, "batch pos"]
    ) -> Float[Tensor, "batch n_queries d_model"]:
        return self.block(ht.repeat(self.queries[None], resid.shape[0], axis=0), resid, mask)


class SetTransformer(nn.Module):
    def __init__(self, cfg: Config):
        super().__init__()
        self.cfg = cfg
        self.embed = nn.Linear(cfg.d_input, cfg.d_model)
        self.inducers = [AttentionPool(cfg, cfg.n_inducing) for _ in range(cfg.n_layers)]
        self.blocks = [AttentionBlock(cfg) for _ in range(cfg.n_layers)]
        self.pool = AttentionPool(cfg, cfg.n_seeds)
        self.seed_block = AttentionBlock(cfg)
        self.unembed = nn.Linear(cfg.d_model, cfg.d_input)

    def __call__(
        self, points: Float[Tensor, "batch pos d_input"], mask: Bool[Tensor, "batch pos"]
    ) -> Float[Tensor, "batch n_seeds d_input"]:
        residual = self.embed(points)
        for inducer, block in zip(self.inducers, self.blocks, strict=True):
            residual = block(residual, inducer(residual, mask))
        residual = self.pool(residual, mask)
        return self.unembed(self.seed_block(residual, residual))

    def loss_fn(
        self, points: Float[Tensor, "batch pos d_input"], mask: Bool[Tensor, "batch pos"]
    ) -> Float[Tensor, ""]:
        centres = self(points, mask)
        distances = ((points[:, :, None] - centres[:, None]) ** 2).sum(-1)
        return distances.min(axis=-1)[mask].mean()


def main():
    ht.random.seed(0)
    cfg = Config(d_input=2, d_model=14, d_head=5, n_heads=3, n_layers=2, n_inducing=6, n_seeds=4)
    model = SetTransformer(cfg)
    points = ht.random.normal((7, 13, cfg.d_input))
    mask = ht.arange(13) < ht.random.randint(8, 14, (7, 1))
    loss, grads = ht.value_and_grad(SetTransformer.loss_fn)(model, points, mask)
    ht.optim.AdamW(1e-3).step(model, grads)

    order = ht.random.permutation(13)
    assert ht.allclose(model(points, mask), model(points[:, order], mask[:, order]), atol=1e-4)
    print(f"loss {loss.item():.3f}, OV circuit {model.pool.block.attn.OV.shape}")


if __name__ == "__main__":
    main()
