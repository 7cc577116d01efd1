"""A PoolFormer image classifier, in the style of timm."""

from collections.abc import Callable, Sequence
from functools import partial

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


def drop_path(x: Float[Tensor, "B *rest"], drop_prob: float = 0.0, training: bool = False):
    if drop_prob == 0.0 or not training:
        return x
    keep_prob = 1 - drop_prob
    shape = (x.shape[0],) + (1,) * (x.ndim - 1)
    return x * (ht.random.uniform(shape) < keep_prob).astype(x.dtype) / keep_prob


class GroupNorm1(nn.GroupNorm):
    def __init__(self, num_channels: int, **kwargs):
        super().__init__(1, num_channels, **kwargs)


class Scale(nn.Module):
    def __init__(self, dim: int, init_value: float = 1.0):
        super().__init__()
        self.shape = (dim, 1, 1)
        self.scale = init_value * ht.ones(dim)

    def __call__(self, x: Float[Tensor, "B C H W"]) -> Float[Tensor, "B C H W"]:
        return x * self.scale.reshape(self.shape)


class Pooling(nn.Module):
    def __init__(self, pool_size: int = 3, **kwargs):
        super().__init__()
        self.pool_size = pool_size

    def __call__(self, x: Float[Tensor, "B C H W"]) -> Float[Tensor, "B C H W"]:
        y = nn.avg_pool2d(x, self.pool_size, 1, self.pool_size // 2, count_include_pad=False)
        return y - x


class Mlp(nn.Module):
    def __init__(self, in_features, hidden_features=None, out_features=None, use_conv=False):
        super().__init__()
        out_features = out_features or in_features
        hidden_features = hidden_features or in_features
        linear_layer = partial(nn.Conv2d, kernel_size=1) if use_conv else nn.Linear
        self.fc1 = linear_layer(in_features, hidden_features)
        self.fc2 = linear_layer(hidden_features, out_features)

    def __call__(self, x):
        return self.fc2(nn.gelu(self.fc1(x)))


class PoolFormerBlock(nn.Module):
    def __init__(
        self,
        dim: int,
        mlp_ratio: float = 4.0,
        token_mixer: Callable = Pooling,
        norm_layer: Callable = GroupNorm1,
        drop_path: float = 0.0,
        init_values: float | None = 1e-5,
    ):
        super().__init__()
        self.norm1 = norm_layer(dim)
        self.token_mixer = token_mixer(dim=dim)
        self.ls1 = Scale(dim, init_values) if init_values else nn.Identity()
        self.norm2 = norm_layer(dim)
        self.mlp = Mlp(dim, int(dim * mlp_ratio), use_conv=True)
        self.ls2 = Scale(dim, init_values) if init_values else nn.Identity()
        self.drop_prob = drop_path

    def __call__(self, x: Float[Tensor, "B C H W"]) -> Float[Tensor, "B C H W"]:
        x = x + drop_path(self.ls1(self.token_mixer(self.norm1(x))), self.drop_prob, self.training)
        x = x + drop_path(self.ls2(self.mlp(self.norm2(x))), self.drop_prob, self.training)
        return x


class PoolFormer(nn.Module):
    def __init__(
        self,
        in_chans: int = 3,
        num_classes: int = 1000,
        depths: Sequence[int] = (2, 2, 6, 2),
        dims: Sequence[int] = (64, 128, 320, 512),
        drop_path_rate: float = 0.0,
        **block_kwargs,
    ):
        super().__init__()
        self.num_classes = num_classes
        self.num_features = dims[-1]
        self.feature_info = []
        self.stem = nn.Conv2d(in_chans, dims[0], kernel_size=7, stride=4, padding=2)
        dpr = ht.linspace(0, drop_path_rate, sum(depths)).tolist()
        stages = []
        prev_dim = dims[0]
        for i, (dim, depth) in enumerate(zip(dims, depths, strict=True)):
            downsample = nn.Conv2d(prev_dim, dim, 3, stride=2, padding=1) if i else nn.Identity()
            blocks = [
                PoolFormerBlock(dim, drop_path=dpr.pop(0), **block_kwargs) for _ in range(depth)
            ]
            stages.append(nn.Sequential(downsample, *blocks))
            prev_dim = dim
            self.feature_info += [{"num_chs": dim, "reduction": 2 ** (i + 2)}]
        self.stages = nn.Sequential(*stages)
        self.norm = GroupNorm1(self.num_features)
        self.reset_classifier(num_classes)

    def reset_classifier(self, num_classes: int) -> None:
        self.num_classes = num_classes
        self.head = nn.Linear(self.num_features, num_classes) if num_classes > 0 else nn.Identity()

    def forward_features(
        self, x: Float[Tensor, "B in_chans H W"]
    ) -> Float[Tensor, "B num_features H_out W_out"]:
        return self.norm(self.stages(self.stem(x)))

    def forward_head(
        self, x: Float[Tensor, "B num_features H W"], pre_logits: bool = False
    ) -> Float[Tensor, "B D"]:
        x = x.mean((-2, -1))
        return x if pre_logits else self.head(x)

    def __call__(self, x: Float[Tensor, "B in_chans H W"]) -> Float[Tensor, "B D"]:
        return self.forward_head(self.forward_features(x))


def poolformer_test(**kwargs) -> PoolFormer:
    model_args = {"depths": (1, 2, 1), "dims": (6, 10, 14), "mlp_ratio": 2.5}
    return PoolFormer(**dict(model_args, **kwargs))


def main() -> None:
    model = poolformer_test(num_classes=11, drop_path_rate=0.1)
    images, target = ht.random.normal((5, 3, 37, 53)), ht.random.randint(0, 11, (5,))
    loss, grads = ht.value_and_grad(lambda m: nn.cross_entropy(m(images), target))(model)
    ht.optim.AdamW(1e-3, weight_decay=0.05).step(model, grads)
    model.reset_classifier(0)
    assert model.eval()(images).shape == (5, model.feature_info[-1]["num_chs"])
    print(f"loss {loss.item():.3f}, features {model.forward_features(images).shape}")


if __name__ == "__main__":
    main()
