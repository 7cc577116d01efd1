"""BERT's embeddings and heads, T5's relative positions, and latent and linear attention."""

import math
from dataclasses import dataclass
from enum import Enum
from typing import Self

from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

Hidden = Float[Tensor, "batch seq width"]
Ids = Int[Tensor, "batch seq"]


class Pooling(Enum):
    FIRST = 1
    MEAN = 2


@dataclass(kw_only=True)
class Base:
    width: int = 12
    heads: int = 3


@dataclass(kw_only=True)
class Config(Base):
    vocab: int = 19
    positions: int = 9
    buckets: int = 8
    head_dim: int | None = None
    pooling: Pooling = Pooling.FIRST

    @classmethod
    def tiny(cls) -> Self:
        return cls(width=6, heads=2, head_dim=4)


@dataclass
class Output:
    hidden: Hidden
    pooled: Float[Tensor, "batch width"]
    layers: tuple[Hidden, ...] | None = None


class KeyValues:
    def __init__(self) -> None:
        self.keys: Tensor | None = None

    def extend(self, keys: Float[Tensor, "b h t e"]) -> Float[Tensor, "b h s e"]:
        self.keys = keys if self.keys is None else ht.concat([self.keys, keys], axis=-2)
        return self.keys


class RelativeBias(nn.Module):
    def __init__(self, buckets: int, heads: int) -> None:
        self.buckets = buckets
        self.table = nn.Embedding(buckets, heads)

    def __call__(self, q: int, k: int) -> Float[Tensor, "1 heads q k"]:
        relative = ht.arange(k)[None, :] - ht.arange(q)[:, None]
        half = self.buckets // 2
        bucket = (relative > 0).astype(ht.int32) * half
        distance = ht.abs(relative)
        far = 2 + (ht.log(ht.maximum(distance, 2).astype(ht.float32) / 2) / math.log(4)).astype(
            ht.int32
        )
        bucket += ht.where(distance < 2, distance, ht.minimum(far, half - 1))
        return ht.expand_dims(ht.permute_dims(self.table(bucket), (2, 0, 1)), axis=0)


class SelfAttention(nn.Module):
    def __init__(self, config: Config) -> None:
        self.heads = config.heads
        self.head_dim = config.head_dim or config.width // config.heads
        inner = self.heads * self.head_dim
        self.q, self.k, self.v = (nn.Linear(config.width, inner) for _ in range(3))
        self.o = nn.Linear(inner, config.width)
        self.bias = RelativeBias(config.buckets, config.heads)

    def _split(self, x: Tensor) -> Tensor:
        return x.reshape(x.shape[:-1] + (self.heads, self.head_dim)).swapaxes(1, 2)  # noqa: RUF005

    def __call__(
        self, x: Hidden, mask: Bool[Tensor, "batch seq"], cache: KeyValues | None = None
    ) -> Hidden:
        q, k, v = map(self._split, (self.q(x), self.k(x), self.v(x)))
        if cache is not None:
            k = cache.extend(k)
        scores = ht.matmul(q, k.swapaxes(-1, -2))
        scores += self.bias(q.shape[2], k.shape[2])
        scores = scores + (1.0 - mask[:, None, None, :].astype(scores.dtype)) * -1e4
        return self.o(ht.rearrange(nn.softmax(scores) @ v, "b h t e -> b t (h e)"))


