"""A video ResNet with non-local blocks, in the style of torchvision."""

from collections.abc import Callable, Sequence
from typing import Any

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn

__all__ = ["VideoResNet", "nl_r2plus1d_tiny"]


class Conv2Plus1D(nn.Module):
    """A spatial convolution of each frame, followed by a temporal one of each pixel."""

    def __init__(self, in_planes: int, out_planes: int, stride: int = 1) -> None:
        super().__init__()
        midplanes = (in_planes * out_planes * 27) // (in_planes * 9 + 3 * out_planes)
        self.spatial = nn.Conv2d(in_planes, midplanes, 3, stride=stride, padding=1, bias=False)
        self.bn = nn.BatchNorm2d(midplanes)
        self.temporal = nn.Conv2d(midplanes, out_planes, (3, 1), padding=(1, 0), bias=False)

    def __call__(
        self, x: Float[Tensor, "N in_planes T H W"]
    ) -> Float[Tensor, "N out_planes T H_out W_out"]:
        n, c, t, h, w = x.shape
        x = x.transpose(0, 2, 1, 3, 4).reshape(n * t, c, h, w)
        x = nn.relu(self.bn(self.spatial(x)))
        _, c, h, w = x.shape
        x = x.reshape(n, t, c, h * w).swapaxes(1, 2)
        return self.temporal(x).reshape(n, -1, t, h, w)


class BasicBlock(nn.Module):
    expansion: int = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        conv_builder: Callable[..., nn.Module],
        stride: int = 1,
        downsample: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.conv1 = nn.Sequential(conv_builder(inplanes, planes, stride), nn.GroupNorm(1, planes))
        self.conv2 = nn.Sequential(conv_builder(planes, planes), nn.GroupNorm(1, planes))
        self.downsample = downsample
        self.stride = stride

    def __call__(
        self, x: Float[Tensor, "N inplanes T H W"]
    ) -> Float[Tensor, "N planes T H_out W_out"]:
        identity = x
        out = self.conv2(nn.relu(self.conv1(x)))
        if self.downsample is not None:
            identity = self.downsample(x)
        out += identity
        return nn.relu(out)


class NonLocalBlock(nn.Module):
    def __init__(self, channels: int, reduction: int = 2, sub_sample: bool = True) -> None:
        super().__init__()
        self.inter_channels = max(channels // reduction, 1)
        self.sub_sample = sub_sample
        self.theta = nn.Conv1d(channels, self.inter_channels, kernel_size=1)
        self.phi = nn.Conv1d(channels, self.inter_channels, kernel_size=1)
        self.g = nn.Conv1d(channels, self.inter_channels, kernel_size=1)
        self.out = nn.Conv1d(self.inter_channels, channels, kernel_size=1)
        self.bn = nn.BatchNorm1d(channels)
        self.bn.weight[:] = 0.0  # The block starts out as the identity.

    def __call__(self, x: Float[Tensor, "N C T H W"]) -> Float[Tensor, "N C T H W"]:
        N, C, T, H, W = x.shape
        context = x
        if self.sub_sample:
            context = nn.max_pool2d(x.reshape(N, C * T, H, W), kernel_size=2)
        context = context.reshape(N, C, -1)

        theta = self.theta(ht.flatten(x, 2))
        affinity = ht.einsum("nct,ncp->ntp", theta, self.phi(context))
        affinity = nn.softmax(affinity * self.inter_channels**-0.5, axis=2)
        y = ht.matmul(self.g(context), affinity.swapaxes(1, 2))
        return x + self.bn(self.out(y)).reshape(N, C, *x.shape[2:])


class VideoResNet(nn.Module):
    def __init__(
        self,
        block: type[BasicBlock],
        layers: Sequence[int],
        width: int = 64,
        num_classes: int = 400,
    ) -> None:
        super().__init__()
        self.inplanes = width
        self.stem = nn.Sequential(Conv2Plus1D(3, self.inplanes, stride=2), nn.relu)
        self.layer1 = self._make_layer(block, width, layers[0])
        self.layer2 = self._make_layer(block, width * 2, layers[1], stride=2, non_local=True)
        self.fc = nn.Linear(width * 2 * block.expansion, num_classes)

    def _make_layer(
        self,
        block: type[BasicBlock],
        planes: int,
        blocks: int,
        stride: int = 1,
        non_local: bool = False,
    ) -> nn.Sequential:
        downsample = None
        if stride != 1 or self.inplanes != planes * block.expansion:
            downsample = Conv2Plus1D(self.inplanes, planes * block.expansion, stride)
        layers: list[nn.Module] = [block(self.inplanes, planes, Conv2Plus1D, stride, downsample)]
        self.inplanes = planes * block.expansion
        for _ in range(1, blocks):
            if non_local:
                layers.append(NonLocalBlock(self.inplanes))
            layers.append(block(self.inplanes, planes, Conv2Plus1D))
        return nn.Sequential(*layers)

    def __call__(self, x: Float[Tensor, "N 3 T H W"]) -> Float[Tensor, "N num_classes"]:
        x = self.stem(x)
        x = self.layer1(x)
        x = self.layer2(x)
        x = x.mean(axis=(2, 3, 4), keepdims=True)
        x = ht.flatten(x, 1)
        return self.fc(x)


def nl_r2plus1d_tiny(**kwargs: Any) -> VideoResNet:
    return VideoResNet(BasicBlock, [1, 2], width=7, **kwargs)


def main() -> None:
    model = nl_r2plus1d_tiny(num_classes=11)
    video = ht.random.uniform((2, 5, 17, 23, 3))
    video = ht.permute_dims(video, (0, 4, 1, 2, 3))  # NTHWC to NCTHW
    target = ht.asarray([4, 9])
    loss, grads = ht.value_and_grad(lambda m: nn.cross_entropy(m(video), target))(model)
    ht.optim.SGD(0.01, momentum=0.9, weight_decay=1e-4).step(model, grads)
    _, pred = ht.topk(model.eval()(video), 4, axis=1)
    correct = target[None] == pred.T
    print(f"loss {loss.item():.3f}, acc@4 {correct.any(axis=0).mean().item():.2f}")


if __name__ == "__main__":
    main()
