"""A BYOL learner around a small transformer, in the style of x-transformers with einops."""

from __future__ import annotations

import copy

from einops import einsum, pack, rearrange, reduce, repeat, unpack
from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn

# helpers


def exists(v):
    return v is not None


def default(v, d):
    return v if exists(v) else d


def pair(t):
    return t if isinstance(t, tuple) else (t, t)


def loss_fn(x: Float[Tensor, "b d"], y: Float[Tensor, "b d"]) -> Float[Tensor, " b"]:
    x, y = map(nn.normalize, (x, y))
    return 2 - 2 * einsum(x, y, "b d, b d -> b")


def default_augment(img: Float[Tensor, "b c h w"]) -> Float[Tensor, "b c h w"]:
    should_flip = rearrange(ht.random.uniform((img.shape[0],)) < 0.5, "b -> b 1 1 1")
    img = ht.where(should_flip, ht.flip(img, axis=-1), img)
    return img + 0.1 * ht.random.normal(img.shape)


def MLP(dim, dim_out, dim_hidden=None):
    dim_hidden = default(dim_hidden, dim * 4)
    return nn.Sequential(
        nn.Linear(dim, dim_hidden),
        nn.BatchNorm1d(dim_hidden),
        nn.relu,
        nn.Linear(dim_hidden, dim_out),
    )


# backbone


class Attention(nn.Module):
    def __init__(self, dim, heads=8, dim_head=64):
        super().__init__()
        dim_inner = heads * dim_head
        self.heads, self.scale = heads, dim_head**-0.5
        self.norm = nn.RMSNorm(dim)
        self.to_qkv = nn.Linear(dim, dim_inner * 3, bias=False)
        self.to_out = nn.Linear(dim_inner, dim, bias=False)

    def __call__(self, x: Float[Tensor, "b n d"]) -> Float[Tensor, "b n d"]:
        qkv = self.to_qkv(self.norm(x))
        q, k, v = rearrange(qkv, "b n (qkv h d) -> qkv b h n d", qkv=3, h=self.heads)
        sim = einsum(q * self.scale, k, "b h i d, b h j d -> b h i j")
        out = einsum(nn.softmax(sim), v, "b h i j, b h j d -> b h i d")
        return self.to_out(rearrange(out, "b h n d -> b n (h d)"))


class Encoder(nn.Module):
    def __init__(self, *, image_size, patch_size, dim, depth, num_registers=4, **attn_kwargs):
        super().__init__()
        (height, width), p = pair(image_size), patch_size
        self.dim, self.patch_size = dim, p
        self.to_tokens = nn.Linear(3 * p**2, dim)
        self.pos_emb = ht.random.normal(((height // p) * (width // p), dim))
        self.registers = ht.random.normal((num_registers, dim))
        self.layers = []
        for _ in range(depth):
            ff = nn.Sequential(nn.RMSNorm(dim), nn.Linear(dim, dim), nn.gelu, nn.Linear(dim, dim))
            self.layers.append([Attention(dim, **attn_kwargs), ff])

    def __call__(self, img: Float[Tensor, "b c h w"]) -> Float[Tensor, "b d"]:
        batch, p = img.shape[0], self.patch_size
        x = rearrange(img, "b c (h p1) (w p2) -> b (h w) (p1 p2 c)", p1=p, p2=p)
        x = self.to_tokens(x) + self.pos_emb
        x, ps = pack([repeat(self.registers, "r d -> b r d", b=batch), x], "b * d")
        for attn, ff in self.layers:
            x = attn(x) + x
            x = ff(x) + x
        _, x = unpack(x, ps, "b * d")
        return reduce(x, "b n d -> b d", "mean")


# main class


class BYOL(nn.Module):
    def __init__(self, net: Encoder, *, dim_proj=256, dim_hidden=None, augment_fn=None, beta=0.99):
        super().__init__()
        self.net, self.beta = net, beta
        self.augment = default(augment_fn, default_augment)
        self.online_encoder = nn.Sequential(net, MLP(net.dim, dim_proj, dim_hidden))
        self.online_predictor = MLP(dim_proj, dim_proj, dim_hidden)
        self.target_encoder = copy.deepcopy(self.online_encoder).freeze()

    def update_moving_average(self):
        online, target = self.online_encoder.parameters(), self.target_encoder.state_dict()
        averaged = {k: target[k] * self.beta + (1 - self.beta) * v for k, v in online.items()}
        self.target_encoder.load_state_dict(averaged, strict=False)

    def __call__(
        self, x: Float[Tensor, "b c h w"], return_embedding=False
    ) -> Float[Tensor, ""] | Float[Tensor, "b d"]:
        if return_embedding:
            return self.net(x)

        images = ht.concat((self.augment(x), self.augment(x)), axis=0)
        pred_one, pred_two = ht.split(self.online_predictor(self.online_encoder(images)), 2)
        targets = ht.stop_gradient(self.target_encoder(images))
        target_one, target_two = rearrange(targets, "(views b) d -> views b d", views=2)
        return (loss_fn(pred_one, target_two) + loss_fn(pred_two, target_one)).mean()


def main() -> None:
    net = Encoder(image_size=(15, 35), patch_size=5, dim=22, depth=2, heads=2, dim_head=9)
    learner = BYOL(net, dim_proj=13, dim_hidden=19)
    opt = ht.optim.Adam(3e-4)
    images = ht.random.normal((6, 3, 15, 35))
    for _ in range(2):
        loss, grads = ht.value_and_grad(lambda model, x: model(x))(learner, images)
        opt.step(learner, grads)
        learner.update_moving_average()
        print(f"loss: {loss.item():.3f}")
    assert not any(name.startswith("target_encoder") for name in grads)
    assert learner(images, return_embedding=True).shape == (6, 22)


if __name__ == "__main__":
    main()
