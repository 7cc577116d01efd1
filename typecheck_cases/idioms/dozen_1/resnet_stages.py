"""Residual networks built stage by stage from a block class, in the manner of torchvision."""

from collections.abc import Callable
from typing import Any

import numpy as np

import hesper_typed as ht
from hesper_typed import Tensor, nn


def conv3x3(in_planes: int, out_planes: int, stride: int = 1, dilation: int = 1) -> nn.Conv2d:
    return nn.Conv2d(
        in_planes, out_planes, 3, stride=stride, padding=dilation, bias=False, dilation=dilation
    )


def conv1x1(in_planes: int, out_planes: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(in_planes, out_planes, kernel_size=1, stride=stride, bias=False)


class BasicBlock(nn.Module):
    expansion: int = 1

    def __init__(
        self, inplanes: int, planes: int, stride: int = 1, downsample: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.conv1 = conv3x3(inplanes, planes, stride)
        self.bn1 = nn.BatchNorm2d(planes)
        self.conv2 = conv3x3(planes, planes)
        self.bn2 = nn.BatchNorm2d(planes)
        self.downsample = downsample

    def __call__(self, x: Tensor) -> Tensor:
        identity = x
        out = nn.relu(self.bn1(self.conv1(x)))
        out = self.bn2(self.conv2(out))
        if self.downsample is not None:
            identity = self.downsample(x)
        out += identity
        return nn.relu(out)


class Bottleneck(nn.Module):
    expansion: int = 4

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        base_width: int = 96,
        norm_layer: Callable[..., nn.Module] | None = None,
    ) -> None:
        super().__init__()
        if norm_layer is None:
            norm_layer = nn.BatchNorm2d
        width = int(planes * (base_width / 64.0))
        self.conv1 = conv1x1(inplanes, width)
        self.bn1 = norm_layer(width)
        self.conv2 = conv3x3(width, width, stride)
        self.bn2 = norm_layer(width)
        self.conv3 = conv1x1(width, planes * self.expansion)
        self.bn3 = norm_layer(planes * self.expansion)
        self.downsample = downsample

    def __call__(self, x: Tensor) -> Tensor:
        out = nn.relu(self.bn1(self.conv1(x)))
        out = nn.relu(self.bn2(self.conv2(out)))
        out = self.bn3(self.conv3(out))
        out += x if self.downsample is None else self.downsample(x)
        return nn.relu(out)


class ResNet(nn.Module):
    def __init__(
        self,
        block: type[BasicBlock | Bottleneck],
        layers: list[int],
        num_classes: int = 1000,
        stem_width: int = 64,
    ) -> None:
        super().__init__()
        self.inplanes = stem_width
        self.conv1 = nn.Conv2d(3, self.inplanes, kernel_size=7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(self.inplanes)
        self.layer1 = self._make_layer(block, stem_width, layers[0])
        self.layer2 = self._make_layer(block, stem_width * 2, layers[1], stride=2)
        self.layer3 = self._make_layer(block, stem_width * 4, layers[2], stride=2)
        self.fc = nn.Linear(self.inplanes, num_classes)

    def _make_layer(
        self, block: type[BasicBlock | Bottleneck], planes: int, blocks: int, stride: int = 1
    ) -> nn.Sequential:
        downsample = None
        if stride != 1 or self.inplanes != planes * block.expansion:
            downsample = nn.Sequential(
                conv1x1(self.inplanes, planes * block.expansion, stride),
                nn.BatchNorm2d(planes * block.expansion),
            )
        layers = [block(self.inplanes, planes, stride, downsample)]
        self.inplanes = planes * block.expansion
        for _ in range(1, blocks):
            layers.append(block(self.inplanes, planes))
        return nn.Sequential(*layers)

    def forward_features(self, x: Tensor) -> dict[str, Tensor]:
        x = nn.relu(self.bn1(self.conv1(x)))
        x = nn.max_pool2d(x, kernel_size=3, stride=2, padding=1)
        features = {}
        for name in ("layer1", "layer2", "layer3"):
            x = getattr(self, name)(x)
            features[name] = x
        return features

    def __call__(self, x: Tensor) -> Tensor:
        x = nn.adaptive_avg_pool2d(self.forward_features(x)["layer3"], (1, 1))
        return self.fc(ht.flatten(x, 1))


def resnet10(**kwargs: Any) -> ResNet:
    return ResNet(BasicBlock, [2, 1, 1], **kwargs)


def resnet14(**kwargs: Any) -> ResNet:
    return ResNet(Bottleneck, [1, 2, 1], **kwargs)


def main():
    pixels = np.random.default_rng(0).integers(0, 256, (2, 37, 45, 3), dtype=np.uint8)
    mean = ht.asarray([0.485, 0.456, 0.406]).reshape(-1, 1, 1)
    std = ht.asarray([0.229, 0.224, 0.225]).reshape(-1, 1, 1)
    images = (ht.asarray(pixels).transpose(0, 3, 1, 2).astype(ht.float32) / 255 - mean) / std
    for factory in (resnet10, resnet14):
        model = factory(num_classes=11, stem_width=5).eval()
        _, top = ht.topk(nn.softmax(model(images), axis=1), 4)
        print(top.tolist())


if __name__ == "__main__":
    main()
