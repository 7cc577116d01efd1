"""A matrix-factorisation recommender with a sequence tower, in the habits of TransformerLens."""

from __future__ import annotations

from dataclasses import dataclass

import einops
from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


@dataclass
class RecommenderConfig:
    n_users: int
    n_items: int
    d_factor: int
    d_model: int
    d_head: int
    n_ctx: int
    n_layers: int = 2
    n_heads: int = -1
    init_range: float = 0.1
    pad_item: int = 0

    def __post_init__(self):
        if self.n_heads == -1:
            self.n_heads = self.d_model // self.d_head


class HookPoint(nn.Module):
    def __call__(self, x: Tensor) -> Tensor:
        return x


class Attention(nn.Module):
    def __init__(self, cfg: RecommenderConfig):
        super().__init__()
        self.cfg = cfg
        shape = (cfg.n_heads, cfg.d_model, cfg.d_head)
        self.W_Q, self.W_K, self.W_V = (
            ht.random.normal(shape, std=cfg.init_range) for _ in range(3)
        )
        self.W_O = ht.random.normal((cfg.n_heads, cfg.d_head, cfg.d_model), std=cfg.init_range)
        self.b_Q = ht.zeros((self.cfg.n_heads, self.cfg.d_head))
        self._mask = ht.tril(ht.ones((cfg.n_ctx, cfg.n_ctx))).astype(ht.bool)
        self.hook_pattern = HookPoint()

    @property
    def OV(self) -> Float[Tensor, "head_index d_model d_model"]:
        return self.W_V @ self.W_O

    def apply_mask(
        self,
        attn_scores: Float[Tensor, "batch head_index query_pos key_pos"],
        attention_mask: Bool[Tensor, "batch key_pos"],
    ) -> Float[Tensor, "batch head_index query_pos key_pos"]:
        causal = self._mask[None, None, -attn_scores.shape[-2] :, -attn_scores.shape[-1] :]
        final_mask = causal & einops.rearrange(attention_mask, "batch pos -> batch 1 1 pos")
        return ht.where(final_mask, attn_scores, -1e5)

    def __call__(
        self, resid: Float[Tensor, "batch pos d_model"], attention_mask: Bool[Tensor, "batch pos"]
    ) -> Float[Tensor, "batch pos d_model"]:
        project = "batch pos d_model, head d_model d_head -> batch pos head d_head"
        q = einops.einsum(resid, self.W_Q, project) + self.b_Q
        k = einops.einsum(resid, self.W_K, project)
        v = einops.einsum(resid, self.W_V, project)
        attn_scores = einops.einsum(
            q, k, "batch q_pos head d_head, batch k_pos head d_head -> batch head q_pos k_pos"
        )
        attn_scores = self.apply_mask(attn_scores / self.cfg.d_head**0.5, attention_mask)
        pattern = self.hook_pattern(nn.softmax(attn_scores, axis=-1))
        z = einops.einsum(pattern, v, "batch head q k, batch k head d_head -> batch q head d_head")
        w = einops.rearrange(self.W_O, "head d_head d_model -> d_model (head d_head)")
        return nn.linear(z.reshape(z.shape[0], z.shape[1], self.cfg.d_head * self.cfg.n_heads), w)


class HookedRecommender(nn.Module):
    def __init__(self, cfg: RecommenderConfig | dict):
        super().__init__()
        if isinstance(cfg, dict):
            cfg = RecommenderConfig(**cfg)
        self.cfg, std = cfg, cfg.init_range
        self.W_user: Float[Tensor, "n_users d_factor"] = ht.random.normal(
            (cfg.n_users, cfg.d_factor), std=std
        )
        self.W_item = ht.random.normal((cfg.n_items, cfg.d_factor), std=std)
        self.b_item = ht.zeros(cfg.n_items)
        self.W_in = ht.random.normal((cfg.d_factor, cfg.d_model), std=std)
        self.W_pos = ht.random.normal((cfg.n_ctx, cfg.d_model), std=std)
        self.W_out = ht.random.normal((cfg.d_model, cfg.d_factor), std=std)
        self.blocks = [Attention(self.cfg) for _ in range(self.cfg.n_layers)]

    def __call__(
        self, users: Int[Tensor, "batch"], history: Int[Tensor, "batch pos"]
    ) -> Float[Tensor, "batch pos d_factor"]:
        batch, pos = history.shape
        pos_embed = einops.repeat(self.W_pos[:pos], "pos d_model -> batch pos d_model", batch=batch)
        resid: Float[Tensor, "batch pos d_model"] = self.W_item[history, :] @ self.W_in + pos_embed
        for block in self.blocks:
            resid = resid + block(nn.layer_norm(resid), history != self.cfg.pad_item)
        return self.W_user[users][:, None, :] + nn.layer_norm(resid) @ self.W_out

    def score(
        self, taste: Float[Tensor, "... d_factor"], items: Int[Tensor, "... candidate"]
    ) -> Float[Tensor, "... candidate"]:
        dots = einops.einsum(taste, self.W_item[items], "... d, ... candidate d -> ... candidate")
        return dots + self.b_item[items]

    def recommend(
        self, users: Int[Tensor, "batch"], history: Int[Tensor, "batch pos"], k: int = 10
    ) -> Int[Tensor, "batch k"]:
        last = (history != self.cfg.pad_item).sum(-1) - 1
        rows = ht.arange(len(users))
        logits = self(users, history)[rows, last] @ self.W_item.T + self.b_item
        logits[rows[:, None], history] = -ht.inf
        return ht.topk(logits, k)[1]


def bpr_loss(
    model: HookedRecommender, users: Int[Tensor, "batch"], items: Int[Tensor, "batch pos"]
) -> Float[Tensor, ""]:
    positives = items[:, 1:, None]
    negatives = ht.random.randint(1, model.cfg.n_items, (*positives.shape[:2], 8))
    scores = model.score(model(users, items)[:, :-1], ht.concat([positives, negatives], axis=-1))
    per_token: Float[Tensor, "batch pos-1"] = einops.reduce(
        nn.softplus(scores[..., 1:] - scores[..., :1]), "batch pos negative -> batch pos", "mean"
    )
    return per_token[items[:, 1:] != model.cfg.pad_item].mean()


def main() -> None:
    ht.random.seed(0)
    model = HookedRecommender(
        {"n_users": 17, "n_items": 41, "d_factor": 10, "d_model": 22, "d_head": 7, "n_ctx": 13}
    )
    users, items = ht.random.randint(0, 17, (5,)), ht.random.randint(1, 41, (5, 12))
    items[::2, -3:] = model.cfg.pad_item
    loss, grads = ht.value_and_grad(bpr_loss)(model, users, items)
    ht.optim.Adam(1e-2).step(model, grads)
    top = model.recommend(users, items, k=4)
    assert not (top[:, :, None] == items[:, None, :]).any()
    assert model.blocks[0].OV.shape == (3, 22, 22)
    print(f"Loss: {loss.item():.4f}, top items: {top[0].tolist()}")


if __name__ == "__main__":
    main()
