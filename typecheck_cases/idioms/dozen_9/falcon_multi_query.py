"""A Falcon-like multi-query decoder with a key-value cache, in the style of Meta's Llama code."""

import math
from dataclasses import dataclass

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


@dataclass
class ModelArgs:
    dim: int = 4544
    n_layers: int = 32
    n_heads: int = 71
    n_kv_heads: int = 1
    vocab_size: int = -1  # set from the tokenizer
    rope_theta: float = 10000.0
    max_batch_size: int = 32
    max_seq_len: int = 2048


def precompute_freqs(dim: int, end: int, theta: float) -> Float[Tensor, "end dim//2"]:
    inv_freq = 1.0 / theta ** (ht.arange(0, dim, 2)[: dim // 2].astype(ht.float32) / dim)
    return ht.outer(ht.arange(end, dtype=ht.float32), inv_freq)


def apply_rotary_emb(
    x: Float[Tensor, "bsz seqlen heads head_dim"], freqs: Float[Tensor, "seqlen head_dim//2"]
) -> Float[Tensor, "bsz seqlen heads head_dim"]:
    pairs = x.reshape(*x.shape[:-1], -1, 2)
    re, im = pairs[..., 0], pairs[..., 1]
    cos, sin = ht.cos(freqs)[None, :, None], ht.sin(freqs)[None, :, None]
    return ht.stack([re * cos - im * sin, re * sin + im * cos], axis=-1).flatten(3)


def repeat_kv(
    x: Float[Tensor, "bs slen n_kv_heads head_dim"], n_rep: int
) -> Float[Tensor, "bs slen n_kv_heads*n_rep head_dim"]:
    bs, slen, n_kv_heads, head_dim = x.shape
    if n_rep == 1:
        return x
    x = ht.broadcast_to(x[:, :, :, None, :], (bs, slen, n_kv_heads, n_rep, head_dim))
    return x.reshape(bs, slen, n_kv_heads * n_rep, head_dim)


class Attention(nn.Module):
    def __init__(self, args: ModelArgs):
        super().__init__()
        self.n_heads, self.n_kv_heads = args.n_heads, args.n_kv_heads
        self.n_rep = self.n_heads // self.n_kv_heads
        self.head_dim = args.dim // args.n_heads
        total_heads = args.n_heads + 2 * args.n_kv_heads
        self.wqkv = nn.Linear(args.dim, total_heads * self.head_dim, bias=False)
        self.wo = nn.Linear(args.n_heads * self.head_dim, args.dim, bias=False)
        cache_shape = (args.max_batch_size, args.max_seq_len, self.n_kv_heads, self.head_dim)
        self._cache_k = ht.zeros(cache_shape)
        self._cache_v = ht.zeros(cache_shape)

    def __call__(
        self,
        x: Float[Tensor, "bsz seqlen dim"],
        start_pos: int,
        freqs: Float[Tensor, "seqlen half_head"],
        mask: Float[Tensor, "seqlen total_len"] | None,
    ) -> Float[Tensor, "bsz seqlen dim"]:
        bsz, seqlen, _ = x.shape
        qkv = self.wqkv(x).reshape(bsz, seqlen, -1, self.head_dim)
        xq, xk, xv = ht.split(qkv, [self.n_heads, self.n_heads + self.n_kv_heads], axis=2)
        xq, xk = apply_rotary_emb(xq, freqs), apply_rotary_emb(xk, freqs)

        self._cache_k[:bsz, start_pos : start_pos + seqlen] = xk
        self._cache_v[:bsz, start_pos : start_pos + seqlen] = xv
        keys = repeat_kv(self._cache_k[:bsz, : start_pos + seqlen], self.n_rep).swapaxes(1, 2)
        values = repeat_kv(self._cache_v[:bsz, : start_pos + seqlen], self.n_rep).swapaxes(1, 2)

        scores = ht.matmul(xq.swapaxes(1, 2), keys.swapaxes(2, 3)) / math.sqrt(self.head_dim)
        if mask is not None:
            scores = scores + mask
        output = ht.matmul(nn.softmax(scores, axis=-1), values)
        return self.wo(output.swapaxes(1, 2).reshape(bsz, seqlen, -1))


class ParallelBlock(nn.Module):
    def __init__(self, layer_id: int, args: ModelArgs):
        super().__init__()
        self.layer_id = layer_id
        self.norm = nn.LayerNorm(args.dim)
        self.attention = Attention(args)
        self.w1 = nn.Linear(args.dim, 4 * args.dim, bias=False)
        self.w2 = nn.Linear(4 * args.dim, args.dim, bias=False)

    def __call__(
        self, x: Float[Tensor, "bsz seqlen dim"], start_pos: int, freqs: Tensor, mask: Tensor | None
    ) -> Float[Tensor, "bsz seqlen dim"]:
        h = self.norm(x)
        return x + self.attention(h, start_pos, freqs, mask) + self.w2(nn.gelu(self.w1(h)))


class Transformer(nn.Module):
    def __init__(self, params: ModelArgs):
        super().__init__()
        self.params = params
        self.tok_embeddings = nn.Embedding(params.vocab_size, params.dim)
        self.layers = [ParallelBlock(layer_id, params) for layer_id in range(params.n_layers)]
        self.norm = nn.LayerNorm(params.dim)
        self.output = nn.Linear(params.dim, params.vocab_size, bias=False)
        self._freqs = precompute_freqs(
            params.dim // params.n_heads, params.max_seq_len * 2, params.rope_theta
        )

    def __call__(
        self, tokens: Int[Tensor, "bsz seqlen"], start_pos: int
    ) -> Float[Tensor, "bsz seqlen vocab_size"]:
        _bsz, seqlen = tokens.shape
        h = self.tok_embeddings(tokens)
        freqs = self._freqs[start_pos : start_pos + seqlen]
        mask = None
        if seqlen > 1:
            mask = ht.triu(ht.full((seqlen, seqlen), float("-inf")), k=1)
            mask = ht.concat([ht.zeros((seqlen, start_pos)), mask], axis=1)
        for layer in self.layers:
            h = layer(h, start_pos, freqs, mask)
        return self.output(self.norm(h))


def main() -> None:
    ht.random.seed(1)
    args = ModelArgs(dim=30, n_layers=2, n_heads=5, max_batch_size=4, max_seq_len=13)
    args.vocab_size = 47
    model = Transformer(args)
    tokens = ht.zeros((3, 11), dtype=ht.int32)
    tokens[:, :7] = ht.random.randint(0, args.vocab_size, (3, 7))
    prev_pos = 0
    for cur_pos in range(7, 11):
        logits = model(tokens[:, prev_pos:cur_pos], prev_pos)
        tokens[:, cur_pos] = ht.argmax(logits[:, -1], axis=-1)
        prev_pos = cur_pos
    assert ht.all(model(tokens, 0)[:, 6:-1].argmax(-1) == tokens[:, 7:])
    print(tokens.tolist())


if __name__ == "__main__":
    main()
