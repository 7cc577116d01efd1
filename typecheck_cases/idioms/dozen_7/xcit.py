"""Cross-covariance (XCiT) blocks in a small classifier, in the style of an image-model library."""

from collections.abc import Callable
from functools import partial

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


def to_2tuple(x: int | tuple[int, int]) -> tuple[int, int]:
    return x if isinstance(x, tuple) else (x, x)


def drop_path(
    x: Float[Tensor, "B *rest"], drop_prob: float = 0.0, training: bool = False
) -> Float[Tensor, "B *rest"]:
    if drop_prob == 0.0 or not training:
        return x
    shape = (x.shape[0],) + (1,) * (x.ndim - 1)
    return x * (ht.random.uniform(shape) >= drop_prob) / (1 - drop_prob)


class Mlp(nn.Module):
    def __init__(self, in_features, hidden_features=None, out_features=None, act_layer=nn.gelu):
        out_features = out_features or in_features
        hidden_features = hidden_features or in_features
        self.fc1 = nn.Linear(in_features, hidden_features)
        self.act = act_layer
        self.fc2 = nn.Linear(hidden_features, out_features)

    def __call__(self, x: Float[Tensor, "... C_in"]) -> Float[Tensor, "... C_out"]:
        return self.fc2(self.act(self.fc1(x)))


class LPI(nn.Module):
    """Local patch interaction: two depthwise convolutions over the token grid."""

    def __init__(self, dim: int, kernel_size: int = 3):
        padding = kernel_size // 2
        self.conv1 = nn.Conv2d(dim, dim, kernel_size=kernel_size, padding=padding, groups=dim)
        self.bn = nn.BatchNorm2d(dim)
        self.conv2 = nn.Conv2d(dim, dim, kernel_size=kernel_size, padding=padding, groups=dim)

    def __call__(self, x: Float[Tensor, "B H*W C"], H: int, W: int) -> Float[Tensor, "B H*W C"]:
        B, N, C = x.shape
        x = x.transpose(0, 2, 1).reshape(B, C, H, W)
        x = self.conv2(self.bn(nn.gelu(self.conv1(x))))
        return x.reshape(B, C, N).transpose(0, 2, 1)


class XCA(nn.Module):
    """Attention between channels, so that the cost is linear in the tokens."""

    def __init__(self, dim: int, num_heads: int = 8, qkv_bias: bool = False, attn_drop: float = 0):
        self.num_heads = num_heads
        self.temperature = ht.ones((num_heads, 1, 1))
        self.qkv = nn.Linear(dim, dim * 3, bias=qkv_bias)
        self.attn_drop = nn.Dropout(attn_drop) if attn_drop > 0.0 else nn.Identity()
        self.proj = nn.Linear(dim, dim)

    def __call__(self, x: Float[Tensor, "B N C"]) -> Float[Tensor, "B N C"]:
        B, N, C = x.shape
        qkv = self.qkv(x).reshape(B, N, 3, self.num_heads, C // self.num_heads)
        q, k, v = ht.unstack(qkv.transpose(2, 0, 3, 4, 1))  # B, heads, head_dim, N
        q, k = nn.normalize(q, axis=-1), nn.normalize(k, axis=-1)
        attn = (q @ k.swapaxes(-2, -1)) * self.temperature
        attn = self.attn_drop(nn.softmax(attn, axis=-1))
        x = (attn @ v).transpose(0, 3, 1, 2).reshape(B, N, C)
        return self.proj(x)


class XCABlock(nn.Module):
    def __init__(
        self,
        dim: int,
        num_heads: int,
        mlp_ratio: float = 4.0,
        drop_path: float = 0.0,
        norm_layer: Callable[[int], nn.Module] = nn.LayerNorm,
        eta: float = 1.0,
    ):
        self.norm1, self.norm2, self.norm3 = (norm_layer(dim) for _ in range(3))
        self.attn = XCA(dim, num_heads=num_heads, qkv_bias=True)
        self.local_mp = LPI(dim)
        self.mlp = Mlp(in_features=dim, hidden_features=int(dim * mlp_ratio))
        self.gamma1, self.gamma2, self.gamma3 = (eta * ht.ones(dim) for _ in range(3))
        self.drop_prob = drop_path

    def __call__(self, x: Float[Tensor, "B N C"], H: int, W: int) -> Float[Tensor, "B N C"]:
        drop = partial(drop_path, drop_prob=self.drop_prob, training=self.training)
        x = x + drop(self.gamma1 * self.attn(self.norm1(x)))
        x = x + drop(self.gamma3 * self.local_mp(self.norm3(x), H, W))
        x = x + drop(self.gamma2 * self.mlp(self.norm2(x)))
        return x


class Xcit(nn.Module):
    def __init__(
        self, patch_size=16, in_chans=3, num_classes=1000, embed_dim=768, depth=12, **block_kwargs
    ):
        patch_size = to_2tuple(patch_size)
        norm_layer = partial(nn.LayerNorm, eps=1e-6)
        self.num_features = self.embed_dim = embed_dim
        self.patch_embed = nn.Conv2d(in_chans, embed_dim, patch_size, stride=patch_size)
        dpr = ht.linspace(0, 0.1, depth).tolist()
        self.blocks = [
            XCABlock(embed_dim, drop_path=dpr[i], norm_layer=norm_layer, **block_kwargs)
            for i in range(depth)
        ]
        self.norm = norm_layer(embed_dim)
        self.head = nn.Linear(embed_dim, num_classes) if num_classes > 0 else nn.Identity()

    def forward_features(self, x: Float[Tensor, "B in_chans H W"]) -> Float[Tensor, "B N C"]:
        x = self.patch_embed(x)
        Hp, Wp = x.shape[-2:]
        x = x.flatten(2).swapaxes(1, 2)
        for blk in self.blocks:
            x = blk(x, Hp, Wp)
        return self.norm(x)

    def forward_head(
        self, x: Float[Tensor, "B N C"], pre_logits: bool = False
    ) -> Float[Tensor, "B _"]:
        x = x.mean(axis=1)
        return x if pre_logits else self.head(x)

    def __call__(self, x: Float[Tensor, "B in_chans H W"]) -> Float[Tensor, "B _"]:
        return self.forward_head(self.forward_features(x))


def xcit_pico_p4(**kwargs) -> Xcit:
    model_args = {"patch_size": 4, "embed_dim": 22, "depth": 3, "num_heads": 2, "mlp_ratio": 2.5}
    return Xcit(**dict(model_args, **kwargs))


def main() -> None:
    ht.random.seed(42)
    model = xcit_pico_p4(num_classes=13)
    x, target = ht.random.normal((6, 3, 20, 28)), ht.random.randint(0, 13, (6,))
    loss, grads = ht.value_and_grad(lambda m: nn.cross_entropy(m(x), target))(model)
    ht.optim.AdamW(5e-4, weight_decay=0.05).step(model, grads)
    assert model.eval().forward_features(x).shape == (6, 35, model.num_features)
    assert xcit_pico_p4(num_classes=0)(x).shape == (6, 22)
    print(f"Loss: {loss.item():#.3g}")


if __name__ == "__main__":
    main()
