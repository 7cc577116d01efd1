"""A StyleGAN-like generator with modulated convolutions, in the style of a GPU lab's release."""

import math

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


def modulated_conv2d(
    x: Float[Tensor, "N I H W"],  # Input feature maps.
    weight: Float[Tensor, "O I k k"],  # Kernel shared by the minibatch; k is odd.
    styles: Float[Tensor, "N I"],  # Scale of each input channel.
    demodulate: bool = True,  # Bring each output channel back to unit variance?
) -> Float[Tensor, "N O H W"]:
    batch_size = x.shape[0]
    out_channels, in_channels, kh, kw = weight.shape
    w = weight[None] * styles.reshape(batch_size, 1, -1, 1, 1)  # [NOIkk]
    if demodulate:
        dcoefs = ht.rsqrt(ht.square(w).sum(axis=(2, 3, 4)) + 1e-8)  # [NO]
        w = w * dcoefs.reshape(batch_size, -1, 1, 1, 1)

    # One group for each sample.
    x = x.reshape(1, -1, *x.shape[2:])
    w = w.reshape(-1, in_channels, kh, kw)
    x = nn.conv2d(x, w.astype(x.dtype), padding=kh // 2, groups=batch_size)
    return x.reshape(batch_size, out_channels, *x.shape[2:])


class FullyConnectedLayer(nn.Module):
    def __init__(self, in_features, out_features, lr_multiplier=1.0, bias_init=0.0):
        self.weight = ht.random.normal([out_features, in_features]) / lr_multiplier
        self.bias = ht.full([out_features], float(bias_init))
        self.weight_gain = lr_multiplier / math.sqrt(in_features)
        self.bias_gain = lr_multiplier

    def __call__(self, x: Float[Tensor, "N in_features"]) -> Float[Tensor, "N out_features"]:
        return x @ (self.weight * self.weight_gain).T + (self.bias * self.bias_gain)[None]


class MappingNetwork(nn.Module):
    def __init__(self, z_dim, c_dim, w_dim, num_ws, num_layers=8):
        self.c_dim = c_dim
        self.num_ws = num_ws
        self.num_layers = num_layers
        if c_dim > 0:
            self.embed = FullyConnectedLayer(c_dim, w_dim)
        features = [z_dim + (w_dim if c_dim > 0 else 0)] + [w_dim] * num_layers
        for idx in range(num_layers):
            layer = FullyConnectedLayer(features[idx], features[idx + 1], lr_multiplier=0.01)
            setattr(self, f"fc{idx}", layer)

    def __call__(
        self, z: Float[Tensor, "N z_dim"], c: Float[Tensor, "N c_dim"]
    ) -> Float[Tensor, "N num_ws w_dim"]:
        x = z * ht.rsqrt(ht.square(z).mean(axis=1, keepdims=True) + 1e-8)
        if self.c_dim > 0:
            x = ht.concat([x, self.embed(c)], axis=1)
        for idx in range(self.num_layers):
            x = nn.leaky_relu(getattr(self, f"fc{idx}")(x), 0.2) * math.sqrt(2)
        return ht.tile(x[:, None], [1, self.num_ws, 1])


class SynthesisLayer(nn.Module):
    def __init__(self, in_channels, out_channels, w_dim, resolution, up=1, is_torgb=False):
        self.resolution = resolution
        self.up = up
        self.is_torgb = is_torgb
        kernel_size = 1 if is_torgb else 3
        self.affine = FullyConnectedLayer(w_dim, in_channels, bias_init=1)
        self.weight = ht.random.normal([out_channels, in_channels, kernel_size, kernel_size])
        self.noise_strength = ht.zeros([])
        self.bias = ht.zeros([out_channels])

    def __call__(
        self,
        x: Float[Tensor, "N in_channels resolution//up resolution//up"],
        w: Float[Tensor, "N w_dim"],
    ) -> Float[Tensor, "N out_channels resolution resolution"]:
        styles = self.affine(w)
        if self.is_torgb:
            styles = styles / math.sqrt(self.weight.shape[1])
        if self.up > 1:
            x = nn.upsample(x, self.up, mode="bilinear")
        x = modulated_conv2d(x=x, weight=self.weight, styles=styles, demodulate=not self.is_torgb)
        x = x + self.bias.reshape([-1 if i == 1 else 1 for i in range(x.ndim)])
        if not self.is_torgb:
            noise = ht.random.normal([x.shape[0], 1, self.resolution, self.resolution])
            x = nn.leaky_relu(x + noise * self.noise_strength, 0.2) * math.sqrt(2)
        return x


class Generator(nn.Module):
    def __init__(
        self,
        z_dim,  # Size of the input latent.
        c_dim,  # Size of the label, 0 = unconditional.
        w_dim,  # Size of the intermediate latent.
        img_resolution,  # Side of the output, a power of two.
        img_channels,  # Colors of the output.
        channel_base=32768,  # Channels times resolution, in each block.
        **mapping_kwargs,  # Passed on to MappingNetwork.
    ):
        self.z_dim = z_dim
        self.block_resolutions = [2**i for i in range(2, int(math.log2(img_resolution)) + 1)]
        channels_dict = {res: min(channel_base // res, 512) for res in self.block_resolutions}
        self.const = ht.random.normal([channels_dict[4], 4, 4])
        self.convs, self.torgbs = [], []
        for res in self.block_resolutions:
            up = 2 if res > 4 else 1
            in_channels, out_channels = channels_dict[res // up], channels_dict[res]
            self.convs.append(SynthesisLayer(in_channels, out_channels, w_dim, res, up=up))
            self.torgbs.append(SynthesisLayer(out_channels, img_channels, w_dim, res, 1, True))
        self.num_ws = 2 * len(self.block_resolutions)
        self.mapping = MappingNetwork(z_dim, c_dim, w_dim, num_ws=self.num_ws, **mapping_kwargs)

    def __call__(
        self, z: Float[Tensor, "N z_dim"], c: Float[Tensor, "N c_dim"]
    ) -> Float[Tensor, "N img_channels img_resolution img_resolution"]:
        w_iter = iter(ht.unstack(self.mapping(z, c), axis=1))
        x = ht.tile(self.const[None], [z.shape[0], 1, 1, 1])
        img = None
        for conv, torgb in zip(self.convs, self.torgbs, strict=True):
            x = conv(x, next(w_iter))
            y = torgb(x, next(w_iter))
            img = nn.upsample(img, 2, mode="bilinear") + y if img is not None else y
        assert img is not None
        return img


def main() -> None:
    ht.random.seed(0)
    common_kwargs = {"c_dim": 7, "img_resolution": 16, "img_channels": 3}
    G = Generator(z_dim=13, w_dim=19, channel_base=148, num_layers=2, **common_kwargs)
    z = ht.random.normal([5, G.z_dim])
    c = nn.one_hot(ht.random.randint(0, 7, [5]), 7)
    target = ht.random.uniform([1, 3, 16, 16], -1, 1)
    dist, grads = ht.value_and_grad(lambda G: ht.square(G(z, c) - target).mean())(G)
    ht.optim.Adam(0.0025, betas=(0.0, 0.99)).step(G, grads)
    img = ht.clip(G(z, c).transpose(0, 2, 3, 1) * 127.5 + 128, 0, 255).astype(ht.int32)
    assert img.shape == (5, 16, 16, 3)
    print(f"dist {float(dist):<5.2f}")


if __name__ == "__main__":
    main()
