"""A Flamingo-like perceiver resampler and gated cross-attention, in an einops-heavy style."""

from einops import einsum, rearrange, repeat
from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

# b - batch, t - media per sequence, n - text length, f - patches, m - latents, h - heads


def exists(v):
    return v is not None


def default(v, d):
    return v if exists(v) else d


def FeedForward(dim, mult=4):
    dim_inner = int(dim * mult)
    return nn.Sequential(
        nn.LayerNorm(dim), nn.Linear(dim, dim_inner), nn.gelu, nn.Linear(dim_inner, dim)
    )


class PerceiverAttention(nn.Module):
    def __init__(self, *, dim, dim_head=64, heads=8):
        super().__init__()
        self.scale = dim_head**-0.5
        self.heads = heads
        dim_inner = dim_head * heads
        self.norm_media = nn.LayerNorm(dim)
        self.norm_latents = nn.LayerNorm(dim)
        self.to_q = nn.Linear(dim, dim_inner, bias=False)
        self.to_kv = nn.Linear(dim, dim_inner * 2, bias=False)
        self.to_out = nn.Linear(dim_inner, dim, bias=False)

    def __call__(
        self, x: Float[Tensor, "b t f d"], latents: Float[Tensor, "b t m d"]
    ) -> Float[Tensor, "b t m d"]:
        x, latents = self.norm_media(x), self.norm_latents(latents)
        q = self.to_q(latents)
        k, v = ht.split(self.to_kv(ht.concat((x, latents), axis=-2)), 2, axis=-1)
        q, k, v = (rearrange(t, "b t n (h d) -> b h t n d", h=self.heads) for t in (q, k, v))
        sim = einsum(q * self.scale, k, "... i d, ... j d -> ... i j")
        sim = sim - ht.stop_gradient(sim.max(axis=-1, keepdims=True))
        out = einsum(nn.softmax(sim), v, "... i j, ... j d -> ... i d")
        return self.to_out(rearrange(out, "b h t n d -> b t n (h d)"))


class PerceiverResampler(nn.Module):
    def __init__(self, *, dim, depth, num_latents=64, max_media=4, **attn_kwargs):
        super().__init__()
        self.latents = ht.random.normal((num_latents, dim))
        self.media_pos_emb = ht.random.normal((max_media, 1, dim))
        self.layers = []
        for _ in range(depth):
            self.layers.append([PerceiverAttention(dim=dim, **attn_kwargs), FeedForward(dim)])
        self.norm = nn.LayerNorm(dim)

    def __call__(
        self, x: Float[Tensor, "b t f d"] | Float[Tensor, "b f d"]
    ) -> Float[Tensor, "b t m d"]:
        if x.ndim == 3:
            x = rearrange(x, "b f d -> b 1 f d")
        batch, times = x.shape[:2]
        x = x + self.media_pos_emb[:times]
        latents = repeat(self.latents, "m d -> b t m d", b=batch, t=times)
        for attn, ff in self.layers:
            latents = attn(x, latents) + latents
            latents = ff(latents) + latents
        return self.norm(latents)


class GatedCrossAttention(nn.Module):
    def __init__(self, *, dim, dim_media=None, dim_head=64, heads=8, ff_mult=4):
        super().__init__()
        dim_media = default(dim_media, dim)
        self.heads = heads
        self.norm = nn.LayerNorm(dim)
        self.to_q = nn.Linear(dim, dim_head * heads, bias=False)
        self.to_kv = nn.Linear(dim_media, dim_head * heads * 2, bias=False)
        self.to_out = nn.Linear(dim_head * heads, dim, bias=False)
        self.ff = FeedForward(dim, mult=ff_mult)
        self.attn_gate = ht.asarray([0.0])
        self.ff_gate = ht.asarray([0.0])

    def __call__(
        self,
        x: Float[Tensor, "b n d"],
        media: Float[Tensor, "b t m dm"],
        media_locations: Bool[Tensor, "b n"] | None = None,
    ) -> Float[Tensor, "b n d"]:
        _, t, m, _ = media.shape
        q = rearrange(self.to_q(self.norm(x)), "b n (h d) -> b h n d", h=self.heads)
        k, v = rearrange(self.to_kv(media), "b t m (kv h d) -> kv b h (t m) d", kv=2, h=self.heads)
        mask = None
        if media_locations is not None:
            text_time = rearrange(media_locations.astype(ht.int32).cumsum(-1), "b i -> b 1 i 1")
            mask = text_time == repeat(ht.arange(t) + 1, "j -> 1 1 1 (j m)", m=m)
        out = rearrange(nn.attention(q, k, v, mask=mask), "b h n d -> b n (h d)")
        x = self.to_out(out) * ht.tanh(self.attn_gate) + x
        return self.ff(x) * ht.tanh(self.ff_gate) + x


class Flamingo(nn.Module):
    def __init__(self, *, num_tokens, dim, dim_media, depth, every=2, media_token_id=3, **kwargs):
        super().__init__()
        self.media_token_id = media_token_id
        self.token_emb = nn.Embedding(num_tokens, dim)
        self.resampler = PerceiverResampler(dim=dim_media, depth=2, num_latents=6, **kwargs)
        self.layers = []
        for ind in range(depth):
            cross = None if ind % every else GatedCrossAttention(dim=dim, dim_media=dim_media)
            self.layers.append((cross, nn.MultiHeadAttention(dim, 2), FeedForward(dim)))
        self.to_logits = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, num_tokens))

    def __call__(
        self, text: Int[Tensor, "b n"], images: Float[Tensor, "b t f dm"], return_loss=False
    ) -> Float[Tensor, "b n l"] | Float[Tensor, ""]:
        if return_loss:
            text, labels = text[:, :-1], text[:, 1:]
        x, media = self.token_emb(text), self.resampler(images)
        for cross, attn, ff in self.layers:
            if exists(cross):
                x = cross(x, media, media_locations=text == self.media_token_id)
            x = attn(x, causal=True) + x
            x = ff(x) + x
        logits = self.to_logits(x)
        return nn.cross_entropy(logits, labels) if return_loss else logits


def main() -> None:
    ht.random.seed(0)
    flamingo = Flamingo(num_tokens=37, dim=22, dim_media=14, depth=3, dim_head=9, heads=4)
    text = ht.random.randint(4, 37, (5, 13))
    text[:, 1::4] = 3
    images = ht.random.normal((5, 3, 7, 14))
    assert ht.allclose(flamingo(text, images), flamingo(text, -images))  # the gates start shut
    loss, grads = ht.value_and_grad(lambda m: m(text, images, return_loss=True))(flamingo)
    ht.optim.Adam(1e-2).step(flamingo, grads)
    assert flamingo.resampler(images[:, 0]).shape == (5, 1, 6, 14)
    print(loss.item())


if __name__ == "__main__":
    main()
