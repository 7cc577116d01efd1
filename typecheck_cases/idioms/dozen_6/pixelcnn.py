"""A class-conditional gated PixelCNN with masked convolutions, as a student's script."""

import numpy as np
from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

# hyperparameters
BATCH_SIZE = 4
IMG_H, IMG_W = 5, 7
CHANNELS = 3
LEVELS = 6  # colour values after quantising
HIDDEN = 11
N_CLASSES = 10
LR = 3e-3


class MaskedConv2d(nn.Conv2d):
    def __init__(self, mask_type, *args, **kwargs):
        super().__init__(*args, **kwargs)
        assert mask_type in ("A", "B")
        _, _, kh, kw = self.weight.shape
        mask = np.ones((kh, kw), dtype=np.float32)
        mask[kh // 2, kw // 2 + (mask_type == "B") :] = 0  # A can't see the centre pixel
        mask[kh // 2 + 1 :] = 0
        self._mask = ht.asarray(mask)

    def __call__(self, x: Float[Tensor, "N C_in H W"]) -> Float[Tensor, "N C_out H W"]:
        return nn.conv2d(x, self.weight * self._mask, self.bias, padding="same")


class GatedBlock(nn.Module):
    def __init__(self, ch, k=3):
        super().__init__()
        self.conv = MaskedConv2d("B", ch, 2 * ch, k)
        self.label_emb = nn.Embedding(N_CLASSES, 2 * ch)
        self.res = nn.Conv2d(ch, ch, 1)
        self.skip = nn.Conv2d(ch, ch, 1)

    def __call__(
        self, x: Float[Tensor, "N C H W"], y: Int[Tensor, "N"]
    ) -> tuple[Float[Tensor, "N C H W"], Float[Tensor, "N C H W"]]:
        C = x.shape[1]
        out = self.conv(x)
        out = out + self.label_emb(y).reshape(len(y), -1, 1, 1)
        out = ht.tanh(out[:, :C]) * nn.sigmoid(out[:, C:])
        return x + self.res(out), self.skip(out)


class PixelCNN(nn.Module):
    def __init__(self, n_blocks=2):
        super().__init__()
        self.first = MaskedConv2d("A", CHANNELS, HIDDEN, kernel_size=5)
        self.blocks = [GatedBlock(HIDDEN) for _ in range(n_blocks)]
        self.head = nn.Sequential(
            nn.relu, nn.Conv2d(HIDDEN, 17, 1), nn.relu, nn.Conv2d(17, CHANNELS * LEVELS, 1)
        )

    def __call__(
        self, img: Int[Tensor, "N 3 H W"], y: Int[Tensor, "N"]
    ) -> Float[Tensor, "N 3 H W levels"]:
        N, C, H, W = img.shape
        x = img.astype(ht.float32) / (LEVELS - 1) * 2 - 1
        x = self.first(x)
        skips = []
        for block in self.blocks:
            x, s = block(x, y)
            skips.append(s)
        x = self.head(x + sum(skips))
        x = x.reshape(N, C, LEVELS, H, W)
        return x.transpose(0, 1, 3, 4, 2)  # classes go last here!


def bits_per_dim(model, img: Int[Tensor, "N 3 H W"], y: Int[Tensor, "N"]) -> Float[Tensor, ""]:
    nll = nn.cross_entropy(model(img, y), img, reduction="none")
    return nll.mean(axis=(1, 2, 3)).mean() / float(np.log(2))


def sample(model: PixelCNN, y: Int[Tensor, "N"], h: int, w: int) -> Int[Tensor, "N 3 h w"]:
    img = ht.zeros((len(y), CHANNELS, h, w), dtype=ht.int32)
    for i in range(h):
        for j in range(w):
            logits = model(img[:, :, : i + 1], y)  # rows below don't matter
            img[:, :, i, j] = ht.random.categorical(logits[:, :, i, j])
    return img


def make_grid(imgs: Int[Tensor, "N C H W"]) -> Int[Tensor, "H N*W C"]:
    n, c, h, w = imgs.shape
    return imgs.transpose(2, 0, 3, 1).reshape(h, n * w, c)


def main() -> None:
    ht.random.seed(0)
    rng = np.random.default_rng(0)
    data = rng.integers(0, LEVELS, size=(9, IMG_H, IMG_W, CHANNELS))
    labels = rng.integers(0, N_CLASSES, size=9)
    model = PixelCNN()
    opt = ht.optim.Adam(LR)
    for start in range(0, len(data), BATCH_SIZE):
        xb = ht.asarray(data[start : start + BATCH_SIZE]).transpose(0, 3, 1, 2)
        yb = ht.asarray(labels[start : start + BATCH_SIZE])
        loss, grads = ht.value_and_grad(bits_per_dim)(model, xb, yb)
        opt.step(model, grads)
        print("bpd:", round(loss.item(), 3))

    # sanity check: changing a pixel must not change its own prediction
    changed = xb.copy()
    changed[:, :, 2, 3] = (changed[:, :, 2, 3] + 1) % LEVELS
    assert ht.allclose(model(xb, yb)[:, :, 2, :4], model(changed, yb)[:, :, 2, :4], atol=1e-6)

    grid = make_grid(sample(model, ht.asarray([1, 8]), IMG_H, IMG_W))
    print(grid.numpy().shape)


if __name__ == "__main__":
    main()