class Bert(nn.Module):
    def __init__(self, config: Config) -> None:
        self.config = config
        self.words = nn.Embedding(config.vocab, config.width, padding_idx=0)
        self.places = nn.Embedding(config.positions, config.width)
        self.types = nn.Embedding(2, config.width)
        self.layers = {f"layer{i}": SelfAttention(config) for i in range(2)}
        self.norm = nn.LayerNorm(config.width, eps=1e-12)
        self.spans = nn.Linear(config.width, 2)

    def __call__(self, ids: Ids, types: Ids | None = None, keep: bool = False) -> Output:
        if types is None:
            types = ht.zeros_like(ids)
        mask = ids != 0
        x = self.words(ids) + self.types(types)
        x += self.places(ht.arange(ids.shape[1])[None])
        seen: tuple[Tensor, ...] = ()
        for layer in self.layers.values():
            seen += (x,)
            x = self.norm(x + layer(x, mask))
        if self.config.pooling is Pooling.FIRST:
            pooled = x[:, 0]
        else:
            pooled = (x * mask[:, :, None]).sum(1) / mask.sum(1, keepdims=True).astype(x.dtype)
        return Output(x, ht.tanh(pooled), seen if keep else None)

    def answer(self, ids: Ids) -> tuple[Int[Tensor, " batch"], Int[Tensor, " batch"]]:
        start, end = ht.split(self.spans(self(ids).hidden), 2, axis=-1)
        return start.squeeze(-1).argmax(-1), end.squeeze(-1).argmax(-1)

    def masked_loss(self, ids: Ids, hidden: Bool[Tensor, "batch seq"]) -> Float[Tensor, ""]:
        states = self(ht.where(hidden, 1, ids)).hidden
        logits = states[hidden] @ self.words.weight.T
        return nn.cross_entropy(logits, ids[hidden])


class LatentAttention(nn.Module):
    def __init__(self, d: int, heads: int, rank: int, plain: int, rotary: int, value: int) -> None:
        self.heads, self.rank, self.plain, self.rotary = heads, rank, plain, rotary
        self.wq = nn.Linear(d, heads * (plain + rotary))
        self.down = nn.Linear(d, rank + rotary)
        self.up = nn.Linear(rank, heads * (plain + value))
        self.wo = nn.Linear(heads * value, d)

    def __call__(self, x: Float[Tensor, "b t d"]) -> Float[Tensor, "b t d"]:
        b, t, _ = x.shape
        q = self.wq(x).reshape(b, t, self.heads, -1).swapaxes(1, 2)
        q = ht.concat([q[..., : self.plain], nn.rope(q[..., self.plain :])], axis=-1)
        latent = self.down(x)
        shared = nn.rope(latent[:, None, :, -self.rotary :])
        kv = self.up(latent[..., : self.rank]).reshape(b, t, self.heads, -1).swapaxes(1, 2)
        k, v = ht.split(kv, [self.plain], axis=-1)
        k = ht.concat([k, ht.repeat(shared, self.heads, axis=1)], axis=-1)
        y = nn.attention(q, k, v, causal=True)
        return self.wo(y.swapaxes(1, 2).reshape(b, t, -1))


def linear_attention(
    q: Float[Tensor, "*b t e"], k: Float[Tensor, "*b s e"], v: Float[Tensor, "*b s f"]
) -> Float[Tensor, "*b t f"]:
    q, k = nn.elu(q) + 1, nn.elu(k) + 1
    summary = ht.einsum("...se,...sf->...ef", k, v)
    return q @ summary / (q @ k.sum(axis=-2)[..., None])


def chunked(x: Float[Tensor, "b t d"], window: int) -> Float[Tensor, "b t d"]:
    b, t, d = x.shape
    extra = -t % window
    if extra:
        x = ht.pad(x, ((0, 0), (0, extra), (0, 0)))
    blocks = x.reshape(b, -1, window, d)
    return linear_attention(blocks, blocks, blocks).reshape(b, -1, d)[:, :t]


def main() -> None:
    ids = ht.random.randint(1, 19, (2, 5))
    for config in (Config(pooling=Pooling.MEAN), Config.tiny()):
        model = Bert(config)
        output = model(ids, keep=True)
        assert output.pooled.shape == (2, config.width)
        assert model.answer(ids)[0].shape == (2,)
        assert model.masked_loss(ids, ids % 2 == ids[0, 0] % 2).item() > 0
    layer = LatentAttention(d=7, heads=2, rank=3, plain=5, rotary=4, value=6)
    assert ht.isfinite(chunked(layer(ht.random.normal((2, 5, 7))), window=3)).all()


if __name__ == "__main__":
    main()
