"""The original encoder-decoder transformer, in the style of an annotated teaching notebook."""

import copy
import math
from collections.abc import Callable

from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

Source = Float[Tensor, "nbatches src_len d_model"]
Target = Float[Tensor, "nbatches tgt_len d_model"]
SrcMask = Bool[Tensor, "nbatches 1 src_len"]


def clones(module, N):
    "N independent copies of a layer."
    return [copy.deepcopy(module) for _ in range(N)]


def subsequent_mask(size: int) -> Bool[Tensor, "1 size size"]:
    return ht.triu(ht.ones((1, size, size)), k=1) == 0


def attention(
    query: Float[Tensor, "... n_q d_k"],
    key: Float[Tensor, "... n_k d_k"],
    value: Float[Tensor, "... n_k d_v"],
    mask: Bool[Tensor, "... #n_q n_k"] | None = None,
) -> tuple[Float[Tensor, "... n_q d_v"], Float[Tensor, "... n_q n_k"]]:
    scores = ht.matmul(query, key.swapaxes(-2, -1)) / math.sqrt(query.shape[-1])
    if mask is not None:
        scores = ht.where(mask, scores, -1e9)
    p_attn = nn.softmax(scores, axis=-1)
    return ht.matmul(p_attn, value), p_attn


class MultiHeadedAttention(nn.Module):
    def __init__(self, h: int, d_model: int):
        self.d_k = d_model // h
        self.h = h
        self.linears = clones(nn.Linear(d_model, d_model), 4)

    def __call__(
        self,
        query: Float[Tensor, "nbatches n_q d_model"],
        key: Float[Tensor, "nbatches n_k d_model"],
        value: Float[Tensor, "nbatches n_k d_model"],
        mask: Bool[Tensor, "#nbatches #n_q n_k"] | None = None,
    ) -> Float[Tensor, "nbatches n_q d_model"]:
        if mask is not None:
            mask = ht.expand_dims(mask, 1)  # One mask serves every head.
        nbatches = query.shape[0]
        query, key, value = [
            lin(x).reshape(nbatches, -1, self.h, self.d_k).swapaxes(1, 2)
            for lin, x in zip(self.linears, (query, key, value), strict=False)
        ]
        x, _ = attention(query, key, value, mask=mask)
        return self.linears[-1](x.swapaxes(1, 2).reshape(nbatches, -1, self.h * self.d_k))


class SublayerConnection(nn.Module):
    def __init__(self, size: int, dropout: float):
        self.norm, self.dropout = nn.LayerNorm(size), nn.Dropout(dropout)

    def __call__(
        self, x: Float[Tensor, "nbatches n size"], sublayer: Callable[[Tensor], Tensor]
    ) -> Float[Tensor, "nbatches n size"]:
        return self.norm(x + self.dropout(sublayer(x)))


class EncoderLayer(nn.Module):
    def __init__(self, size, self_attn, feed_forward, dropout):
        self.self_attn, self.feed_forward = self_attn, feed_forward
        self.sublayer = clones(SublayerConnection(size, dropout), 2)

    def __call__(self, x: Source, mask: SrcMask) -> Source:
        x = self.sublayer[0](x, lambda x: self.self_attn(x, x, x, mask))
        return self.sublayer[1](x, self.feed_forward)


class DecoderLayer(nn.Module):
    def __init__(self, size, self_attn, src_attn, feed_forward, dropout):
        self.self_attn, self.src_attn, self.feed_forward = self_attn, src_attn, feed_forward
        self.sublayer = clones(SublayerConnection(size, dropout), 3)

    def __call__(self, x: Target, memory: Source, src_mask: SrcMask) -> Target:
        x = self.sublayer[0](x, lambda x: self.self_attn(x, x, x, subsequent_mask(x.shape[1])))
        x = self.sublayer[1](x, lambda x: self.src_attn(x, memory, memory, src_mask))
        return self.sublayer[2](x, self.feed_forward)


class Embeddings(nn.Module):
    def __init__(self, d_model: int, vocab: int, max_len: int = 100):
        self.lut, self.d_model = nn.Embedding(vocab, d_model), d_model
        pe = ht.zeros((max_len, d_model))
        position = ht.arange(0, max_len, dtype=ht.float32)[:, None]
        div_term = ht.exp(ht.arange(0, d_model, 2, dtype=ht.float32) * -math.log(1e4) / d_model)
        pe[:, 0::2] = ht.sin(position * div_term)
        pe[:, 1::2] = ht.cos(position * div_term)
        self._pe = pe[None]

    def __call__(self, x: Int[Tensor, "nbatches n"]) -> Float[Tensor, "nbatches n d_model"]:
        return self.lut(x) * math.sqrt(self.d_model) + self._pe[:, : x.shape[1]]


class EncoderDecoder(nn.Module):
    def __init__(self, src_vocab, tgt_vocab, N=6, d_model=512, d_ff=2048, h=8, dropout=0.1):
        c = copy.deepcopy
        attn = MultiHeadedAttention(h, d_model)
        ff = nn.Sequential(nn.Linear(d_model, d_ff), nn.relu, nn.Linear(d_ff, d_model))
        self.encoder = clones(EncoderLayer(d_model, c(attn), c(ff), dropout), N)
        self.decoder = clones(DecoderLayer(d_model, c(attn), c(attn), c(ff), dropout), N)
        self.src_embed = Embeddings(d_model, src_vocab)
        self.tgt_embed = Embeddings(d_model, tgt_vocab)
        self.generator = nn.Linear(d_model, tgt_vocab)

    def __call__(
        self, src: Int[Tensor, "nbatches src_len"], tgt: Int[Tensor, "nbatches tgt_len"]
    ) -> Float[Tensor, "nbatches tgt_len tgt_vocab"]:
        src_mask = ht.expand_dims(src != 0, -2)
        memory, x = self.src_embed(src), self.tgt_embed(tgt)
        for layer in self.encoder:
            memory = layer(memory, src_mask)
        for layer in self.decoder:
            x = layer(x, memory, src_mask)
        return nn.log_softmax(self.generator(x), axis=-1)


def main() -> None:
    ht.random.seed(0)
    model = EncoderDecoder(23, 29, N=2, d_model=18, d_ff=31, h=3)
    src, tgt = ht.random.randint(0, 23, (5, 11)), ht.random.randint(1, 29, (5, 8))

    def loss_compute(model):
        return nn.cross_entropy(model(src, tgt[:, :-1]), tgt[:, 1:], 0, label_smoothing=0.1)

    ht.optim.Adam(1e-3, betas=(0.9, 0.98), eps=1e-9).step(model, ht.grad(loss_compute)(model))
    model.eval()
    ys = ht.ones((1, 1), dtype=src.dtype)
    for _ in range(6):
        next_word = model(src[:1], ys)[:, -1].argmax(axis=1)
        ys = ht.concat([ys, next_word[:, None]], axis=1)
    print("Greedy translation:", ys.tolist())


if __name__ == "__main__":
    main()
