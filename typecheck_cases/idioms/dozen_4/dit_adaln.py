"""A class-conditional diffusion transformer with adaLN-Zero blocks, in the style of nanoGPT."""

import math
from dataclasses import dataclass

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


@dataclass
class DiTConfig:
    img_size: int = 32
    patch_size: int = 2
    n_channel: int = 4
    n_class: int = 1000  # one more embedding row stands for "no label"
    n_layer: int = 12
    n_head: int = 6
    n_embd: int = 384
    n_freq: int = 256
    bias: bool = True


def modulate(
    x: Float[Tensor, "B T C"], shift: Float[Tensor, "B C"], scale: Float[Tensor, "B C"]
) -> Float[Tensor, "B T C"]:
    return nn.layer_norm(x, eps=1e-6) * (1 + scale[:, None, :]) + shift[:, None, :]


def timestep_embedding(t: Int[Tensor, "B"], dim: int) -> Float[Tensor, "B dim"]:
    assert dim % 2 == 0
    half = dim // 2
    freqs = ht.exp(-math.log(10000) * ht.arange(half, dtype=ht.float32) / half)
    angles = ht.outer(t.astype(ht.float32), freqs)  # (B, half)
    return ht.concat([ht.cos(angles), ht.sin(angles)], axis=-1)


class SelfAttention(nn.Module):
    def __init__(self, config: DiTConfig):
        super().__init__()
        assert config.n_embd % config.n_head == 0
        self.c_attn = nn.Linear(config.n_embd, 3 * config.n_embd, bias=config.bias)
        self.c_proj = nn.Linear(config.n_embd, config.n_embd, bias=config.bias)
        self.n_head = config.n_head

    def __call__(self, x: Float[Tensor, "B T C"]) -> Float[Tensor, "B T C"]:
        B, T, C = x.shape
        qkv = self.c_attn(x).reshape(B, T, 3, self.n_head, C // self.n_head)
        q, k, v = qkv.transpose(2, 0, 3, 1, 4)  # each (B, nh, T, hs)
        y = nn.attention(q, k, v)  # no mask: every patch sees every patch
        return self.c_proj(y.swapaxes(1, 2).reshape(B, T, C))


class Block(nn.Module):
    def __init__(self, config: DiTConfig):
        super().__init__()
        self.attn = SelfAttention(config)
        self.c_fc = nn.Linear(config.n_embd, 4 * config.n_embd, bias=config.bias)
        self.c_proj = nn.Linear(4 * config.n_embd, config.n_embd, bias=config.bias)
        self.ada = nn.Linear(config.n_embd, 6 * config.n_embd)

    def __call__(
        self, x: Float[Tensor, "B T C"], c: Float[Tensor, "B C"]
    ) -> Float[Tensor, "B T C"]:
        shift1, scale1, gate1, shift2, scale2, gate2 = ht.split(self.ada(nn.silu(c)), 6, axis=1)
        x = x + gate1[:, None] * self.attn(modulate(x, shift1, scale1))
        h = nn.gelu(self.c_fc(modulate(x, shift2, scale2)), approximate=True)
        return x + gate2[:, None] * self.c_proj(h)


class DiT(nn.Module):
    def __init__(self, config: DiTConfig):
        super().__init__()
        self.config = config
        p, n_embd = config.patch_size, config.n_embd
        self.patchify = nn.Conv2d(config.n_channel, n_embd, kernel_size=p, stride=p)
        self.wpe = nn.Embedding((config.img_size // p) ** 2, n_embd)
        self.wce = nn.Embedding(config.n_class + 1, n_embd)
        self.t_mlp = nn.Sequential(
            nn.Linear(config.n_freq, n_embd), nn.silu, nn.Linear(n_embd, n_embd)
        )
        self.h = [Block(config) for _ in range(config.n_layer)]
        self.ada = nn.Linear(n_embd, 2 * n_embd)
        self.head = nn.Linear(n_embd, p * p * config.n_channel)
        # zero the modulations, so that every block starts as the identity
        for pn, param in self.parameters().items():
            if pn.endswith(("ada.weight", "ada.bias")):
                param[...] = 0.0

    def unpatchify(self, x: Float[Tensor, "B T P"]) -> Float[Tensor, "B ch H W"]:
        p, ch = self.config.patch_size, self.config.n_channel
        g = math.isqrt(x.shape[1])
        x = x.reshape(x.shape[0], g, g, p, p, ch)
        x = ht.einsum("bhwpqc->bchpwq", x)
        return x.reshape(x.shape[0], ch, g * p, g * p)

    def __call__(
        self,
        img: Float[Tensor, "B ch H W"],
        t: Int[Tensor, "B"],
        y: Int[Tensor, "B"],
        targets: Float[Tensor, "B ch H W"] | None = None,
    ) -> tuple[Float[Tensor, "B ch H W"], Float[Tensor, ""] | None]:
        x = self.patchify(img).flatten(2).swapaxes(1, 2)  # (B, T, n_embd)
        x = x + self.wpe(ht.arange(0, x.shape[1]))
        c = self.t_mlp(timestep_embedding(t, self.config.n_freq)) + self.wce(y)
        for block in self.h:
            x = block(x, c)
        shift, scale = ht.split(self.ada(nn.silu(c)), 2, axis=1)
        eps = self.unpatchify(self.head(modulate(x, shift, scale)))
        loss = None if targets is None else nn.mse_loss(eps, targets)
        return eps, loss

    def guided(
        self, img: Float[Tensor, "B ch H W"], t: Int[Tensor, "B"], y: Int[Tensor, "B"], w: float
    ) -> Float[Tensor, "B ch H W"]:
        y = ht.concat([y, ht.full_like(y, self.config.n_class)])
        eps, _ = self(ht.concat([img, img]), ht.tile(t, 2), y)
        cond, uncond = ht.split(eps, 2)
        return uncond + w * (cond - uncond)


def main():
    ht.random.seed(1337)
    model_args = {"n_layer": 2, "n_head": 2, "n_embd": 22, "n_freq": 14, "n_class": 13}
    model = DiT(DiTConfig(img_size=15, patch_size=5, **model_args))
    optimizer = ht.optim.AdamW(1e-3, weight_decay=0.0)
    alpha_bar = ht.cumprod(1 - ht.linspace(1e-4, 2e-2, 100))

    x0, noise = ht.random.normal((7, 4, 15, 15)), ht.random.normal((7, 4, 15, 15))
    t, y = ht.random.randint(0, 100, (7,)), ht.random.randint(0, 13, (7,))
    a = alpha_bar[t].reshape(-1, 1, 1, 1)
    xt = ht.sqrt(a) * x0 + ht.sqrt(1 - a) * noise
    for it in range(3):
        loss, grads = ht.value_and_grad(lambda m: m(xt, t, y, noise)[1])(model)
        optimizer.step(model, grads)
        print(f"iter {it}: loss {loss.item():.4f}")
    assert model.guided(xt, t, y, w=4.0).shape == x0.shape


if __name__ == "__main__":
    main()
