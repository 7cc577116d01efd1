"""A FastSpeech-like duration predictor, length regulator and decoder, in the habits of ESPnet."""

import math

from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


def make_non_pad_mask(lengths: Int[Tensor, "B"], maxlen: int | None = None) -> Bool[Tensor, "B T"]:
    if maxlen is None:
        maxlen = int(lengths.max())
    return ht.arange(maxlen)[None, :] < lengths[:, None]


def pad_list(xs: list[Float[Tensor, "_ D"]], pad_value: float) -> Float[Tensor, "B Tmax D"]:
    max_len = max(x.shape[0] for x in xs)
    pad = ht.full((len(xs), max_len, *xs[0].shape[1:]), pad_value)
    for i, x in enumerate(xs):
        pad[i, : x.shape[0]] = x
    return pad


class FFTBlock(nn.Module):
    def __init__(self, adim: int, aheads: int, units: int, kernel_size: int = 3):
        super().__init__()
        self.self_attn = nn.MultiHeadAttention(adim, aheads)
        self.w_1 = nn.Conv1d(adim, units, kernel_size, padding=(kernel_size - 1) // 2)
        self.w_2 = nn.Conv1d(units, adim, kernel_size, padding=(kernel_size - 1) // 2)
        self.norm1 = nn.LayerNorm(adim)
        self.norm2 = nn.LayerNorm(adim)

    def __call__(
        self, x: Float[Tensor, "B T adim"], mask: Bool[Tensor, "B 1 T"]
    ) -> tuple[Float[Tensor, "B T adim"], Bool[Tensor, "B 1 T"]]:
        x = x + self.self_attn(self.norm1(x), mask=ht.expand_dims(mask, 1))
        h = nn.relu(self.w_1(self.norm2(x).swapaxes(-1, 1)))
        return x + self.w_2(h).swapaxes(-1, 1), mask


class Encoder(nn.Module):
    def __init__(self, attention_dim: int, attention_heads: int, linear_units: int, blocks: int):
        super().__init__()
        self.d_model = attention_dim
        self.alpha = ht.asarray(1.0)
        self.encoders = [
            FFTBlock(attention_dim, attention_heads, linear_units) for _ in range(blocks)
        ]

    def __call__(
        self, xs: Float[Tensor, "B T adim"], masks: Bool[Tensor, "B 1 T"]
    ) -> Float[Tensor, "B T adim"]:
        position = ht.arange(0, xs.shape[1], dtype=ht.float32)[:, None]
        steps = ht.arange(0, self.d_model, 2, dtype=ht.float32)
        div_term = ht.exp(steps * -(math.log(10000.0) / self.d_model))
        pe = ht.zeros((xs.shape[1], self.d_model))
        pe[:, 0::2] = ht.sin(position * div_term)
        pe[:, 1::2] = ht.cos(position * div_term)
        xs = xs + self.alpha * pe
        for block in self.encoders:
            xs, masks = block(xs, masks)
        return xs


class DurationPredictor(nn.Module):
    def __init__(self, idim: int, n_layers: int = 2, n_chans: int = 384, offset: float = 1.0):
        super().__init__()
        self.offset = offset
        self.conv = []
        for idx in range(n_layers):
            in_chans = idim if idx == 0 else n_chans
            self.conv += [nn.Conv1d(in_chans, n_chans, 3, stride=1, padding=1)]
        self.linear = nn.Linear(n_chans, 1)

    def __call__(self, xs: Float[Tensor, "B Tmax idim"]) -> Float[Tensor, "B Tmax"]:
        xs = xs.swapaxes(1, -1)  # (B, idim, Tmax)
        for f in self.conv:
            xs = nn.layer_norm(nn.relu(f(xs)), axis=1)  # (B, C, Tmax)
        return self.linear(xs.swapaxes(1, -1)).squeeze(-1)

    def inference(self, xs: Float[Tensor, "B Tmax idim"]) -> Int[Tensor, "B Tmax"]:
        return ht.clip(ht.round(ht.exp(self(xs)) - self.offset), min=1).astype(ht.int32)


class FastSpeech(nn.Module):
    def __init__(
        self, idim: int, odim: int, adim: int = 384, aheads: int = 4, units: int = 1536, r: int = 1
    ):
        super().__init__()
        self.odim = odim
        self.reduction_factor = r
        self.embed = nn.Embedding(idim, adim, padding_idx=0)
        self.encoder = Encoder(adim, aheads, units, blocks=2)
        self.duration_predictor = DurationPredictor(idim=adim, n_chans=17)
        self.decoder = Encoder(adim, aheads, units, blocks=1)
        self.feat_out = nn.Linear(adim, odim * r)

    def _decode(
        self, hs: Float[Tensor, "B T_text adim"], ds: Int[Tensor, "B T_text"]
    ) -> Float[Tensor, "B T_feats odim"]:
        hs = pad_list([ht.repeat(h, d, axis=0) for h, d in zip(hs, ds, strict=True)], 0.0)
        zs = self.decoder(hs, make_non_pad_mask(ds.sum(axis=1))[:, None, :])
        return self.feat_out(zs).reshape(zs.shape[0], -1, self.odim)

    def __call__(
        self,
        text: Int[Tensor, "B T_text"],
        text_lengths: Int[Tensor, "B"],
        feats: Float[Tensor, "B T_feats odim"],
        durations: Int[Tensor, "B T_text"],
    ) -> tuple[Float[Tensor, ""], dict[str, float]]:
        x_masks = make_non_pad_mask(text_lengths, text.shape[1])
        hs = self.encoder(self.embed(text), x_masks[:, None, :])
        d_outs = self.duration_predictor(hs)
        outs = self._decode(hs, durations)

        out_masks = make_non_pad_mask(durations.sum(axis=1) * self.reduction_factor)
        l1_loss = nn.l1_loss(outs[out_masks], feats[out_masks])
        targets = ht.log(durations.astype(ht.float32) + self.duration_predictor.offset)
        duration_loss = (ht.square(d_outs - targets) * x_masks).sum() / float(x_masks.sum())
        stats = {"l1_loss": l1_loss.item(), "duration_loss": duration_loss.item()}
        return l1_loss + duration_loss, stats

    def inference(self, text: Int[Tensor, "T_text"]) -> Float[Tensor, "T_feats odim"]:
        xs = text[None]
        hs = self.encoder(self.embed(xs), (xs != 0)[:, None, :])
        return self._decode(hs, self.duration_predictor.inference(hs))[0]


def main() -> None:
    ht.random.seed(777)
    tts_conf = {"adim": 20, "aheads": 5, "units": 23, "r": 2}
    model = FastSpeech(idim=31, odim=11, **tts_conf)
    text_lengths = ht.asarray([7, 4, 6])
    valid = make_non_pad_mask(text_lengths)
    text = ht.random.randint(1, 31, (3, 7)) * valid
    durations = ht.random.randint(1, 4, (3, 7)) * valid
    feats = ht.random.normal((3, 2 * int(durations.sum(axis=1).max()), 11))
    grad_fn = ht.grad(lambda m: m(text, text_lengths, feats, durations), has_aux=True)
    grads, stats = grad_fn(model)
    ht.optim.Adam(1e-3).step(model, ht.optim.clip_grad_norm(grads, 1.0))
    print(stats, model.eval().inference(text[0]).shape)


if __name__ == "__main__":
    main()
