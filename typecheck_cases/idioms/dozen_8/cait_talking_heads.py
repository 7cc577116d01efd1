"""A CaiT with talking heads, layer scale and class attention, in the habits of timm."""

from collections.abc import Callable
from functools import partial

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


def to_2tuple(x: int | tuple[int, int]) -> tuple[int, int]:
    return x if isinstance(x, tuple) else (x, x)


class PatchEmbed(nn.Module):
    def __init__(self, img_size: int | tuple[int, int], patch_size: int, in_chans: int, dim: int):
        super().__init__()
        self.img_size = to_2tuple(img_size)
        self.grid_size = tuple(s // patch_size for s in self.img_size)
        self.num_patches = self.grid_size[0] * self.grid_size[1]
        self.proj = nn.Conv2d(in_chans, dim, kernel_size=patch_size, stride=patch_size)

    def __call__(self, x: Float[Tensor, "B in_chans H W"]) -> Float[Tensor, "B N C"]:
        assert x.shape[-2:] == self.img_size, "Input size doesn't match the model."
        return self.proj(x).flatten(2).swapaxes(1, 2)  # NCHW -> NLC


class ClassAttn(nn.Module):
    def __init__(self, dim: int, num_heads: int = 8, qkv_bias: bool = True):
        super().__init__()
        self.num_heads = num_heads
        self.q = nn.Linear(dim, dim, bias=qkv_bias)
        self.kv = nn.Linear(dim, dim * 2, bias=qkv_bias)
        self.proj = nn.Linear(dim, dim)

    def __call__(self, x: Float[Tensor, "B N C"]) -> Float[Tensor, "B 1 C"]:
        B, N, C = x.shape
        q = self.q(x[:, 0]).reshape(B, 1, self.num_heads, C // self.num_heads).transpose(0, 2, 1, 3)
        kv = self.kv(x).reshape(B, N, 2, self.num_heads, -1).transpose(2, 0, 3, 1, 4)
        k, v = ht.unstack(kv)
        x_cls = nn.attention(q, k, v)
        return self.proj(x_cls.swapaxes(1, 2).reshape(B, 1, C))


class TalkingHeadAttn(nn.Module):
    def __init__(self, dim: int, num_heads: int = 8, qkv_bias: bool = True):
        super().__init__()
        self.num_heads = num_heads
        self.head_dim = dim // num_heads
        self.scale = self.head_dim**-0.5
        self.qkv = nn.Linear(dim, dim * 3, bias=qkv_bias)
        self.proj_l = nn.Linear(num_heads, num_heads)
        self.proj_w = nn.Linear(num_heads, num_heads)
        self.proj = nn.Linear(dim, dim)

    def __call__(self, x: Float[Tensor, "B N C"]) -> Float[Tensor, "B N C"]:
        B, N, C = x.shape
        qkv = self.qkv(x).reshape(B, N, 3, self.num_heads, self.head_dim).transpose(2, 0, 3, 1, 4)
        q, k, v = qkv[0] * self.scale, qkv[1], qkv[2]
        attn = q @ k.swapaxes(-2, -1)
        attn = self.proj_l(attn.transpose(0, 2, 3, 1))  # heads last, for both mixers
        attn = nn.softmax(attn, axis=2)
        attn = self.proj_w(attn).transpose(0, 3, 1, 2)
        x = (attn @ v).swapaxes(1, 2).reshape(B, N, C)
        return self.proj(x)


class LayerScaleBlock(nn.Module):
    def __init__(
        self,
        dim: int,
        num_heads: int,
        mlp_ratio: float = 4.0,
        attn_block: Callable[..., nn.Module] = TalkingHeadAttn,
        norm_layer: Callable[[int], nn.Module] = nn.LayerNorm,
        init_values: float = 1e-4,
    ):
        super().__init__()
        hidden_dim = int(dim * mlp_ratio)
        self.norm1 = norm_layer(dim)
        self.attn = attn_block(dim, num_heads=num_heads)
        self.norm2 = norm_layer(dim)
        self.mlp = nn.Sequential(nn.Linear(dim, hidden_dim), nn.gelu, nn.Linear(hidden_dim, dim))
        self.gamma_1 = init_values * ht.ones(dim)
        self.gamma_2 = init_values * ht.ones(dim)

    def __call__(
        self, x: Float[Tensor, "B N C"], context: Float[Tensor, "B M C"] | None = None
    ) -> Float[Tensor, "B N C"]:
        u = x if context is None else ht.concat((x, context), axis=1)
        x = x + self.gamma_1 * self.attn(self.norm1(u))
        return x + self.gamma_2 * self.mlp(self.norm2(x))


class Cait(nn.Module):
    def __init__(
        self,
        img_size: int | tuple[int, int] = 224,
        patch_size: int = 16,
        num_classes: int = 1000,
        global_pool: str = "token",
        embed_dim: int = 768,
        depth: int = 12,
        **block_kwargs,
    ):
        super().__init__()
        assert global_pool in ("token", "avg")
        self.global_pool = global_pool
        self.num_features = self.embed_dim = embed_dim
        self.patch_embed = PatchEmbed(img_size, patch_size, 3, embed_dim)
        self.cls_token = ht.zeros((1, 1, embed_dim))
        self.pos_embed = ht.random.normal((1, self.patch_embed.num_patches, embed_dim), std=0.02)
        block_fn = partial(LayerScaleBlock, dim=embed_dim, **block_kwargs)
        self.blocks = nn.Sequential(*[block_fn() for _ in range(depth)])
        self.blocks_token_only = [block_fn(attn_block=ClassAttn) for _ in range(2)]
        self.norm = nn.LayerNorm(embed_dim, eps=1e-6)
        self.head = nn.Linear(embed_dim, num_classes) if num_classes > 0 else nn.Identity()

    def forward_features(self, x: Float[Tensor, "B 3 H W"]) -> Float[Tensor, "B N C"]:
        x = self.blocks(self.patch_embed(x) + self.pos_embed)
        cls_tokens = ht.tile(self.cls_token, (x.shape[0], 1, 1))
        for blk in self.blocks_token_only:
            cls_tokens = blk(cls_tokens, x)
        return self.norm(ht.concat((cls_tokens, x), axis=1))

    def forward_head(
        self, x: Float[Tensor, "B N C"], pre_logits: bool = False
    ) -> Float[Tensor, "B D"]:
        x = x[:, 1:].mean(axis=1) if self.global_pool == "avg" else x[:, 0]
        return x if pre_logits else self.head(x)

    def __call__(self, x: Float[Tensor, "B 3 H W"]) -> Float[Tensor, "B D"]:
        return self.forward_head(self.forward_features(x))


def main() -> None:
    ht.random.seed(42)
    model = Cait((12, 20), 4, num_classes=11, embed_dim=35, depth=2, num_heads=5, mlp_ratio=1.5)
    x, target = ht.random.normal((6, 3, 12, 20)), ht.random.randint(0, 11, (6,))
    loss, grads = ht.value_and_grad(lambda m: nn.cross_entropy(m(x), target))(model)
    ht.optim.AdamW(1e-3, weight_decay=0.05).step(model, grads)
    features = model.forward_features(x)
    assert model.forward_head(features, pre_logits=True).shape == (6, model.num_features)
    print(f"loss {loss.item():.3f}, features {features.shape}")


if __name__ == "__main__":
    main()
