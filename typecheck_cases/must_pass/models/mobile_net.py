"""Inverted residuals with squeeze-and-excitation, a channel shuffle, and a detection head."""

from typing import ClassVar

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


def make_divisible(value: float, divisor: int = 2) -> int:
    return max(divisor, int(value + divisor / 2) // divisor * divisor)


class ConvNorm(nn.Sequential):
    def __init__(self, cin: int, cout: int, k: int = 3, stride: int = 1, groups: int = 1) -> None:
        super().__init__(
            nn.Conv2d(cin, cout, k, stride, (k - 1) // 2, groups=groups, bias=False),
            nn.BatchNorm2d(cout),
            nn.silu,
        )


class SqueezeExcite(nn.Module):
    def __init__(self, c: int, reduction: int = 4) -> None:
        squeezed = max(1, c // reduction)
        self.fc1, self.fc2 = nn.Linear(c, squeezed), nn.Linear(squeezed, c)

    def __call__(self, x: Float[Tensor, "n c h w"]) -> Float[Tensor, "n c h w"]:
        n, c, *_ = x.shape
        pooled = nn.adaptive_avg_pool2d(x, 1).reshape(n, c)
        return x * nn.sigmoid(self.fc2(nn.relu(self.fc1(pooled)))).reshape(n, c, 1, 1)


def shuffle(x: Float[Tensor, "n c h w"], groups: int) -> Float[Tensor, "n c h w"]:
    n, c, h, w = x.shape
    return x.reshape(n, groups, c // groups, h, w).swapaxes(1, 2).reshape(n, c, h, w)


def pixel_shuffle(x: Float[Tensor, "n c h w"], r: int) -> Float[Tensor, "n c//(r*r) h*r w*r"]:
    n, c, h, w = x.shape
    x = x.reshape(n, c // r**2, r, r, h, w).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(n, -1, h * r, w * r)


class InvertedResidual(nn.Module):
    def __init__(self, cin: int, cout: int, stride: int, expand: int) -> None:
        assert stride in (1, 2)
        hidden = cin * expand
        self.use_residual = stride == 1 and cin == cout
        self.expand = ConvNorm(cin, hidden, k=1) if expand != 1 else nn.Identity()
        self.depthwise = ConvNorm(hidden, hidden, stride=stride, groups=hidden)
        self.excite = SqueezeExcite(hidden)
        self.project = nn.Conv2d(hidden, cout, 1)

    def __call__(
        self, x: Float[Tensor, "n cin h w"]
    ) -> Float[Tensor, "n cout (h-1)//stride+1 (w-1)//stride+1"]:
        y = self.project(self.excite(self.depthwise(self.expand(x))))
        return x + y if self.use_residual else y


class Detector(nn.Module):
    SETTINGS: ClassVar = [(1, 4, 1), (2, 8, 2)]

    def __init__(self, classes: int, anchors: int = 3, multiplier: float = 1.0) -> None:
        self.anchors, self.outputs = anchors, classes + 5
        channels = make_divisible(4 * multiplier)
        self.stem = ConvNorm(3, channels, stride=2)
        self.stages = []
        for expand, width, stride in self.SETTINGS:
            self.stages.append(InvertedResidual(channels, width, stride, expand))
            channels = width
        self.head = nn.Conv2d(channels // 4, anchors * self.outputs, 1)
        self._priors = ht.random.uniform((anchors, 2), low=1.0, high=4.0)

    def __call__(self, images: Float[Tensor, "n 3 h w"]) -> Float[Tensor, "n boxes classes+5"]:
        x = self.stem(images)
        for stage in self.stages:
            x = shuffle(stage(x), 2)
        return self.decode(self.head(pixel_shuffle(x, 2)))

    def decode(
        self, raw: Float[Tensor, "n anchors*(classes+5) ny nx"]
    ) -> Float[Tensor, "n anchors*ny*nx classes+5"]:
        n, _, ny, nx = raw.shape
        y = nn.sigmoid(raw.reshape(n, self.anchors, self.outputs, ny, nx).transpose(0, 1, 3, 4, 2))
        rows, columns = ht.meshgrid(ht.arange(ny), ht.arange(nx), indexing="ij")
        grid = ht.stack((columns, rows), axis=2).astype(y.dtype)
        y[..., 0:2] = y[..., 0:2] * 2 - 0.5 + grid
        y[..., 2:4] = (y[..., 2:4] * 2) ** 2 * self._priors.reshape(1, -1, 1, 1, 2)
        return y.reshape(n, -1, self.outputs)


def main() -> None:
    boxes = Detector(classes=2).eval()(ht.random.normal((1, 3, 8, 12)))
    assert boxes.shape == (1, 3 * 4 * 6, 7)
    assert (boxes[..., 2:] > 0).all()


if __name__ == "__main__":
    main()
