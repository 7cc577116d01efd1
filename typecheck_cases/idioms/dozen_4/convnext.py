"""ConvNeXt with layer scale, response normalisation and stochastic depth, in the style of timm."""

from collections.abc import Callable
from functools import partial

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


def drop_path(x: Tensor, drop_prob: float = 0.0, training: bool = False) -> Tensor:
    if drop_prob == 0.0 or not training:
        return x
    keep_prob = 1 - drop_prob
    shape = (x.shape[0],) + (1,) * (x.ndim - 1)
    return x * (ht.random.uniform(shape) < keep_prob).astype(x.dtype) / keep_prob


class LayerNorm2d(nn.LayerNorm):
    """Normalises the channels of an NCHW tensor."""

    def __call__(self, x: Float[Tensor, "B C H W"]) -> Float[Tensor, "B C H W"]:
        x = x.transpose(0, 2, 3, 1)
        x = nn.layer_norm(x, self.weight, self.bias, eps=self.eps)
        return x.transpose(0, 3, 1, 2)


class GlobalResponseNorm(nn.Module):
    def __init__(self, dim: int, eps: float = 1e-6):
        super().__init__()
        self.eps = eps
        self.weight = ht.zeros(dim)
        self.bias = ht.zeros(dim)

    def __call__(self, x: Float[Tensor, "B H W C"]) -> Float[Tensor, "B H W C"]:
        x_g = ht.sqrt((x * x).sum(axis=(1, 2), keepdims=True) + self.eps)
        x_n = x_g / x_g.mean(axis=-1, keepdims=True)
        return x + self.weight.reshape(1, 1, 1, -1) * (x * x_n) + self.bias


class ConvNeXtBlock(nn.Module):
    def __init__(
        self,
        chs: int,
        kernel_size: int = 7,
        mlp_ratio: float = 4,
        use_grn: bool = False,
        ls_init_value: float | None = 1e-6,
        act_layer: Callable[[Tensor], Tensor] = nn.gelu,
        drop_prob: float = 0.0,
    ):
        super().__init__()
        hidden_chs = int(mlp_ratio * chs)
        self.conv_dw = nn.Conv2d(chs, chs, kernel_size, padding=kernel_size // 2, groups=chs)
        self.norm = nn.LayerNorm(chs, eps=1e-6)
        self.fc1 = nn.Linear(chs, hidden_chs)
        self.act = act_layer
        self.grn = GlobalResponseNorm(hidden_chs) if use_grn else nn.Identity()
        self.fc2 = nn.Linear(hidden_chs, chs)
        self.gamma = ls_init_value * ht.ones(chs) if ls_init_value is not None else None
        self.drop_prob = drop_prob

    def __call__(self, x: Float[Tensor, "B C H W"]) -> Float[Tensor, "B C H W"]:
        shortcut = x
        x = self.conv_dw(x)
        x = x.transpose(0, 2, 3, 1)
        x = self.fc2(self.grn(self.act(self.fc1(self.norm(x)))))
        x = x.transpose(0, 3, 1, 2)
        if self.gamma is not None:
            x = x * self.gamma.reshape(1, -1, 1, 1)
        return drop_path(x, self.drop_prob, self.training) + shortcut


class ConvNeXtStage(nn.Module):
    def __init__(self, in_chs: int, out_chs: int, stride: int, dp_rates: list[float], **kwargs):
        super().__init__()
        self.downsample: nn.Module
        if in_chs != out_chs or stride > 1:
            self.downsample = nn.Sequential(
                LayerNorm2d(in_chs), nn.Conv2d(in_chs, out_chs, kernel_size=stride, stride=stride)
            )
        else:
            self.downsample = nn.Identity()
        self.blocks = nn.Sequential(
            *[ConvNeXtBlock(out_chs, drop_prob=rate, **kwargs) for rate in dp_rates]
        )

    def __call__(self, x: Float[Tensor, "B C_in H W"]) -> Float[Tensor, "B C_out H_out W_out"]:
        return self.blocks(self.downsample(x))


class ConvNeXt(nn.Module):
    def __init__(
        self,
        in_chans: int = 3,
        num_classes: int = 1000,
        depths: tuple[int, ...] = (3, 3, 9, 3),
        dims: tuple[int, ...] = (96, 192, 384, 768),
        drop_path_rate: float = 0.0,
        **block_kwargs,
    ):
        super().__init__()
        norm_layer = partial(LayerNorm2d, eps=1e-6)
        self.stem = nn.Sequential(nn.Conv2d(in_chans, dims[0], 4, stride=4), norm_layer(dims[0]))
        dpr = ht.linspace(0, drop_path_rate, sum(depths)).tolist()
        stages = []
        prev_chs = dims[0]
        for i, out_chs in enumerate(dims):
            rates = dpr[sum(depths[:i]) : sum(depths[: i + 1])]
            stages.append(ConvNeXtStage(prev_chs, out_chs, 2 if i else 1, rates, **block_kwargs))
            prev_chs = out_chs
        self.stages = nn.Sequential(*stages)
        self.num_features = prev_chs
        self.head_norm = norm_layer(self.num_features)
        self.head = nn.Linear(self.num_features, num_classes)

    def forward_features(self, x: Float[Tensor, "B C H W"]) -> Float[Tensor, "B num_features h w"]:
        return self.stages(self.stem(x))

    def forward_head(self, x: Float[Tensor, "B C h w"], pre_logits: bool = False) -> Tensor:
        x = self.head_norm(nn.adaptive_avg_pool2d(x, 1)).flatten(1)
        return x if pre_logits else self.head(x)

    def __call__(self, x: Float[Tensor, "B C H W"]) -> Float[Tensor, "B num_classes"]:
        x = self.forward_features(x)
        x = self.forward_head(x)
        return x


def convnextv2_test(**kwargs) -> ConvNeXt:
    return ConvNeXt(depths=(1, 2, 1), dims=(6, 10, 14), kernel_size=5, use_grn=True, **kwargs)


def main():
    ht.random.seed(42)
    model = convnextv2_test(num_classes=13, drop_path_rate=0.1, ls_init_value=0.1)
    x, target = ht.random.normal((5, 3, 37, 50)), ht.random.randint(0, 13, (5,))
    grads = ht.grad(lambda m: nn.cross_entropy(m(x), target, label_smoothing=0.1))(model)
    ht.optim.AdamW(4e-3, weight_decay=0.05).step(model, grads)
    features = model.eval().forward_features(x)
    assert features.shape == (5, 14, 2, 3)
    assert model.forward_head(features, pre_logits=True).shape == (5, 14)


if __name__ == "__main__":
    main()
