"""An EfficientNet-like network of MBConv blocks, in the habits of torchvision."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


def _make_divisible(v: float, divisor: int = 4) -> int:
    rounded = max(divisor, int(v + divisor / 2) // divisor * divisor)
    return rounded + divisor if rounded < 0.9 * v else rounded


def stochastic_depth(
    input: Float[Tensor, "N *rest"], p: float, training: bool = True
) -> Float[Tensor, "N *rest"]:
    if not training or p == 0.0:
        return input
    size = [input.shape[0]] + [1] * (input.ndim - 1)
    noise = (ht.random.uniform(size) >= p).astype(input.dtype)
    return input * noise / (1.0 - p)


class ConvNormActivation(nn.Sequential):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 3,
        stride: int = 1,
        groups: int = 1,
        activation: Callable[[Tensor], Tensor] | None = nn.silu,
    ) -> None:
        padding = (kernel_size - 1) // 2
        layers: list[Callable[[Tensor], Tensor]] = [
            nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, groups, bias=False),
            nn.BatchNorm2d(out_channels),
        ]
        if activation is not None:
            layers.append(activation)
        super().__init__(*layers)
        self.out_channels = out_channels


class SqueezeExcitation(nn.Module):
    def __init__(self, input_channels: int, squeeze_channels: int) -> None:
        super().__init__()
        self.fc1 = nn.Conv2d(input_channels, squeeze_channels, 1)
        self.fc2 = nn.Conv2d(squeeze_channels, input_channels, 1)

    def _scale(self, input: Float[Tensor, "N C H W"]) -> Float[Tensor, "N C 1 1"]:
        scale = nn.adaptive_avg_pool2d(input, 1)
        return nn.sigmoid(self.fc2(nn.silu(self.fc1(scale))))

    def __call__(self, input: Float[Tensor, "N C H W"]) -> Float[Tensor, "N C H W"]:
        return self._scale(input) * input


class MBConvConfig:
    def __init__(
        self, expand: float, kernel: int, stride: int, c_in: int, c_out: int, n: int, mult: float
    ) -> None:
        self.expand_ratio, self.kernel, self.stride = expand, kernel, stride
        self.input_channels = _make_divisible(c_in * mult)
        self.out_channels = _make_divisible(c_out * mult)
        self.num_layers = math.ceil(n * mult)


class MBConv(nn.Module):
    def __init__(self, cnf: MBConvConfig, first: bool, stochastic_depth_prob: float) -> None:
        super().__init__()
        c_in, stride = (cnf.input_channels, cnf.stride) if first else (cnf.out_channels, 1)
        self.use_res_connect = stride == 1 and c_in == cnf.out_channels
        self.stochastic_depth_prob = stochastic_depth_prob

        layers: list[nn.Module] = []
        expanded = _make_divisible(c_in * cnf.expand_ratio)
        if expanded != c_in:
            layers.append(ConvNormActivation(c_in, expanded, kernel_size=1))
        layers.append(ConvNormActivation(expanded, expanded, cnf.kernel, stride, groups=expanded))
        layers.append(SqueezeExcitation(expanded, max(1, c_in // 4)))
        layers.append(ConvNormActivation(expanded, cnf.out_channels, 1, activation=None))
        self.block = nn.Sequential(*layers)

    def __call__(self, input: Float[Tensor, "N C_in H W"]) -> Float[Tensor, "N C_out H_out W_out"]:
        result = self.block(input)
        if self.use_res_connect:
            result = stochastic_depth(result, self.stochastic_depth_prob, self.training)
            result += input
        return result


class EfficientNet(nn.Module):
    def __init__(
        self, setting: Sequence[MBConvConfig], dropout: float, num_classes: int = 1000
    ) -> None:
        super().__init__()
        if not setting:
            raise ValueError("setting should not be empty")
        layers: list[nn.Module] = [ConvNormActivation(3, setting[0].input_channels, stride=2)]
        for stage_id, cnf in enumerate(setting):
            sd_prob = 0.2 * stage_id / len(setting)
            stage = [MBConv(cnf, i == 0, sd_prob) for i in range(cnf.num_layers)]
            layers.append(nn.Sequential(*stage))

        last_channel = 4 * setting[-1].out_channels
        layers.append(ConvNormActivation(setting[-1].out_channels, last_channel, kernel_size=1))
        self.features = nn.Sequential(*layers)
        self.classifier = nn.Sequential(nn.Dropout(dropout), nn.Linear(last_channel, num_classes))

    def __call__(self, x: Float[Tensor, "N 3 H W"]) -> Float[Tensor, "N num_classes"]:
        x = self.features(x)
        x = nn.adaptive_avg_pool2d(x, 1)
        x = ht.flatten(x, 1)
        return self.classifier(x)


def criterion(
    model: EfficientNet, image: Float[Tensor, "N 3 H W"], target: Int[Tensor, "N"]
) -> Float[Tensor, ""]:
    return nn.cross_entropy(model(image), target, label_smoothing=0.1)


def main() -> None:
    ht.random.seed(0)
    conf = partial(MBConvConfig, mult=1.1)
    setting = [conf(1, 3, 1, 8, 4, 1), conf(3, 5, 2, 4, 12, 1), conf(2, 3, 2, 12, 18, 1)]
    model = EfficientNet(setting, dropout=0.2, num_classes=7)
    image, target = ht.random.normal((5, 3, 23, 29)), ht.random.randint(0, 7, (5,))
    loss, grads = ht.value_and_grad(criterion)(model, image, target)
    ht.optim.SGD(0.05, momentum=0.9).step(model, grads)

    _, pred = ht.topk(model.eval()(image), 2, axis=1)
    correct = target[None] == pred.T
    assert correct.shape == (2, 5)
    print(f"loss {loss.item():.3f} acc@2 {correct.any(axis=0).mean().item():.2f}")


if __name__ == "__main__":
    main()
