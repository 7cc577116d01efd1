"""MLP-Mixer and gMLP as in vit-pytorch: factories, einops and no annotations."""

from functools import partial

from einops import rearrange, reduce

import hesper_typed as ht
from hesper_typed import nn


def exists(val):
    return val is not None


def default(val, d):
    return val if exists(val) else d


def pair(t):
    return t if isinstance(t, tuple) else (t, t)


class Rearrange(nn.Module):
    def __init__(self, pattern, **axes_lengths):
        super().__init__()
        self.pattern = pattern
        self.axes_lengths = axes_lengths

    def __call__(self, x):
        return rearrange(x, self.pattern, **self.axes_lengths)


class PreNormResidual(nn.Module):
    def __init__(self, dim, fn):
        super().__init__()
        self.fn = fn
        self.norm = nn.LayerNorm(dim)

    def __call__(self, x, **kwargs):
        return x + self.fn(self.norm(x), **kwargs)


def FeedForward(dim, mult=4, dim_out=None, dropout=0.0, dense=nn.Linear):
    dim_inner = int(dim * mult)
    return nn.Sequential(
        dense(dim, dim_inner),
        nn.gelu,
        nn.Dropout(dropout),
        dense(dim_inner, default(dim_out, dim)),
    )


class SpatialGating(nn.Module):
    def __init__(self, dim, seq_len, heads=1, init_eps=1e-3):
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(dim // 2)
        init_eps /= seq_len
        self.weight = ht.random.uniform((heads, seq_len, seq_len), -init_eps, init_eps)
        self.bias = ht.ones((heads, seq_len))

    def __call__(self, x):
        n, h = x.shape[1], self.heads
        res, gate = ht.split(x, 2, axis=-1)
        gate = rearrange(self.norm(gate), "b n (h d) -> b h n d", h=h)
        gate = ht.einsum("b h n d, h m n -> b h m d", gate, self.weight[:, :n, :n])
        gate = gate + rearrange(self.bias[:, :n], "h n -> 1 h n 1")
        return rearrange(gate, "b h n d -> b n (h d)") * res


def MixerBlock(dim, seq_len, token_mult=0.5, dropout=0.1):
    over_tokens = partial(nn.Conv1d, kernel_size=1)
    return nn.Sequential(
        PreNormResidual(dim, FeedForward(seq_len, token_mult, dropout=dropout, dense=over_tokens)),
        PreNormResidual(dim, FeedForward(dim, dropout=dropout)),
    )


def GatedBlock(dim, seq_len, heads=2, mult=4):
    dim_ff = dim * mult
    net = nn.Sequential(
        nn.Linear(dim, dim_ff),
        nn.gelu,
        SpatialGating(dim_ff, seq_len, heads),
        nn.Linear(dim_ff // 2, dim),
    )
    return PreNormResidual(dim, net)


class Mixer(nn.Module):
    def __init__(self, *, image_size, patch_size, dim, depth, num_classes, channels=3, block=None):
        super().__init__()
        (height, width), (p1, p2) = map(pair, (image_size, patch_size))
        assert not height % p1 and not width % p2, "patches must tile the image"
        num_patches = (height // p1) * (width // p2)
        block = default(block, MixerBlock)
        self.to_tokens = nn.Sequential(
            Rearrange("b c (h p1) (w p2) -> b (h w) (p1 p2 c)", p1=p1, p2=p2),
            nn.Linear(channels * p1 * p2, dim),
        )
        self.layers = [block(dim, num_patches) for _ in range(depth)]
        self.to_logits = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, num_classes))

    def __call__(self, img, return_embeddings=False):
        x = self.to_tokens(img)
        for layer in self.layers:
            x = layer(x)
        if return_embeddings:
            return x
        return self.to_logits(reduce(x, "b n d -> b d", "mean"))


def main():
    img = ht.random.normal((4, 3, 10, 21))
    labels = ht.random.randint(0, 11, (4,))
    mixer = Mixer(image_size=(10, 21), patch_size=(2, 7), dim=26, depth=2, num_classes=11)
    print(nn.cross_entropy(mixer(img), labels))
    gmlp = Mixer(
        image_size=(10, 21), patch_size=(5, 3), dim=18, depth=1, num_classes=11, block=GatedBlock
    )
    print(gmlp(img, return_embeddings=True).mean(axis=1).shape, gmlp(img).argmax(-1).tolist())


if __name__ == "__main__":
    main()
