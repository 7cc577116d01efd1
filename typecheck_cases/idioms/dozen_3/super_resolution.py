"""A super-resolution network in the manner of BasicSR: a registry, dense blocks, pixel shuffle."""

import math

import numpy as np
from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn

Image = Float[Tensor, "n c h w"]
ARCH_REGISTRY: dict[str, type] = {}


def register(cls):
    ARCH_REGISTRY[cls.__name__] = cls
    return cls


def default_conv(in_channels, out_channels, kernel_size=3, bias=True):
    return nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=bias)


def make_layer(basic_block, num_basic_block, **kwarg):
    return nn.Sequential(*(basic_block(**kwarg) for _ in range(num_basic_block)))


def pixel_shuffle(x: Float[Tensor, "n c_in h w"], r: int) -> Float[Tensor, "n c_out h_out w_out"]:
    n, c, h, w = x.shape
    c //= r**2
    x = x.reshape(n, c, r, r, h, w).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(n, c, h * r, w * r)


class ChannelAttention(nn.Module):
    def __init__(self, num_feat: int, squeeze_factor: int = 4):
        self.attention = nn.Sequential(
            lambda x: nn.adaptive_avg_pool2d(x, 1),
            nn.Conv2d(num_feat, num_feat // squeeze_factor, 1),
            nn.relu,
            nn.Conv2d(num_feat // squeeze_factor, num_feat, 1),
            nn.sigmoid,
        )

    def __call__(self, x: Image) -> Image:
        return x * self.attention(x)


class ResidualDenseBlock(nn.Module):
    def __init__(self, num_feat: int = 64, num_grow_ch: int = 32, num_conv: int = 3):
        self.convs = [
            default_conv(num_feat + i * num_grow_ch, num_grow_ch) for i in range(num_conv)
        ]
        self.fuse = default_conv(num_feat + num_conv * num_grow_ch, num_feat, 1)
        self.ca = ChannelAttention(num_feat)

    def __call__(self, x: Image) -> Image:
        features = [x]
        for conv in self.convs:
            features.append(nn.leaky_relu(conv(ht.concat(features, 1)), 0.2))
        return self.ca(self.fuse(ht.concat(features, 1))) * 0.2 + x


class Upsample(nn.Sequential):
    def __init__(self, scale: int, num_feat: int):
        m = []
        if scale & (scale - 1) == 0:
            for _ in range(int(math.log2(scale))):
                m.append(default_conv(num_feat, 4 * num_feat))
                m.append(lambda x: pixel_shuffle(x, 2))
        elif scale == 3:
            m.append(default_conv(num_feat, 9 * num_feat))
            m.append(lambda x: pixel_shuffle(x, 3))
        else:
            raise ValueError(f"scale {scale} is not supported")
        super().__init__(*m)


@register
class RDNet(nn.Module):
    def __init__(self, num_in_ch=3, num_feat=64, num_block=16, num_grow_ch=32, upscale=4):
        self.upscale = upscale
        self._mean = ht.asarray((0.4488, 0.4371, 0.4040)).reshape(1, 3, 1, 1)
        self.conv_first = default_conv(num_in_ch, num_feat, 5)
        self.body = make_layer(
            ResidualDenseBlock, num_block, num_feat=num_feat, num_grow_ch=num_grow_ch
        )
        self.upsample = Upsample(upscale, num_feat)
        self.conv_last = default_conv(num_feat, num_in_ch)

    def __call__(self, lq: Float[Tensor, "n 3 h w"]) -> Float[Tensor, "n 3 H W"]:
        feat = self.conv_first(lq - self._mean)
        feat += self.body(feat)
        out = self.conv_last(self.upsample(feat))
        return out + nn.upsample(lq, self.upscale, mode="bilinear")


def build_network(opt):
    opt = dict(opt)
    return ARCH_REGISTRY[opt.pop("type")](**opt)


def img2tensor(imgs: list[np.ndarray]) -> Float[Tensor, "n 3 h w"]:
    return ht.stack([ht.asarray(img.transpose(2, 0, 1) / 255.0) for img in imgs])


def psnr(img: Image, img2: Image, crop_border: int = 0, y_only: bool = True) -> Float[Tensor, " n"]:
    if crop_border != 0:
        img = img[:, :, crop_border:-crop_border, crop_border:-crop_border]
        img2 = img2[:, :, crop_border:-crop_border, crop_border:-crop_border]
    error = img - img2
    if y_only:
        weight = ht.asarray([[65.481], [128.553], [24.966]]) / 255
        error = (error.transpose(0, 2, 3, 1) @ weight).transpose(0, 3, 1, 2)
    return -10 * ht.log10(ht.mean(error**2, axis=[1, 2, 3]) + 1e-8)


def self_ensemble(net: nn.Module, lq: Float[Tensor, "n c h w"]) -> Float[Tensor, "n c H W"]:
    outputs = [net(lq), net(lq.swapaxes(2, 3)).swapaxes(2, 3)]
    outputs.extend(ht.flip(net(ht.flip(lq, axis)), axis) for axis in (2, 3))
    return ht.stack(outputs).mean(axis=0)


def main():
    rng = np.random.default_rng(1)
    for scale in (3, 4):
        opt = {"type": "RDNet", "num_feat": 10, "num_block": 1, "num_grow_ch": 6, "upscale": scale}
        net = build_network(opt)
        gt = img2tensor([rng.integers(0, 256, (5 * scale, 7 * scale, 3)) for _ in range(2)])
        lq = nn.avg_pool2d(gt, scale)
        charbonnier = ht.sqrt((net(lq) - gt) ** 2 + 1e-12).mean()
        print(float(charbonnier), psnr(self_ensemble(net, lq), gt, crop_border=scale).tolist())


if __name__ == "__main__":
    main()
