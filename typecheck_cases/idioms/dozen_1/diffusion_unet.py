"""A denoising U-Net and its noise schedule, as in denoising-diffusion-pytorch: no annotations."""

import math
from functools import partial
from itertools import pairwise

import numpy as np

import hesper_typed as ht
from hesper_typed import nn, rearrange


def exists(val):
    return val is not None


def default(val, d):
    return val if exists(val) else d


def extract(a, t, x_shape):
    b, *_ = t.shape
    return ht.take_along_axis(a, t, axis=-1).reshape(b, *((1,) * (len(x_shape) - 1)))


def Downsample(dim, dim_out=None):
    return nn.Sequential(
        lambda x: rearrange(x, "b c (h p1) (w p2) -> b (c p1 p2) h w", p1=2, p2=2),
        nn.Conv2d(dim * 4, default(dim_out, dim), 1),
    )


def Upsample(dim, dim_out=None):
    return nn.Sequential(
        partial(nn.upsample, scale=2), nn.Conv2d(dim, default(dim_out, dim), 3, padding=1)
    )


class SinusoidalPosEmb(nn.Module):
    def __init__(self, dim, theta=10000):
        super().__init__()
        self.dim = dim
        self.theta = theta

    def __call__(self, x):
        half_dim = self.dim // 2
        emb = math.log(self.theta) / (half_dim - 1)
        emb = ht.exp(ht.arange(half_dim, dtype=ht.float32) * -emb)
        emb = x.astype(ht.float32)[:, None] * emb[None, :]
        return ht.concat((ht.sin(emb), ht.cos(emb)), axis=-1)


class ResnetBlock(nn.Module):
    def __init__(self, dim, dim_out, *, time_emb_dim=None, groups=2):
        super().__init__()
        self.mlp = nn.Linear(time_emb_dim, dim_out * 2) if exists(time_emb_dim) else None
        self.proj = nn.Conv2d(dim, dim_out, 3, padding=1)
        self.norm = nn.GroupNorm(groups, dim_out)
        self.res_conv = nn.Conv2d(dim, dim_out, 1) if dim != dim_out else nn.Identity()

    def __call__(self, x, time_emb=None):
        h = self.norm(self.proj(x))
        if exists(self.mlp) and exists(time_emb):
            time_emb = rearrange(self.mlp(nn.silu(time_emb)), "b c -> b c 1 1")
            scale, shift = ht.split(time_emb, 2, axis=1)
            h = h * (scale + 1) + shift
        return nn.silu(h) + self.res_conv(x)


class LinearAttention(nn.Module):
    def __init__(self, dim, heads=2, dim_head=7):
        super().__init__()
        self.heads, self.scale = heads, dim_head**-0.5
        hidden_dim = dim_head * heads
        self.to_qkv = nn.Conv2d(dim, hidden_dim * 3, 1, bias=False)
        self.to_out = nn.Conv2d(hidden_dim, dim, 1)

    def __call__(self, x):
        *_, h, w = x.shape
        qkv = ht.split(self.to_qkv(x), 3, axis=1)
        q, k, v = (rearrange(t, "b (h c) x y -> b h c (x y)", h=self.heads) for t in qkv)
        context = ht.einsum("b h d n, b h e n -> b h d e", nn.softmax(k, axis=-1), v)
        out = ht.einsum("b h d e, b h d n -> b h e n", context, nn.softmax(q, -2) * self.scale)
        return self.to_out(rearrange(out, "b h c (x y) -> b (h c) x y", x=h, y=w))


class Unet(nn.Module):
    def __init__(self, dim, dim_mults=(1, 2, 4), channels=3, learned_variance=False):
        super().__init__()
        dims = [dim, *(dim * m for m in dim_mults)]
        in_out = list(pairwise(dims))
        time_dim = dim * 4
        block = partial(ResnetBlock, time_emb_dim=time_dim)

        self.init_conv = nn.Conv2d(channels, dim, 7, padding=3)
        self.time_mlp = nn.Sequential(SinusoidalPosEmb(dim), nn.Linear(dim, time_dim), nn.gelu)
        self.downs, self.ups = [], []
        for dim_in, dim_out in in_out:
            self.downs.append([block(dim_in, dim_in), Downsample(dim_in, dim_out)])
        self.mid_attn = LinearAttention(dims[-1])
        for dim_in, dim_out in reversed(in_out):
            self.ups.append([Upsample(dim_out, dim_in), block(dim_in * 2, dim_in)])
        self.final_conv = nn.Conv2d(dim, channels * (2 if learned_variance else 1), 1)

    def __call__(self, x, time):
        x, t = self.init_conv(x), self.time_mlp(time)
        h = []
        for block, downsample in self.downs:
            x = block(x, t)
            h.append(x)
            x = downsample(x)
        x = self.mid_attn(x) + x
        for upsample, block in self.ups:
            x = block(ht.concat((upsample(x), h.pop()), axis=1), t)
        return self.final_conv(x)


class GaussianDiffusion(nn.Module):
    def __init__(self, model, *, timesteps=1000):
        super().__init__()
        self.model = model
        self.num_timesteps = timesteps
        alphas_cumprod = np.cumprod(1.0 - np.linspace(1e-4, 0.02, timesteps))
        self._signal = ht.asarray(np.sqrt(alphas_cumprod))
        self._noise = ht.asarray(np.sqrt(1.0 - alphas_cumprod))

    def q_sample(self, x_start, t, noise):
        shape = x_start.shape
        return extract(self._signal, t, shape) * x_start + extract(self._noise, t, shape) * noise

    def __call__(self, img):
        t = ht.random.randint(0, self.num_timesteps, (img.shape[0],))
        noise = ht.random.normal(img.shape)
        return nn.mse_loss(self.model(self.q_sample(img * 2 - 1, t, noise), t), noise)


def main():
    diffusion = GaussianDiffusion(Unet(dim=6, dim_mults=(1, 3)), timesteps=17)
    print(diffusion(ht.random.uniform((5, 3, 8, 20))).item())


if __name__ == "__main__":
    main()
