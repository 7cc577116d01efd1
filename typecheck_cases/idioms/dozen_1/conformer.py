"""A Conformer speech encoder with relative attention, in the manner of ESPnet and WeNet."""

import math

from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


def make_pad_mask(lengths: Int[Tensor, " batch"], max_len: int = 0) -> Bool[Tensor, "batch time"]:
    max_len = max_len if max_len > 0 else lengths.max().item()
    return ht.arange(0, max_len)[None, :] >= lengths[:, None]


def rel_positions(length: int, d_model: int) -> Float[Tensor, "1 positions channels"]:
    position = ht.arange(length - 1, -length, -1, dtype=ht.float32)[:, None]
    div_term = ht.exp(ht.arange(0, d_model, 2, dtype=ht.float32) * -(math.log(10000.0) / d_model))
    pe = ht.zeros((2 * length - 1, d_model))
    pe[:, 0::2] = ht.sin(position * div_term)
    pe[:, 1::2] = ht.cos(position * div_term)
    return pe[None]


class Conv2dSubsampling(nn.Module):
    def __init__(self, idim: int, odim: int):
        super().__init__()
        self.conv = nn.Sequential(
            nn.Conv2d(1, odim, 3, 2), nn.relu, nn.Conv2d(odim, odim, 3, 2), nn.relu
        )
        self.out = nn.Linear(odim * (((idim - 1) // 2 - 1) // 2), odim)

    def __call__(
        self, x: Float[Tensor, "batch time idim"], x_mask: Bool[Tensor, "batch 1 time"]
    ) -> tuple[Float[Tensor, "batch frames odim"], Bool[Tensor, "batch 1 frames"]]:
        x = self.conv(ht.expand_dims(x, 1))
        b, c, t, f = x.shape
        x = self.out(x.swapaxes(1, 2).reshape(b, t, c * f))
        return x, x_mask[:, :, :-2:2][:, :, :-2:2]


class RelPositionAttention(nn.Module):
    def __init__(self, n_head: int, n_feat: int):
        super().__init__()
        assert n_feat % n_head == 0
        self.d_k = n_feat // n_head
        self.h = n_head
        self.linear_q, self.linear_k, self.linear_v = (nn.Linear(n_feat, n_feat) for _ in range(3))
        self.linear_pos = nn.Linear(n_feat, n_feat, bias=False)
        self.linear_out = nn.Linear(n_feat, n_feat)
        self.pos_bias_u = ht.random.uniform((self.h, self.d_k), -0.1, 0.1)
        self.pos_bias_v = ht.random.uniform((self.h, self.d_k), -0.1, 0.1)

    def rel_shift(self, x: Float[Tensor, "b head t 2*t-1"]) -> Float[Tensor, "b head t t"]:
        zero_pad = ht.zeros((*x.shape[:3], 1), dtype=x.dtype)
        x_padded = ht.concat([zero_pad, x], axis=-1)
        x_padded = x_padded.reshape(*x.shape[:2], x.shape[3] + 1, x.shape[2])
        return x_padded[:, :, 1:].reshape(x.shape)[:, :, :, : x.shape[-1] // 2 + 1]

    def __call__(
        self,
        x: Float[Tensor, "batch time size"],
        pos_emb: Float[Tensor, "1 2*time-1 size"],
        mask: Bool[Tensor, "batch #time time"],
    ) -> Float[Tensor, "batch time size"]:
        n_batch = x.shape[0]
        q = self.linear_q(x).reshape(n_batch, -1, self.h, self.d_k)
        k = self.linear_k(x).reshape(n_batch, -1, self.h, self.d_k).swapaxes(1, 2)
        v = self.linear_v(x).reshape(n_batch, -1, self.h, self.d_k).swapaxes(1, 2)
        p = self.linear_pos(pos_emb).reshape(pos_emb.shape[0], -1, self.h, self.d_k).swapaxes(1, 2)
        matrix_ac = ht.matmul((q + self.pos_bias_u).swapaxes(1, 2), k.swapaxes(-2, -1))
        matrix_bd = ht.matmul((q + self.pos_bias_v).swapaxes(1, 2), p.swapaxes(-2, -1))
        scores = (matrix_ac + self.rel_shift(matrix_bd)) / math.sqrt(self.d_k)
        attn = nn.softmax(ht.where(mask[:, None], scores, -1e4), axis=-1)
        return self.linear_out((attn @ v).swapaxes(1, 2).reshape(n_batch, -1, self.h * self.d_k))


class ConvolutionModule(nn.Module):
    def __init__(self, channels: int, kernel_size: int = 15, causal: bool = False):
        super().__init__()
        if causal:
            padding, self.lorder = 0, kernel_size - 1
        else:
            assert (kernel_size - 1) % 2 == 0
            padding, self.lorder = (kernel_size - 1) // 2, 0
        self.pointwise_conv1 = nn.Conv1d(channels, 2 * channels, kernel_size=1)
        self.depthwise_conv = nn.Conv1d(channels, channels, kernel_size, 1, padding, channels)
        self.norm = nn.BatchNorm1d(channels)
        self.pointwise_conv2 = nn.Conv1d(channels, channels, kernel_size=1)

    def __call__(self, x: Float[Tensor, "batch time chans"]) -> Float[Tensor, "batch time chans"]:
        x = x.swapaxes(1, 2)
        if self.lorder > 0:
            x = ht.pad(x, [(0, 0), (0, 0), (self.lorder, 0)])
        x, gate = ht.split(self.pointwise_conv1(x), 2, axis=1)
        x = nn.silu(self.norm(self.depthwise_conv(x * nn.sigmoid(gate))))
        return self.pointwise_conv2(x).swapaxes(1, 2)


class EncoderLayer(nn.Module):
    def __init__(self, size: int, self_attn: nn.Module, feed_forward, conv_module: nn.Module):
        super().__init__()
        self.self_attn, self.conv_module = self_attn, conv_module
        self.macaron, self.feed_forward = feed_forward(), feed_forward()
        self.norms = {name: nn.LayerNorm(size) for name in ("macaron", "mha", "conv", "ff")}

    def __call__(self, x: Tensor, pos_emb: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        x = x + 0.5 * self.macaron(self.norms["macaron"](x))
        x = x + self.self_attn(self.norms["mha"](x), pos_emb, mask)
        x = x + self.conv_module(self.norms["conv"](x) * mask.mT)
        return x + 0.5 * self.feed_forward(self.norms["ff"](x)), mask


class ConformerEncoder(nn.Module):
    def __init__(self, input_size: int, output_size: int, heads: int, units: int, causal: bool):
        super().__init__()
        self._output_size = d = output_size
        self.embed = Conv2dSubsampling(input_size, d)

        def feed_forward():
            return nn.Sequential(nn.Linear(d, units), nn.silu, nn.Dropout(0.1), nn.Linear(units, d))

        self.encoders = []
        for kernel in (3, 5):
            attn, conv = RelPositionAttention(heads, d), ConvolutionModule(d, kernel, causal)
            self.encoders.append(EncoderLayer(d, attn, feed_forward, conv))

    def __call__(
        self, xs: Float[Tensor, "batch time mel"], xs_lens: Int[Tensor, " batch"]
    ) -> tuple[Float[Tensor, "batch frames output_size"], Int[Tensor, " batch"]]:
        masks = ~make_pad_mask(xs_lens, xs.shape[1])[:, None, :]
        xs, masks = self.embed(xs, masks)
        pos_emb = rel_positions(xs.shape[1], self._output_size)
        for layer in self.encoders:
            xs, masks = layer(xs, pos_emb, masks)
        return xs, masks.squeeze(1).sum(1)


def main():
    utterances = [ht.random.normal((n, 23)) for n in (37, 29, 18, 31)]
    lengths = [len(u) for u in utterances]
    feats = ht.stack([ht.pad(u, ((0, max(lengths) - len(u)), (0, 0))) for u in utterances])
    for causal in (False, True):
        out, out_lens = ConformerEncoder(23, 14, 2, 19, causal)(feats, ht.asarray(lengths))
        print(out.numpy().shape, out_lens.tolist())


if __name__ == "__main__":
    main()
