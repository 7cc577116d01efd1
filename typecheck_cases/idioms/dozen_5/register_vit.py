"""A DINOv2-like vision transformer with register tokens and layer scale, in timm's manner."""

from collections.abc import Callable
from functools import partial

from jaxtyping import Bool, Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


def to_2tuple(x: int | tuple[int, int]) -> tuple[int, int]:
    return x if isinstance(x, tuple) else (x, x)


class PatchEmbed(nn.Module):
    def __init__(
        self, img_size: int | tuple[int, int], patch_size: int, in_chans: int, embed_dim: int
    ) -> None:
        super().__init__()
        self.img_size = to_2tuple(img_size)
        self.grid_size = tuple(s // patch_size for s in self.img_size)
        self.num_patches = self.grid_size[0] * self.grid_size[1]
        self.proj = nn.Conv2d(in_chans, embed_dim, kernel_size=patch_size, stride=patch_size)

    def __call__(self, x: Float[Tensor, "B in_chans H W"]) -> Float[Tensor, "B N embed_dim"]:
        return self.proj(x).flatten(2).swapaxes(1, 2)  # NCHW -> NLC


class LayerScale(nn.Module):
    def __init__(self, dim: int, init_values: float = 1e-5) -> None:
        super().__init__()
        self.gamma = init_values * ht.ones(dim)

    def __call__(self, x: Float[Tensor, "... dim"]) -> Float[Tensor, "... dim"]:
        return x * self.gamma


class Attention(nn.Module):
    def __init__(self, dim: int, num_heads: int = 8, qkv_bias: bool = True) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.head_dim = dim // num_heads
        self.qkv = nn.Linear(dim, dim * 3, bias=qkv_bias)
        self.proj = nn.Linear(dim, dim)

    def __call__(self, x: Float[Tensor, "B N C"]) -> Float[Tensor, "B N C"]:
        B, N, C = x.shape
        qkv = self.qkv(x).reshape(B, N, 3, self.num_heads, self.head_dim).transpose(2, 0, 3, 1, 4)
        q, k, v = ht.unstack(qkv)
        x = nn.attention(q, k, v)
        return self.proj(x.swapaxes(1, 2).reshape(B, N, C))


class Block(nn.Module):
    def __init__(
        self,
        dim: int,
        num_heads: int,
        mlp_ratio: float = 4.0,
        init_values: float | None = None,
        norm_layer: Callable[..., nn.Module] = nn.LayerNorm,
    ) -> None:
        super().__init__()
        hidden = int(dim * mlp_ratio)
        self.norm1 = norm_layer(dim)
        self.attn = Attention(dim, num_heads=num_heads)
        self.ls1 = LayerScale(dim, init_values) if init_values else nn.Identity()
        self.norm2 = norm_layer(dim)
        self.mlp = nn.Sequential(nn.Linear(dim, hidden), nn.gelu, nn.Linear(hidden, dim))
        self.ls2 = LayerScale(dim, init_values) if init_values else nn.Identity()

    def __call__(self, x: Float[Tensor, "B N C"]) -> Float[Tensor, "B N C"]:
        x = x + self.ls1(self.attn(self.norm1(x)))
        x = x + self.ls2(self.mlp(self.norm2(x)))
        return x


class VisionTransformer(nn.Module):
    def __init__(
        self,
        img_size: int | tuple[int, int] = 224,
        patch_size: int = 14,
        in_chans: int = 3,
        num_classes: int = 1000,
        embed_dim: int = 384,
        depth: int = 12,
        reg_tokens: int = 0,
        **block_kwargs,
    ) -> None:
        super().__init__()
        norm_layer = partial(nn.LayerNorm, eps=1e-6)
        self.num_prefix_tokens = 1 + reg_tokens
        self.patch_embed = PatchEmbed(img_size, patch_size, in_chans, embed_dim)
        self.cls_token = ht.zeros((1, 1, embed_dim))
        self.mask_token = ht.zeros((1, embed_dim))
        self.reg_token = ht.random.normal((1, reg_tokens, embed_dim)) if reg_tokens else None
        self.pos_embed = ht.random.normal((1, self.patch_embed.num_patches, embed_dim)) * 0.02
        self.blocks = nn.Sequential(
            *[Block(embed_dim, norm_layer=norm_layer, **block_kwargs) for _ in range(depth)]
        )
        self.norm = norm_layer(embed_dim)
        self.head = nn.Linear(2 * embed_dim, num_classes)

    def forward_features(
        self, x: Float[Tensor, "B in_chans H W"], masks: Bool[Tensor, "B N"] | None = None
    ) -> Float[Tensor, "B L embed_dim"]:
        x = self.patch_embed(x)
        if masks is not None:
            x = ht.where(masks[..., None], self.mask_token, x)
        to_cat = [ht.tile(self.cls_token, (x.shape[0], 1, 1))]
        if self.reg_token is not None:
            to_cat.append(ht.tile(self.reg_token, (x.shape[0], 1, 1)))
        x = ht.concat([*to_cat, x + self.pos_embed], axis=1)
        return self.norm(self.blocks(x))

    def __call__(self, x: Float[Tensor, "B in_chans H W"]) -> Float[Tensor, "B num_classes"]:
        x = self.forward_features(x)
        pooled = x[:, self.num_prefix_tokens :].mean(axis=1)
        return self.head(ht.concat([x[:, 0], pooled], axis=-1))


def vit_pico_patch7_reg4(**kwargs) -> VisionTransformer:
    model_args = {"patch_size": 7, "embed_dim": 26, "depth": 2, "num_heads": 2, "reg_tokens": 4}
    return VisionTransformer(**dict(model_args, **kwargs))


def main() -> None:
    model = vit_pico_patch7_reg4(img_size=(21, 35), num_classes=11, init_values=1e-5)
    images, target = ht.random.normal((6, 3, 21, 35)), ht.random.randint(0, 11, (6,))
    masks = ht.random.uniform((6, 15)) < 0.3
    assert model.forward_features(images, masks).shape == (6, 20, 26)
    loss, grads = ht.value_and_grad(lambda m: nn.cross_entropy(m(images), target))(model)
    ht.optim.AdamW(1e-3, weight_decay=0.05).step(model, grads)
    print(f"loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
