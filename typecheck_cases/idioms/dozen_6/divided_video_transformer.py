"""A video transformer with divided space-time attention, in the habits of timm."""

from collections.abc import Callable
from functools import partial

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


def to_2tuple(x: int | tuple[int, int]) -> tuple[int, int]:
    return x if isinstance(x, tuple) else (x, x)


def drop_path(x: Float[Tensor, "B *rest"], p: float, training: bool) -> Float[Tensor, "B *rest"]:
    if p == 0.0 or not training:
        return x
    shape = (x.shape[0],) + (1,) * (x.ndim - 1)
    return x * (ht.random.uniform(shape) >= p) / (1 - p)


class Mlp(nn.Module):
    def __init__(self, in_features, hidden_features=None, out_features=None, act=nn.gelu):
        super().__init__()
        out_features = out_features or in_features
        hidden_features = hidden_features or in_features
        self.fc1 = nn.Linear(in_features, hidden_features)
        self.act = act
        self.fc2 = nn.Linear(hidden_features, out_features)

    def __call__(self, x: Float[Tensor, "B N C_in"]) -> Float[Tensor, "B N C_out"]:
        return self.fc2(self.act(self.fc1(x)))


class Attention(nn.Module):
    def __init__(self, dim: int, num_heads: int = 8, qkv_bias: bool = False) -> None:
        super().__init__()
        assert dim % num_heads == 0, "num_heads must divide dim"
        self.num_heads = num_heads
        self.head_dim = dim // num_heads
        self.qkv = nn.Linear(dim, dim * 3, bias=qkv_bias)
        self.proj = nn.Linear(dim, dim)

    def __call__(self, x: Float[Tensor, "B N C"]) -> Float[Tensor, "B N C"]:
        B, N, C = x.shape
        qkv = self.qkv(x).reshape(B, N, 3, self.num_heads, self.head_dim).transpose(2, 0, 3, 1, 4)
        q, k, v = ht.unstack(qkv)
        x = nn.attention(q, k, v)
        x = x.swapaxes(1, 2).reshape(B, N, C)
        return self.proj(x)


class DividedBlock(nn.Module):
    def __init__(self, dim, num_heads, mlp_ratio=4.0, drop_path=0.0, norm_layer=nn.LayerNorm):
        super().__init__()
        self.temporal_norm = norm_layer(dim)
        self.temporal_attn = Attention(dim, num_heads=num_heads, qkv_bias=True)
        self.norm1 = norm_layer(dim)
        self.attn = Attention(dim, num_heads=num_heads, qkv_bias=True)
        self.norm2 = norm_layer(dim)
        self.mlp = Mlp(in_features=dim, hidden_features=int(dim * mlp_ratio))
        self.drop_prob = drop_path

    def __call__(self, x: Float[Tensor, "B L C"], T: int) -> Float[Tensor, "B L C"]:
        B, L, C = x.shape
        N = (L - 1) // T
        cls_token, xt = x[:, :1], x[:, 1:].reshape(B * N, T, C)
        xt = xt + self.temporal_attn(self.temporal_norm(xt))

        xs = xt.reshape(B, N, T, C).swapaxes(1, 2).reshape(B * T, N, C)
        xs = ht.concat((ht.repeat(cls_token, T, axis=0), xs), 1)
        xs = xs + self.attn(self.norm1(xs))
        cls_token = xs[:, 0].reshape(B, T, C).mean(1, keepdims=True)
        xs = xs[:, 1:].reshape(B, T, N, C).swapaxes(1, 2).reshape(B, N * T, C)

        x = ht.concat((cls_token, xs), 1)
        return x + drop_path(self.mlp(self.norm2(x)), self.drop_prob, self.training)


class VideoTransformer(nn.Module):
    def __init__(
        self,
        img_size: int | tuple[int, int] = 224,
        patch_size: int | tuple[int, int] = 16,
        in_chans: int = 3,
        num_frames: int = 8,
        num_classes: int = 400,
        global_pool: str = "token",
        embed_dim: int = 768,
        depth: int = 12,
        num_heads: int = 12,
        norm_layer: Callable | None = None,
    ) -> None:
        super().__init__()
        norm_layer = norm_layer or partial(nn.LayerNorm, eps=1e-6)
        img_size, patch_size = to_2tuple(img_size), to_2tuple(patch_size)
        self.grid_size = tuple(s // p for s, p in zip(img_size, patch_size, strict=True))
        num_patches = self.grid_size[0] * self.grid_size[1]
        self.global_pool = global_pool
        self.num_features = self.embed_dim = embed_dim
        self.proj = nn.Conv2d(in_chans, embed_dim, kernel_size=patch_size, stride=patch_size)
        self.cls_token = ht.zeros((1, 1, embed_dim))
        self.pos_embed = ht.random.normal((1, num_patches, embed_dim), std=0.02)
        self.time_embed = ht.random.normal((1, num_frames, 1, embed_dim), std=0.02)
        dpr = [r.item() for r in ht.linspace(0, 0.1, depth)]
        self.blocks = [
            DividedBlock(embed_dim, num_heads, 2.5, drop_path=dpr[i], norm_layer=norm_layer)
            for i in range(depth)
        ]
        self.norm = norm_layer(embed_dim)
        self.reset_classifier(num_classes)

    def reset_classifier(self, num_classes: int) -> None:
        self.head = nn.Linear(self.embed_dim, num_classes) if num_classes > 0 else nn.Identity()

    def forward_features(self, x: Float[Tensor, "B C T H W"]) -> Float[Tensor, "B L D"]:
        B, C, T, H, W = x.shape
        x = self.proj(x.swapaxes(1, 2).reshape(B * T, C, H, W))
        x = x.flatten(2).swapaxes(1, 2) + self.pos_embed  # NCHW -> NLC
        x = x.reshape(B, T, -1, self.embed_dim) + self.time_embed
        x = x.swapaxes(1, 2).flatten(1, 2)
        x = ht.concat((ht.tile(self.cls_token, (B, 1, 1)), x), axis=1)
        for blk in self.blocks:
            x = blk(x, T)
        return self.norm(x)

    def __call__(self, x: Float[Tensor, "B C T H W"]) -> Float[Tensor, "B num_outputs"]:
        x = self.forward_features(x)
        x = x[:, 1:].mean(axis=1) if self.global_pool == "avg" else x[:, 0]
        return self.head(x)


def main() -> None:
    ht.random.seed(42)
    model_args = {"num_frames": 5, "embed_dim": 28, "depth": 2, "num_heads": 4}
    model = VideoTransformer(img_size=(12, 21), patch_size=(6, 7), num_classes=11, **model_args)
    clips, target = ht.random.normal((2, 3, 5, 12, 21)), ht.asarray([4, 9])
    loss, grads = ht.value_and_grad(
        lambda m: nn.cross_entropy(m(clips), target, label_smoothing=0.1)
    )(model)
    ht.optim.AdamW(1e-3, weight_decay=0.05).step(model, grads)
    model.reset_classifier(0)
    assert model.eval()(clips).shape == (2, model.num_features)
    print(f"loss: {loss.item():.4f}")


if __name__ == "__main__":
    main()
