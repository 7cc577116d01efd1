"""Slot attention for object discovery, with one-letter axes and a hand-made GRU cell."""

import numpy as np
from einops.array_api import pack, rearrange, reduce, repeat, unpack
from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, einsum, nn
from hesper_typed.nn import Conv2d, LayerNorm, Linear, Module, Sequential


def build_grid(resolution):
    ranges = [np.linspace(0.0, 1.0, num=res) for res in resolution]
    grid = np.stack(np.meshgrid(*ranges, sparse=False, indexing="ij"), axis=-1)
    grid = np.expand_dims(grid, axis=0).astype(np.float32)
    return ht.asarray(np.concatenate([grid, 1.0 - grid], axis=-1))


def FeedForward(dim, mult=2.5):
    inner = int(dim * mult)
    return Sequential(LayerNorm(dim), Linear(dim, inner), nn.relu, Linear(inner, dim))


class GRUCell(Module):
    def __init__(self, input_size: int, hidden_size: int):
        super().__init__()
        self.x2h = Linear(input_size, 3 * hidden_size)
        self.h2h = Linear(hidden_size, 3 * hidden_size)

    def __call__(self, x: Float[Tensor, "n i"], h: Float[Tensor, "n o"]) -> Float[Tensor, "n o"]:
        i_r, i_z, i_n = ht.split(self.x2h(x), 3, 1)
        h_r, h_z, h_n = ht.split(self.h2h(h), 3, 1)
        r, z = map(nn.sigmoid, (i_r + h_r, i_z + h_z))
        return (1 - z) * ht.tanh(i_n + r * h_n) + z * h


class SlotAttention(Module):
    def __init__(self, num_slots: int, dim: int, *, iters: int = 3, eps: float = 1e-8):
        super().__init__()
        self.num_slots, self.iters, self.eps = num_slots, iters, eps
        self.scale = dim**-0.5
        self.slots_mu = ht.random.normal((1, 1, dim))
        self.slots_logsigma = ht.zeros(dim)
        self.to_q = Sequential(LayerNorm(dim), Linear(dim, dim))
        self.to_kv = Sequential(LayerNorm(dim), Linear(dim, dim * 2))
        self.gru = GRUCell(dim, dim)
        self.mlp = FeedForward(dim)

    def __call__(
        self, inputs: Float[Tensor, "b n d"], num_slots: int | None = None
    ) -> Float[Tensor, "b s d"]:
        b, _, d, dtype = *inputs.shape, inputs.dtype
        n_s = num_slots if num_slots is not None else self.num_slots
        mu = ht.broadcast_to(self.slots_mu, (b, n_s, d))
        sigma = repeat(ht.exp(self.slots_logsigma), "d -> b s d", b=b, s=n_s)
        slots = mu + sigma * ht.random.normal(mu.shape, dtype)

        k, v = rearrange(self.to_kv(inputs), "b n (kv d) -> kv b n d", kv=2)
        for _ in range(self.iters):
            slots_prev = slots
            dots = einsum("b i d, b j d -> b i j", self.to_q(slots), k) * self.scale
            attn = nn.softmax(dots, axis=1) + self.eps
            attn = attn / reduce(attn, "b i j -> b i 1", "sum")
            updates = einsum("b j d, b i j -> b i d", v, attn)
            updates, packed_shape = pack([updates], "* d")
            slots = self.gru(updates, slots_prev.reshape(-1, d))
            (slots,) = unpack(slots, packed_shape, "* d")
            slots = slots + self.mlp(slots)
        return slots


class SoftPositionEmbed(Module):
    def __init__(self, hidden_size, resolution):
        super().__init__()
        self.embedding = Linear(4, hidden_size, bias=True)
        self._grid = build_grid(resolution)

    def __call__(self, inputs: Float[Tensor, "b h w c"]) -> Float[Tensor, "b h w c"]:
        return inputs + self.embedding(self._grid)


class SlotAutoEncoder(Module):
    def __init__(self, *, resolution: tuple[int, int], dim: int, channels: int = 3, **slot_kwargs):
        super().__init__()
        self.channels = channels
        self.initial_size = tuple(side // 2 for side in resolution)
        self.encoder = Sequential(Conv2d(channels, dim, 5, padding=2), nn.relu)
        self.encoder_pos = SoftPositionEmbed(dim, resolution)
        self.slot_attention = SlotAttention(dim=dim, **slot_kwargs)
        self.decoder_pos = SoftPositionEmbed(dim, self.initial_size)
        self.decoder = Sequential(
            nn.ConvTranspose2d(dim, dim, 5, stride=(2, 2), padding=2, output_padding=1),
            nn.relu,
            Conv2d(dim, channels + 1, 3, padding=1),
        )

    def __call__(
        self, image: Float[Tensor, "b c h w"], num_slots: int | None = None, return_loss=False
    ) -> Float[Tensor, ""] | tuple[Float[Tensor, "b c h w"], Float[Tensor, "b s h w"]]:
        x = self.encoder_pos(rearrange(self.encoder(image), "b c ... -> b ... c"))
        slots = self.slot_attention(ht.flatten(x, 1, 2), num_slots)

        x = slots.reshape((-1, slots.shape[-1]))[:, None, None]
        x = self.decoder_pos(ht.tile(x, (1, *self.initial_size, 1)))
        x = self.decoder(x.transpose(0, 3, 1, 2))
        x = x.reshape(image.shape[0], -1, *x.shape[1:])
        recons, masks = ht.split(x, [self.channels], axis=2)
        masks = nn.softmax(masks, axis=1)
        combined = ht.sum(recons * masks, axis=1)
        if not return_loss:
            return combined, masks.squeeze(2)
        return nn.mse_loss(combined, image)


def main():
    model = SlotAutoEncoder(resolution=(10, 14), dim=12, num_slots=6, iters=2)
    images = ht.random.uniform((2, 3, 10, 14))
    print(float(model(images, return_loss=True)))
    recon, masks = model(images, num_slots=9)
    print(recon.shape, masks.argmax(axis=1).numpy().shape)


if __name__ == "__main__":
    main()
