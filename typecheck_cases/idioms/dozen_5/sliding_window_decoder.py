"""A Mistral-like decoder of one unbatched sequence, with grouped queries and a rolling cache."""

from dataclasses import dataclass

from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


@dataclass
class ModelArgs:
    dim: int
    n_layers: int
    head_dim: int
    hidden_dim: int
    n_heads: int
    n_kv_heads: int
    vocab_size: int
    sliding_window: int
    norm_eps: float = 1e-5


def rope_angles(positions: Int[Tensor, "seqlen"], dim: int) -> Float[Tensor, "seqlen dim//2"]:
    freqs = 10000.0 ** (-ht.arange(0, dim, 2).astype(ht.float32) / dim)
    return ht.outer(positions.astype(ht.float32), freqs)


def rotate(
    x: Float[Tensor, "seqlen heads head_dim"], angles: Float[Tensor, "seqlen head_dim//2"]
) -> Float[Tensor, "seqlen heads head_dim"]:
    pairs = x.reshape(*x.shape[:-1], -1, 2)
    re, im = pairs[..., 0], pairs[..., 1]
    cos, sin = ht.cos(angles)[:, None, :], ht.sin(angles)[:, None, :]
    return ht.stack([re * cos - im * sin, re * sin + im * cos], axis=-1).flatten(-2)


class RollingCache:
    def __init__(self, window: int, n_kv_heads: int, head_dim: int):
        self.window = window
        self.key = ht.zeros((window, n_kv_heads, head_dim))
        self.value = ht.zeros((window, n_kv_heads, head_dim))
        self.positions = ht.full((window,), -window)

    def update(self, xk: Tensor, xv: Tensor, positions: Int[Tensor, "seqlen"]) -> None:
        slots = positions[-self.window :] % self.window
        self.key[slots] = xk[-self.window :]
        self.value[slots] = xv[-self.window :]
        self.positions[slots] = positions[-self.window :]


class Attention(nn.Module):
    def __init__(self, args: ModelArgs):
        super().__init__()
        self.args = args
        self.n_heads: int = args.n_heads
        self.n_kv_heads: int = args.n_kv_heads
        self.head_dim: int = args.head_dim
        self.repeats = self.n_heads // self.n_kv_heads
        self.wq = nn.Linear(args.dim, args.n_heads * args.head_dim, bias=False)
        self.wk = nn.Linear(args.dim, args.n_kv_heads * args.head_dim, bias=False)
        self.wv = nn.Linear(args.dim, args.n_kv_heads * args.head_dim, bias=False)
        self.wo = nn.Linear(args.n_heads * args.head_dim, args.dim, bias=False)

    def window_mask(self, q_pos: Int[Tensor, "q"], k_pos: Int[Tensor, "k"]) -> Bool[Tensor, "q k"]:
        age = q_pos[:, None] - k_pos[None, :]
        return (age >= 0) & (age < self.args.sliding_window)

    def __call__(
        self, x: Float[Tensor, "seqlen dim"], pos: Int[Tensor, "seqlen"], cache: RollingCache | None
    ) -> Float[Tensor, "seqlen dim"]:
        seqlen, _ = x.shape
        angles = rope_angles(pos, self.head_dim)
        xq = rotate(self.wq(x).reshape(seqlen, self.n_heads, self.head_dim), angles)
        xk = rotate(self.wk(x).reshape(seqlen, self.n_kv_heads, self.head_dim), angles)
        xv = self.wv(x).reshape(seqlen, self.n_kv_heads, self.head_dim)

        if cache is None:
            key, val, k_pos = xk, xv, pos
        else:
            key, val = ht.concat([cache.key, xk]), ht.concat([cache.value, xv])
            k_pos = ht.concat([cache.positions, pos])
            cache.update(xk, xv, pos)

        key, val = ht.repeat(key, self.repeats, axis=1), ht.repeat(val, self.repeats, axis=1)
        scores = xq.swapaxes(0, 1) @ key.transpose(1, 2, 0) * self.head_dim**-0.5
        scores = ht.where(self.window_mask(pos, k_pos), scores, -ht.inf)
        output = nn.softmax(scores) @ val.swapaxes(0, 1)
        return self.wo(output.swapaxes(0, 1).reshape(seqlen, self.n_heads * self.head_dim))


class TransformerBlock(nn.Module):
    def __init__(self, args: ModelArgs):
        super().__init__()
        self.attention = Attention(args)
        self.attention_norm = nn.RMSNorm(args.dim, eps=args.norm_eps)
        self.ffn_norm = nn.RMSNorm(args.dim, eps=args.norm_eps)
        self.w1 = nn.Linear(args.dim, args.hidden_dim, bias=False)
        self.w2 = nn.Linear(args.hidden_dim, args.dim, bias=False)
        self.w3 = nn.Linear(args.dim, args.hidden_dim, bias=False)

    def __call__(
        self, x: Float[Tensor, "seqlen dim"], pos: Int[Tensor, "seqlen"], cache: RollingCache | None
    ) -> Float[Tensor, "seqlen dim"]:
        h = x + self.attention(self.attention_norm(x), pos, cache)
        r = self.ffn_norm(h)
        return h + self.w2(nn.silu(self.w1(r)) * self.w3(r))


class Transformer(nn.Module):
    def __init__(self, args: ModelArgs):
        super().__init__()
        self.tok_embeddings = nn.Embedding(args.vocab_size, args.dim)
        self.layers = {str(i): TransformerBlock(args=args) for i in range(args.n_layers)}
        self.norm = nn.RMSNorm(args.dim, eps=args.norm_eps)
        self.output = nn.Linear(args.dim, args.vocab_size, bias=False)

    def __call__(
        self, ids: Int[Tensor, "seqlen"], start: int = 0, caches: list[RollingCache] | None = None
    ) -> Float[Tensor, "seqlen vocab_size"]:
        h = self.tok_embeddings(ids)
        positions = ht.arange(start, start + len(ids))
        for layer_id, layer in enumerate(self.layers.values()):
            h = layer(h, positions, caches[layer_id] if caches else None)
        return self.output(self.norm(h))


def main() -> None:
    args = ModelArgs(
        dim=22,
        n_layers=3,
        head_dim=10,
        hidden_dim=31,
        n_heads=8,
        n_kv_heads=2,
        vocab_size=43,
        sliding_window=5,
    )
    model = Transformer(args)
    tokens = ht.random.randint(0, args.vocab_size, (13,))
    caches = [
        RollingCache(args.sliding_window, args.n_kv_heads, args.head_dim) for _ in model.layers
    ]
    logits = [model(tokens[:7], 0, caches)]
    logits += [model(tokens[i : i + 1], i, caches) for i in range(7, 13)]
    assert ht.allclose(ht.concat(logits), model(tokens), atol=1e-4)


if __name__ == "__main__":
    main()
