"""A two-tower retrieval model and a dot-interaction ranker over dicts of named features."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


@dataclass(frozen=True)
class Feature:
    name: str
    cardinality: int
    dim: int
    pooled: bool = False


@dataclass
class TowerConfig:
    features: list[Feature]
    num_dense: int = 0
    hidden: list[int] = field(default_factory=lambda: [17])

    @property
    def input_dim(self) -> int:
        return sum(f.dim for f in self.features) + self.num_dense


def make_mlp(sizes: list[int]) -> nn.Sequential:
    layers: list = []
    for fan_in, fan_out in pairwise(sizes):
        layers += [nn.Linear(fan_in, fan_out), nn.relu]
    return nn.Sequential(*layers[:-1])


def mean_pool(emb: Float[Tensor, "B L D"], ids: Int[Tensor, "B L"]) -> Float[Tensor, "B D"]:
    mask = (ids != 0).astype(emb.dtype)
    return (emb * mask[..., None]).sum(1) / ht.clip(mask.sum(1, keepdims=True), min=1.0)


class Tower(nn.Module):
    def __init__(self, cfg: TowerConfig, out_dim: int):
        super().__init__()
        self.cfg = cfg
        self.tables = {f.name: nn.Embedding(f.cardinality, f.dim, 0) for f in cfg.features}
        self.mlp = make_mlp([cfg.input_dim, *cfg.hidden, out_dim])

    def __call__(self, batch: dict[str, Tensor]) -> Float[Tensor, "B out_dim"]:
        parts = []
        for f in self.cfg.features:
            emb = self.tables[f.name](batch[f.name])
            if f.pooled:
                emb = mean_pool(emb, batch[f.name])
            parts.append(emb)
        if self.cfg.num_dense:
            parts.append(ht.log1p(batch["dense"]))
        return nn.normalize(self.mlp(ht.concat(parts, axis=-1)))


class TwoTower(nn.Module):
    def __init__(self, user: TowerConfig, item: TowerConfig, dim: int, temperature: float = 0.07):
        super().__init__()
        self.user_tower = Tower(user, dim)
        self.item_tower = Tower(item, dim)
        self.log_scale = ht.asarray(np.log(1 / temperature))

    def __call__(self, users, items, sampling_prob: Float[Tensor, " B"]) -> Float[Tensor, ""]:
        logits = self.user_tower(users) @ self.item_tower(items).T * ht.exp(self.log_scale)
        logits = logits - ht.log(sampling_prob)[None, :]
        ids = items["item_id"]
        duplicate = (ids[:, None] == ids[None, :]) & ~ht.eye(len(ids), dtype=ht.bool)
        return nn.cross_entropy(ht.where(duplicate, -1e9, logits), ht.arange(logits.shape[0]))


def retrieve(
    queries: Float[Tensor, "Q D"], corpus: Float[Tensor, "N D"], k: int
) -> tuple[Int[Tensor, "Q K"], Float[Tensor, "Q K D"]]:
    _, top = ht.topk(ht.einsum("qd,nd->qn", queries, corpus), k=min(k, corpus.shape[0]))
    return top, corpus[top]


class Ranker(nn.Module):
    NUM_FIELDS = 3

    def __init__(self, dim: int):
        super().__init__()
        self.top = make_mlp([dim + self.NUM_FIELDS * (self.NUM_FIELDS - 1) // 2, 10, 1])

    def __call__(
        self, user: Float[Tensor, "Q D"], candidates: Float[Tensor, "Q K D"]
    ) -> Float[Tensor, "Q K"]:
        user = ht.broadcast_to(user[:, None], candidates.shape)
        fields = ht.stack([user, candidates, user * candidates], axis=-2)
        li, lj = np.tril_indices(self.NUM_FIELDS, k=-1)
        dots = (fields @ fields.mT)[:, :, ht.asarray(li), ht.asarray(lj)]
        return self.top(ht.concat([candidates, dots], axis=-1))[..., 0]


def ndcg(scores: Float[Tensor, "Q K"], relevance: Float[Tensor, "Q K"]) -> float:
    discounts = 1.0 / ht.log2(ht.arange(2, scores.shape[1] + 2).astype(ht.float32))
    gains = ht.take_along_axis(relevance, ht.argsort(-scores, axis=1), axis=1)
    ideal = ht.sort(relevance, axis=1, descending=True) @ discounts
    return ((gains @ discounts) / ht.maximum(ideal, 1e-9)).mean().item()


def main():
    rng = np.random.default_rng(1)
    user_cfg = TowerConfig([Feature("user_id", 31, 6), Feature("history", 23, 5, True)], 2)
    item_cfg = TowerConfig([Feature("item_id", 23, 7)], hidden=[12, 14])
    model = TwoTower(user_cfg, item_cfg, dim=9)
    raw = {
        "user_id": rng.integers(1, 31, 8),
        "history": rng.integers(0, 23, (8, 11)),
        "dense": rng.random((8, 2)),
    }
    users = {name: ht.asarray(column) for name, column in raw.items()}
    items = {"item_id": ht.asarray(rng.integers(1, 23, 8))}
    print(model(users, items, ht.full((8,), 1 / 22)).item())

    queries = model.user_tower(users)
    top, candidates = retrieve(queries, model.item_tower({"item_id": ht.arange(23)}), k=4)
    relevance = (top == items["item_id"].reshape(-1, 1)).astype(ht.float32)
    print(ndcg(Ranker(9)(queries, candidates), relevance))


if __name__ == "__main__":
    main()
