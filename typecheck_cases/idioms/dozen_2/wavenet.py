"""A WaveNet vocoder with dilated causal convolutions, subclassed layers and a class of hparams."""

import math

import numpy as np
from jaxtyping import Float, Int

import hesper_typed as ht
import hesper_typed.nn as F
from hesper_typed import Tensor, nn


class hparams:
    quantize_channels = 16
    residual_channels = 6
    gate_channels = 10
    skip_channels = 9
    num_mels = 7
    kernel_size = 2
    layers = 4
    stacks = 2
    upsample_scales = (2, 4)


def mu_law_encode(audio: Float[Tensor, "..."], channels: int) -> Int[Tensor, "..."]:
    mu = channels - 1
    signal = ht.sign(audio) * ht.log1p(mu * abs(audio)) / math.log1p(mu)
    return ((signal + 1) / 2 * mu + 0.5).astype(ht.int32)


def mu_law_decode(codes: Int[Tensor, "*dims"], channels: int) -> Float[Tensor, "*dims"]:
    mu = channels - 1
    signal = 2 * (codes.astype(ht.float32) / mu) - 1
    return ht.sign(signal) * ((1.0 + mu) ** ht.abs(signal) - 1) / mu


def Conv1d1x1(in_channels, out_channels, **kwargs):
    return nn.Conv1d(in_channels, out_channels, kernel_size=1, **kwargs)


class CausalConv1d(nn.Conv1d):
    def __init__(self, in_channels, out_channels, kernel_size, dilation=1, **kwargs):
        super().__init__(in_channels, out_channels, kernel_size, dilation=dilation, **kwargs)
        self.left = (kernel_size - 1) * dilation

    def __call__(self, x: Float[Tensor, "B C_in T"]) -> Float[Tensor, "B C_out T"]:
        return super().__call__(ht.pad(x, ((0, 0), (0, 0), (self.left, 0))))


class ResidualConv1dGLU(nn.Module):
    def __init__(self, residual_channels, gate_channels, skip_channels, cin_channels=-1, **conv):
        super().__init__()
        self.conv = CausalConv1d(residual_channels, gate_channels, **conv)
        if cin_channels > 0:
            self.conv1x1c = Conv1d1x1(cin_channels, gate_channels, bias=False)
        else:
            self.conv1x1c = None
        self.conv1x1_out = Conv1d1x1(gate_channels // 2, residual_channels)
        self.conv1x1_skip = Conv1d1x1(gate_channels // 2, skip_channels)

    def __call__(
        self, x: Float[Tensor, "B R T"], c: Float[Tensor, "B M T"] | None = None
    ) -> tuple[Float[Tensor, "B R T"], Float[Tensor, "B S T"]]:
        residual = x
        splitdim = 1
        x = self.conv(x)
        if c is not None:
            assert self.conv1x1c is not None
            x = x + self.conv1x1c(c)
        a, b = ht.split(x, [x.shape[splitdim] // 2], axis=splitdim)
        x = ht.tanh(a) * F.sigmoid(b)
        return (self.conv1x1_out(x) + residual) * math.sqrt(0.5), self.conv1x1_skip(x)


class WaveNet(nn.Module):
    def __init__(self, hp=hparams):
        super().__init__()
        self.out_channels = hp.quantize_channels
        self.hop_length = int(np.prod(hp.upsample_scales))
        dilations = [2**i for i in range(hp.layers // hp.stacks)] * hp.stacks
        self.receptive_field = (hp.kernel_size - 1) * sum(dilations) + 1
        self.upsample = [
            nn.ConvTranspose1d(hp.num_mels, hp.num_mels, 2 * s, stride=s, padding=s // 2)
            for s in hp.upsample_scales
        ]
        self.first_conv = Conv1d1x1(self.out_channels, hp.residual_channels)
        widths = hp.residual_channels, hp.gate_channels, hp.skip_channels, hp.num_mels
        self.conv_layers = [
            ResidualConv1dGLU(*widths, kernel_size=hp.kernel_size, dilation=d) for d in dilations
        ]
        self.last_conv_layers = [F.relu, Conv1d1x1(hp.skip_channels, self.out_channels)]

    def condition(self, mel: Float[Tensor, "B M frames"]) -> Float[Tensor, "B M T"]:
        for up in self.upsample:
            mel = F.leaky_relu(up(mel), 0.4)
        return mel

    def __call__(self, x: Int[Tensor, "B T"], c: Float[Tensor, "B M T"]) -> Float[Tensor, "B Q T"]:
        x = self.first_conv(F.one_hot(x, self.out_channels).swapaxes(1, 2))
        skips = None
        for f in self.conv_layers:
            x, h = f(x, c)
            skips = h if skips is None else skips + h
        x = skips * math.sqrt(1.0 / len(self.conv_layers))
        for f in self.last_conv_layers:
            x = f(x)
        return x

    def generate(self, mel: Float[Tensor, "B M frames"]) -> Float[Tensor, "B samples"]:
        c = self.condition(mel)
        out = ht.full((c.shape[0], 1), self.out_channels // 2, dtype=ht.int32)
        for t in range(c.shape[-1]):
            window = slice(max(0, t + 1 - self.receptive_field), t + 1)
            logits = self(out[:, window], c[:, :, window])[:, :, -1]
            out = ht.concat([out, ht.random.categorical(logits).reshape(-1, 1)], axis=-1)
        return mu_law_decode(out[:, 1:], self.out_channels)


def main():
    model = WaveNet()
    frames = 5
    time = np.arange(frames * model.hop_length) / 100
    audio = ht.asarray(np.stack([np.sin(2 * np.pi * f * time) for f in (3, 7, 11)]))
    mel = ht.random.normal((len(audio), hparams.num_mels, frames))
    y = mu_law_encode(audio, hparams.quantize_channels)
    y_hat = model(y, model.condition(mel))
    print(F.cross_entropy(y_hat[:, :, :-1].mT, y[:, 1:]).item())
    print(model.generate(mel[:1, :, :1])[0].numpy().round(2))


if __name__ == "__main__":
    main()
