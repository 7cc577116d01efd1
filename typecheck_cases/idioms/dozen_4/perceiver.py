"""A Perceiver classifier over Fourier-encoded inputs, written with einops patterns and einsum."""

from math import pi

import hesper_typed as ht
from hesper_typed import Tensor, einsum, nn, rearrange

# helpers


def exists(v):
    return v is not None


def default(v, d):
    return v if exists(v) else d


def fourier_encode(pos, max_freq, num_bands=4):
    pos = pos[..., None]
    angles = pos * ht.linspace(1.0, max_freq / 2, num_bands) * pi
    return ht.concat((ht.sin(angles), ht.cos(angles), pos), axis=-1)


# feedforward and attention


class GEGLU(nn.Module):
    def __call__(self, x):
        x, gates = ht.split(x, 2, axis=-1)
        return x * nn.gelu(gates)


def FeedForward(dim, mult=4):
    dim_inner = int(dim * mult * 2 / 3)
    return nn.Sequential(
        nn.LayerNorm(dim), nn.Linear(dim, dim_inner * 2), GEGLU(), nn.Linear(dim_inner, dim)
    )


class Attention(nn.Module):
    def __init__(self, dim, *, dim_context=None, heads=8, dim_head=64, dropout=0.0):
        super().__init__()
        dim_inner = heads * dim_head
        self.heads = heads
        self.scale = dim_head**-0.5

        self.norm = nn.LayerNorm(dim)
        self.norm_context = nn.LayerNorm(dim_context) if exists(dim_context) else nn.Identity()
        self.dropout = nn.Dropout(dropout)

        self.to_q = nn.Linear(dim, dim_inner, bias=False)
        self.to_kv = nn.Linear(default(dim_context, dim), dim_inner * 2, bias=False)
        self.to_out = nn.Linear(dim_inner, dim)

    def __call__(self, x: Tensor, context: Tensor | None = None, mask=None) -> Tensor:
        h = self.heads

        x = self.norm(x)
        context = self.norm_context(default(context, x))

        q, k, v = (self.to_q(x), *ht.split(self.to_kv(context), 2, axis=-1))
        q, k, v = (rearrange(t, "b n (h d) -> b h n d", h=h) for t in (q, k, v))

        sim = einsum("b h i d, b h j d -> b h i j", q, k) * self.scale

        if exists(mask):
            mask = rearrange(mask, "b ... -> b 1 1 (...)")
            sim = ht.where(mask, sim, -ht.finfo(sim.dtype).max)

        attn = self.dropout(nn.softmax(sim, axis=-1))

        out = einsum("b h i j, b h j d -> b h i d", attn, v)
        return self.to_out(rearrange(out, "b h n d -> b n (h d)"))


# main class


class Perceiver(nn.Module):
    def __init__(
        self,
        *,
        dim,
        depth,
        num_latents,
        num_classes,
        channels=3,
        input_axes=2,
        num_freq_bands=6,
        max_freq=10.0,
        **attn_kwargs,
    ):
        super().__init__()
        self.input_axes = input_axes
        self.num_freq_bands = num_freq_bands
        self.max_freq = max_freq
        dim_input = channels + input_axes * (num_freq_bands * 2 + 1)

        self.latents = ht.random.normal((num_latents, dim))
        self.layers = []

        for _ in range(depth):
            cross_attn = Attention(dim, dim_context=dim_input, **attn_kwargs)
            self.layers.append([cross_attn, Attention(dim, **attn_kwargs), FeedForward(dim)])

        self.to_logits = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, num_classes))

    def __call__(self, data: Tensor, mask=None, labels=None, return_embeddings=False) -> Tensor:
        b, *axes, _ = data.shape
        assert len(axes) == self.input_axes, f"expected {self.input_axes} spatial axes"

        grid = ht.meshgrid(*[ht.linspace(-1.0, 1.0, size) for size in axes], indexing="ij")
        pos = fourier_encode(ht.stack(grid, axis=-1), self.max_freq, self.num_freq_bands)
        pos = rearrange(pos, "... n d -> ... (n d)")

        data = ht.concat((data, ht.broadcast_to(pos, (b, *pos.shape))), axis=-1)
        data = rearrange(data, "b ... d -> b (...) d")

        x = ht.tile(rearrange(self.latents, "n d -> 1 n d"), (b, 1, 1))

        for cross_attn, self_attn, ff in self.layers:
            x = cross_attn(x, context=data, mask=mask) + x
            x = self_attn(x) + x
            x = ff(x) + x

        if return_embeddings:
            return x

        logits = self.to_logits(x.mean(axis=1))
        return nn.cross_entropy(logits, labels) if exists(labels) else logits


def main():
    ht.random.seed(0)
    model = Perceiver(dim=22, depth=2, num_latents=13, num_classes=11, heads=2, dim_head=6)
    images = ht.random.normal((5, 7, 9, 3))
    mask = ht.random.uniform((5, 7, 9)) > 0.2
    labels = ht.random.randint(0, 11, (5,))

    loss, grads = ht.value_and_grad(lambda m: m(images, mask=mask, labels=labels))(model)
    ht.optim.Adam(1e-3).step(model, grads)

    assert model(images, mask=mask, labels=labels).item() < loss.item()
    assert model(images).shape == (5, 11)
    assert model(images, return_embeddings=True).shape == (5, 13, 22)


if __name__ == "__main__":
    main()
