"""A U-Net segmenter with padded skip connections and a Dice loss, in the manner of fastMRI."""

from __future__ import annotations

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


class ConvBlock(nn.Module):
    """Two convolutions, each with batch normalization and a leaky ReLU."""

    def __init__(self, in_chans: int, out_chans: int, drop_prob: float):
        super().__init__()
        self.in_chans = in_chans
        self.out_chans = out_chans
        self.layers = nn.Sequential(
            nn.Conv2d(in_chans, out_chans, kernel_size=3, padding=1, bias=False),
            nn.BatchNorm2d(out_chans),
            nn.leaky_relu,
            nn.Dropout(drop_prob),
            nn.Conv2d(out_chans, out_chans, kernel_size=3, padding=1, bias=False),
            nn.BatchNorm2d(out_chans),
            nn.leaky_relu,
        )

    def __call__(self, image: Float[Tensor, "N in_chans H W"]) -> Float[Tensor, "N out_chans H W"]:
        return self.layers(image)


class UpBlock(nn.Module):
    """Doubles the resolution, and merges the result with a skip connection."""

    def __init__(self, chans: int, drop_prob: float):
        super().__init__()
        self.up = nn.ConvTranspose2d(chans * 2, chans, kernel_size=2, stride=2, bias=False)
        self.conv = ConvBlock(chans * 2, chans, drop_prob)

    def __call__(
        self, image: Float[Tensor, "N 2*chans h w"], skip: Float[Tensor, "N chans H W"]
    ) -> Float[Tensor, "N chans H W"]:
        output = self.up(image)

        # pooling drops a row or a column where the size was odd
        pad_h = skip.shape[-2] - output.shape[-2]
        pad_w = skip.shape[-1] - output.shape[-1]
        if pad_h or pad_w:
            output = ht.pad(output, ((0, 0), (0, 0), (0, pad_h), (0, pad_w)), mode="reflect")

        return self.conv(ht.concat([output, skip], axis=1))


class Unet(nn.Module):
    def __init__(
        self,
        in_chans: int,
        num_classes: int,
        chans: int = 32,
        num_pool_layers: int = 4,
        drop_prob: float = 0.0,
    ):
        super().__init__()
        self.down_layers = [ConvBlock(in_chans, chans, drop_prob)]
        ch = chans
        for _ in range(num_pool_layers - 1):
            self.down_layers.append(ConvBlock(ch, ch * 2, drop_prob))
            ch *= 2
        self.bottleneck = ConvBlock(ch, ch * 2, drop_prob)

        self.up_layers = []
        for _ in range(num_pool_layers):
            self.up_layers.append(UpBlock(ch, drop_prob))
            ch //= 2
        self.classifier = nn.Conv2d(chans, num_classes, kernel_size=1)

    def norm(self, x: Float[Tensor, "N C H W"]) -> Float[Tensor, "N C H W"]:
        b, c, h, w = x.shape
        flat = x.reshape(b, c, h * w)
        mean = flat.mean(axis=2).reshape(b, c, 1, 1)
        std = flat.std(axis=2).reshape(b, c, 1, 1)
        return (x - mean) / std

    def __call__(
        self, image: Float[Tensor, "N in_chans H W"]
    ) -> Float[Tensor, "N num_classes H W"]:
        stack = []
        output = self.norm(image)

        for layer in self.down_layers:
            output = layer(output)
            stack.append(output)
            output = nn.avg_pool2d(output, kernel_size=2, stride=2)

        output = self.bottleneck(output)

        for up_layer in self.up_layers:
            output = up_layer(output, stack.pop())

        return self.classifier(output)


def dice_score(
    probs: Float[Tensor, "N K H W"], target: Int[Tensor, "N H W"], eps: float = 1e-6
) -> Float[Tensor, "K"]:
    one_hot = nn.one_hot(target, probs.shape[1]).transpose(0, 3, 1, 2)
    dims = (0, *range(2, probs.ndim))
    intersection = (probs * one_hot).sum(axis=dims)
    return (2 * intersection + eps) / (probs.sum(axis=dims) + one_hot.sum(axis=dims) + eps)


def training_step(
    model: Unet, batch: tuple[Float[Tensor, "N C H W"], Int[Tensor, "N H W"]]
) -> tuple[Float[Tensor, ""], dict[str, Tensor]]:
    image, target = batch
    logits = model(image)
    ce = nn.cross_entropy(ht.moveaxis(logits, 1, -1), target)
    dice = dice_score(nn.softmax(logits, axis=1), target)
    return ce + 1 - dice[1:].mean(), {"ce": ce, "dice": dice}


def main() -> None:
    model = Unet(in_chans=2, num_classes=7, chans=5, num_pool_layers=3, drop_prob=0.1)
    optimizer = ht.optim.Adam(1e-3)
    image = ht.random.normal((4, 2, 19, 26))
    target = ht.random.randint(0, 7, (4, 19, 26))

    (loss, logs), grads = ht.value_and_grad(training_step, has_aux=True)(model, (image, target))
    optimizer.step(model, grads)

    prediction = model.eval()(image).argmax(axis=1)
    assert prediction.shape == target.shape
    print(f"loss={loss.item():.3f} ce={logs['ce'].item():.3f}")


if __name__ == "__main__":
    main()
