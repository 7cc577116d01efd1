"""A ColBERT late-interaction retriever, in the habits of x-transformers with einops."""

from einops import einsum, pack, rearrange, reduce, repeat, unpack
from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

# b - batch, n - sequence, h - heads, d - features, q - queries, p - passages, i / j - their tokens


def exists(v):
    return v is not None


def default(v, d):
    return v if exists(v) else d


def max_neg_value(t):
    return -ht.finfo(t.dtype).max


class GEGLU(nn.Module):
    def __call__(self, x: Float[Tensor, "... d"]) -> Float[Tensor, "... d//2"]:
        x, gates = ht.split(x, 2, axis=-1)
        return x * nn.gelu(gates)


def FeedForward(dim, mult=4):
    dim_inner = int(dim * mult * 2 / 3)
    return nn.Sequential(
        nn.RMSNorm(dim), nn.Linear(dim, dim_inner * 2), GEGLU(), nn.Linear(dim_inner, dim)
    )


class Attention(nn.Module):
    def __init__(self, dim, *, dim_head=64, heads=8):
        super().__init__()
        dim_inner = dim_head * heads
        self.heads = heads
        self.scale = dim_head**-0.5
        self.norm = nn.RMSNorm(dim)
        self.to_qkv = nn.Linear(dim, dim_inner * 3, bias=False)
        self.to_gates = nn.Linear(dim, heads)
        self.to_out = nn.Linear(dim_inner, dim, bias=False)

    def __call__(
        self, x: Float[Tensor, "b n d"], mask: Bool[Tensor, "b n"] | None = None
    ) -> Float[Tensor, "b n d"]:
        x = self.norm(x)
        q, k, v = rearrange(self.to_qkv(x), "b n (qkv h d) -> qkv b h n d", qkv=3, h=self.heads)
        q, k = map(nn.rope, (q, k))

        sim = einsum(q, k, "b h i d, b h j d -> b h i j") * self.scale
        if mask is not None:
            sim = ht.where(rearrange(mask, "b j -> b 1 1 j"), sim, max_neg_value(sim))

        out = einsum(nn.softmax(sim), v, "b h i j, b h j d -> b h i d")
        out = out * nn.sigmoid(rearrange(self.to_gates(x), "b n h -> b h n 1"))
        return self.to_out(rearrange(out, "b h n d -> b n (h d)"))


def max_sim(
    queries: Float[Tensor, "q i d"], passages: Float[Tensor, "p j d"], mask: Bool[Tensor, "p j"]
) -> Float[Tensor, "q p"]:
    sim = einsum(queries, passages, "q i d, p j d -> q p i j")
    sim = ht.where(rearrange(mask, "p j -> p 1 j"), sim, max_neg_value(sim))
    return reduce(reduce(sim, "... j -> ...", "max"), "q p i -> q p", "sum")


class ColBERT(nn.Module):
    def __init__(self, *, num_tokens, dim, depth, dim_latent=None, query_len=32, **attn_kwargs):
        super().__init__()
        self.query_len = query_len
        self.mask_id = num_tokens
        self.token_emb = nn.Embedding(num_tokens + 1, dim)
        self.markers = ht.random.normal((2, dim))

        self.layers = []
        for _ in range(depth):
            self.layers.append([Attention(dim, **attn_kwargs), FeedForward(dim)])

        self.to_latents = nn.Linear(dim, default(dim_latent, dim), bias=False)

    def embed(self, ids: Int[Tensor, "b n"], is_query: bool) -> Float[Tensor, "b n dl"]:
        marker = repeat(self.markers[int(is_query)], "d -> b d", b=ids.shape[0])
        x, ps = pack([marker, self.token_emb(ids)], "b * d")
        mask = ht.pad(ids != 0, ((0, 0), (1, 0)), True)

        for attn, ff in self.layers:
            x = attn(x, mask=mask) + x
            x = ff(x) + x

        _, x = unpack(x, ps, "b * d")
        return nn.normalize(self.to_latents(x))

    def embed_queries(self, ids: Int[Tensor, "q n"]) -> Float[Tensor, "q i dl"]:
        # query augmentation - fill up to a fixed length with mask tokens
        ids = ht.pad(ids, ((0, 0), (0, self.query_len - ids.shape[-1])), self.mask_id)
        return self.embed(ids, is_query=True)

    def __call__(
        self, queries: Int[Tensor, "b n"], passages: Int[Tensor, "b ways j"], return_loss=False
    ) -> Float[Tensor, "b b*ways"] | Float[Tensor, ""]:
        batch, ways, _ = passages.shape
        passages = rearrange(passages, "b w j -> (b w) j")
        latents = self.embed(passages, is_query=False)
        scores = max_sim(self.embed_queries(queries), latents, passages != 0)

        if not return_loss:
            return scores

        # the first passage of each group is the positive, and all others are negatives
        return nn.cross_entropy(scores, ht.arange(batch) * ways)


def main() -> None:
    ht.random.seed(0)
    colbert = ColBERT(
        num_tokens=101, dim=22, depth=2, dim_latent=13, query_len=9, heads=3, dim_head=10
    )
    queries = ht.random.randint(1, 101, (5, 6))
    passages = ht.random.randint(1, 101, (5, 4, 17))
    passages[:, 1, 11:] = 0

    loss, grads = ht.value_and_grad(lambda m: m(queries, passages, return_loss=True))(colbert)
    ht.optim.Adam(3e-4).step(colbert, grads)

    scores = colbert(queries, passages)
    _, indices = ht.topk(scores, 7)
    retrieved = rearrange(passages, "b w j -> (b w) j")[indices]
    assert retrieved.shape == (5, 7, 17)
    print(f"loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
