"""A MobileNetV3 built from a table of settings, with squeeze-excite and a folded batch norm."""

from functools import partial
from typing import NamedTuple

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn

FeatureMap = Float[Tensor, "N C H W"]


class Setting(NamedTuple):
    kernel: int
    expand_ratio: float
    channels: int
    use_se: bool
    stride: int


SMALL = [
    # k, t, c, SE, s
    [3, 1, 16, True, 2],
    [3, 4.5, 24, False, 2],
    [5, 3.67, 24, True, 1],
]


def make_divisible(v: float, divisor: int = 2, min_value: int | None = None) -> int:
    min_value = min_value or divisor
    new_v = max(min_value, int(v + divisor / 2) // divisor * divisor)
    if new_v < 0.9 * v:
        new_v += divisor
    return new_v


def hard_sigmoid(x: Tensor) -> Tensor:
    return ht.clip(x + 3.0, 0.0, 6.0) / 6.0


def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x)


def drop_path(x, drop_prob: float = 0.0, training: bool = False):
    if drop_prob == 0.0 or not training:
        return x
    shape = (x.shape[0],) + (1,) * (x.ndim - 1)
    return x / (1 - drop_prob) * ht.floor(1 - drop_prob + ht.random.uniform(shape, dtype=x.dtype))


class ConvBNAct(nn.Sequential):
    def __init__(self, in_chs, out_chs, kernel_size=3, stride=1, groups=1, act=hard_swish):
        padding = (kernel_size - 1) // 2
        layers = [
            nn.Conv2d(in_chs, out_chs, kernel_size, stride, padding, groups=groups, bias=False),
            nn.BatchNorm2d(out_chs),
        ]
        if act is not None:
            layers.append(act)
        super().__init__(*layers)
        self.out_channels = out_chs


class SqueezeExcite(nn.Module):
    def __init__(self, channel: int, reduction: int = 4):
        super().__init__()
        self.fc = nn.Sequential(
            nn.Linear(channel, make_divisible(channel // reduction)),
            nn.relu,
            nn.Linear(make_divisible(channel // reduction), channel),
            hard_sigmoid,
        )

    def __call__(self, x: FeatureMap) -> FeatureMap:
        b, c, _, _ = x.shape
        y = nn.adaptive_avg_pool2d(x, 1).reshape(b, c)
        return x * ht.broadcast_to(self.fc(y).reshape(b, c, 1, 1), x.shape)


class InvertedResidual(nn.Module):
    def __init__(self, inp: int, oup: int, cnf: Setting, se_layer=SqueezeExcite, drop=0.1):
        super().__init__()
        hidden_dim = make_divisible(inp * cnf.expand_ratio)
        self.has_skip = cnf.stride == 1 and inp == oup
        self.drop = drop
        self.conv_pw = ConvBNAct(inp, hidden_dim, 1) if hidden_dim != inp else nn.Identity()
        self.conv_dw = ConvBNAct(hidden_dim, hidden_dim, cnf.kernel, cnf.stride, groups=hidden_dim)
        self.se = se_layer(hidden_dim) if cnf.use_se else nn.Identity()
        self.conv_pwl = ConvBNAct(hidden_dim, oup, kernel_size=1, act=None)

    def __call__(self, x: FeatureMap) -> Float[Tensor, "N C_out H_out W_out"]:
        shortcut = x
        x = self.conv_pwl(self.se(self.conv_dw(self.conv_pw(x))))
        if self.has_skip:
            x = drop_path(x, self.drop, self.training) + shortcut
        return x


class MobileNetV3(nn.Module):
    def __init__(self, cfgs, num_classes: int = 1000, width_mult: float = 1.0):
        super().__init__()
        scale = partial(make_divisible, divisor=2)
        layers = [ConvBNAct(3, input_channel := scale(16 * width_mult), stride=2)]
        for row in cfgs:
            cnf = Setting(*row)
            output_channel = scale(cnf.channels * width_mult)
            layers.append(InvertedResidual(input_channel, output_channel, cnf))
            input_channel = output_channel
        layers.append(ConvBNAct(input_channel, 3 * input_channel, kernel_size=1))
        self.features = nn.Sequential(*layers)
        self.num_features = layers[-1].out_channels
        self.reset_classifier(num_classes)

    def reset_classifier(self, num_classes: int):
        self.classifier = (
            nn.Linear(self.num_features, num_classes) if num_classes else nn.Identity()
        )

    def __call__(self, x: Float[Tensor, "N 3 H W"]) -> Float[Tensor, "N outputs"]:
        x = self.features(x)
        x = nn.avg_pool2d(x, x.shape[2:])
        return self.classifier(x.reshape(x.shape[0], -1))


def fuse_conv_bn(conv: nn.Conv2d, bn: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    factor = bn.weight / ht.sqrt(bn.running_var + bn.eps)
    return conv.weight * factor.reshape(-1, 1, 1, 1), bn.bias - bn.running_mean * factor


def main():
    model = MobileNetV3(SMALL, num_classes=13, width_mult=0.4)
    x = ht.random.normal((7, 3, 27, 35))
    print(model(x).numpy().shape)
    model.reset_classifier(0)
    print(model.eval()(x).numpy().shape)
    stem = model.features[0]
    weight, bias = fuse_conv_bn(stem[0], stem[1])
    assert ht.allclose(hard_swish(nn.conv2d(x, weight, bias, 2, 1)), stem(x), atol=1e-4)


if __name__ == "__main__":
    main()
