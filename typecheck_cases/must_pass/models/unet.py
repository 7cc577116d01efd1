"""Two U-Nets for segmentation: one written out, and one built in loops."""

from collections.abc import Sequence
from itertools import pairwise

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


class DoubleConv(nn.Module):
    def __init__(self, c_in: int, c_out: int, c_mid: int | None = None) -> None:
        if c_mid is None:
            c_mid = c_out
        self.layers = nn.Sequential(
            nn.Conv2d(c_in, c_mid, 3, padding=1, bias=False),
            nn.BatchNorm2d(c_mid),
            nn.relu,
            nn.Conv2d(c_mid, c_out, 3, padding=1),
            nn.relu,
        )

    def __call__(self, x: Float[Tensor, "b c_in h w"]) -> Float[Tensor, "b c_out h w"]:
        return self.layers(x)


class Up(nn.Module):
    def __init__(self, c_in: int, c_out: int) -> None:
        self.up = nn.ConvTranspose2d(c_in, c_in // 2, kernel_size=2, stride=2)
        self.conv = DoubleConv(c_in, c_out)

    def __call__(
        self, x: Float[Tensor, "b c_in small_h small_w"], skip: Float[Tensor, "b c_in//2 h w"]
    ) -> Float[Tensor, "b c_out h w"]:
        x = self.up(x)
        dy, dx = skip.shape[2] - x.shape[2], skip.shape[3] - x.shape[3]
        x = ht.pad(x, ((0, 0), (0, 0), (dy // 2, dy - dy // 2), (dx // 2, dx - dx // 2)))
        return self.conv(ht.concat([skip, x], axis=1))


class UNet(nn.Module):
    def __init__(self, channels: int, classes: int, base: int = 2) -> None:
        self.inc = DoubleConv(channels, base)
        self.down1 = DoubleConv(base, base * 2)
        self.down2 = DoubleConv(base * 2, base * 4)
        self.up1 = Up(base * 4, base * 2)
        self.up2 = DoubleConv(base * 3, base)
        self.outc = nn.Conv2d(base, classes, kernel_size=1)

    def __call__(self, x: Float[Tensor, "b channels h w"]) -> Float[Tensor, "b classes h w"]:
        x1 = self.inc(x)
        x2 = self.down1(nn.max_pool2d(x1, 2))
        x3 = self.down2(nn.max_pool2d(x2, 2))
        x = self.up1(x3, x2)
        x = self.up2(ht.concat([nn.upsample(x, 2), x1], axis=1))
        return self.outc(x)


class LoopedUNet(nn.Module):
    def __init__(self, widths: Sequence[int], classes: int) -> None:
        self.downs = [DoubleConv(a, b) for a, b in pairwise([3, *widths])]
        self.ups = []
        for wide, narrow in pairwise(reversed(widths)):
            self.ups.append(Up(wide, narrow))
        self.head = nn.Conv2d(widths[0], classes, 1)

    def __call__(self, x: Float[Tensor, "b 3 h w"]) -> Float[Tensor, "b classes h w"]:
        skips = []
        for i, down in enumerate(self.downs):
            x = down(x)
            if i < len(self.downs) - 1:
                skips.append(x)
                x = nn.avg_pool2d(x, 2)
        for up in self.ups:
            x = up(x, skips.pop())
        return self.head(x)


def dice_loss(logits: Float[Tensor, "b k h w"], labels: Int[Tensor, "b h w"]) -> Float[Tensor, ""]:
    probabilities = nn.softmax(logits, axis=1)
    target = nn.one_hot(labels, logits.shape[1]).transpose(0, 3, 1, 2)
    axes = (0, 2, 3)
    overlap = (probabilities * target).sum(axes)
    dice = (2 * overlap + 1) / (probabilities.sum(axes) + target.sum(axes) + 1)
    return 1 - dice.mean() + nn.cross_entropy(ht.moveaxis(logits, 1, -1), labels)


def main() -> None:
    images, labels = ht.random.normal((2, 3, 10, 8)), ht.random.randint(0, 5, (2, 10, 8))
    for model in [UNet(3, classes=5), LoopedUNet([2, 4], classes=5)]:
        assert dice_loss(model(images), labels).item() > 0


if __name__ == "__main__":
    main()
