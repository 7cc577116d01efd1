"""A DenseNet-BC image classifier, in the style of a vision model zoo."""

from functools import partial
from typing import Any

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

__all__ = ["DenseNet", "densenet_tiny"]


class _DenseLayer(nn.Module):
    def __init__(
        self, num_input_features: int, growth_rate: int, bn_size: int, drop_rate: float
    ) -> None:
        super().__init__()
        inner = bn_size * growth_rate
        self.norm1 = nn.BatchNorm2d(num_input_features)
        self.conv1 = nn.Conv2d(num_input_features, inner, kernel_size=1, stride=1, bias=False)
        self.norm2 = nn.BatchNorm2d(inner)
        self.conv2 = nn.Conv2d(inner, growth_rate, kernel_size=3, stride=1, padding=1, bias=False)
        self.drop_rate = float(drop_rate)

    def bottleneck(
        self, inputs: list[Float[Tensor, "N _ H W"]]
    ) -> Float[Tensor, "N bn_size*growth_rate H W"]:
        return self.conv1(nn.relu(self.norm1(ht.concat(inputs, 1))))

    def __call__(
        self, input: Float[Tensor, "N C H W"] | list[Float[Tensor, "N _ H W"]]
    ) -> Float[Tensor, "N growth_rate H W"]:
        prev_features = [input] if isinstance(input, Tensor) else input
        out = self.conv2(nn.relu(self.norm2(self.bottleneck(prev_features))))
        if self.drop_rate > 0:
            out = nn.dropout(out, p=self.drop_rate, training=self.training)
        return out


class _DenseBlock(nn.Module):
    def __init__(
        self, num_layers: int, num_input_features: int, growth_rate: int, **kwargs: Any
    ) -> None:
        super().__init__()
        self.layers: dict[str, _DenseLayer] = {}
        for i in range(num_layers):
            layer = _DenseLayer(num_input_features + i * growth_rate, growth_rate, **kwargs)
            self.layers[f"denselayer{i + 1}"] = layer

    def __call__(
        self, init_features: Float[Tensor, "N num_input_features H W"]
    ) -> Float[Tensor, "N num_input_features+num_layers*growth_rate H W"]:
        features = [init_features]
        for layer in self.layers.values():
            features.append(layer(features))
        return ht.concat(features, 1)


class _Transition(nn.Module):
    def __init__(self, num_input_features: int, num_output_features: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(num_input_features)
        self.conv = nn.Conv2d(num_input_features, num_output_features, kernel_size=1, bias=False)
        self.pool = partial(nn.avg_pool2d, kernel_size=2, stride=2)

    def __call__(
        self, x: Float[Tensor, "N C_in H W"]
    ) -> Float[Tensor, "N num_output_features H//2 W//2"]:
        return self.pool(self.conv(nn.relu(self.norm(x))))


class DenseNet(nn.Module):
    """Densely connected network.

    Args:
        growth_rate (int): channels that each layer adds
        block_config (tuple of ints): number of layers at each resolution
        num_init_features (int): channels of the stem
        bn_size (int): width of the bottlenecks, in units of ``growth_rate``
    """

    def __init__(
        self,
        growth_rate: int = 32,
        block_config: tuple[int, ...] = (6, 12, 24, 16),
        num_init_features: int = 64,
        bn_size: int = 4,
        drop_rate: float = 0,
        num_classes: int = 1000,
    ) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, num_init_features, kernel_size=7, stride=2, padding=3, bias=False),
            nn.BatchNorm2d(num_init_features),
            nn.relu,
            partial(nn.max_pool2d, kernel_size=3, stride=2, padding=1),
        )
        num_features = num_init_features
        for i, num_layers in enumerate(block_config):
            block = _DenseBlock(
                num_layers, num_features, growth_rate, bn_size=bn_size, drop_rate=drop_rate
            )
            self.features.append(block)
            num_features += num_layers * growth_rate
            if i != len(block_config) - 1:
                self.features.append(_Transition(num_features, num_features // 2))
                num_features //= 2
        self.features.append(nn.BatchNorm2d(num_features))
        self.classifier = nn.Linear(num_features, num_classes)

    def __call__(self, x: Float[Tensor, "N 3 H W"]) -> Float[Tensor, "N num_classes"]:
        out = nn.relu(self.features(x))
        out = nn.adaptive_avg_pool2d(out, (1, 1))
        out = ht.flatten(out, 1)
        return self.classifier(out)


def densenet_tiny(**kwargs: Any) -> DenseNet:
    return DenseNet(7, (2, 3, 2), 10, **kwargs)


def criterion(
    model: DenseNet, image: Float[Tensor, "N 3 H W"], target: Int[Tensor, "N"]
) -> Float[Tensor, ""]:
    return nn.cross_entropy(model(image), target, label_smoothing=0.1)


def main() -> None:
    ht.random.seed(0)
    model = densenet_tiny(num_classes=11, drop_rate=0.1)
    image, target = ht.random.normal((5, 3, 37, 50)), ht.random.randint(0, 11, (5,))
    optimizer = ht.optim.SGD(0.1, momentum=0.9, weight_decay=1e-4)
    loss, grads = ht.value_and_grad(criterion)(model, image, target)
    optimizer.step(model, grads)

    _, pred = ht.topk(model.eval()(image), 4, axis=1)
    correct = target[None] == pred.T
    assert correct.shape == (4, 5)
    print(f"loss {loss.item():.3f} Acc@4 {correct.any(axis=0).mean().item():.2f}")


if __name__ == "__main__":
    main()
