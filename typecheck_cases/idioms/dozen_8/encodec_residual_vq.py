"""An EnCodec-like convolutional codec with a residual vector quantiser, in the habits of Meta."""

import math
import typing as tp

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


class QuantizedResult(tp.NamedTuple):
    x: Float[Tensor, "B C T"]
    codes: Int[Tensor, "B K frames"]
    penalty: Float[Tensor, ""]


class CausalConv1d(nn.Module):
    """Pads on the left, and on the right as far as it takes to fill the last window."""

    def __init__(self, chin: int, chout: int, kernel_size: int, stride: int = 1):
        super().__init__()
        self.conv = nn.Conv1d(chin, chout, kernel_size, stride)
        self.stride = stride
        self.padding_total = kernel_size - stride

    def __call__(self, x: Float[Tensor, "B chin T"]) -> Float[Tensor, "B chout frames"]:
        extra_padding = -x.shape[-1] % self.stride
        return self.conv(ht.pad(x, ((0, 0), (0, 0), (self.padding_total, extra_padding))))


class CausalConvTranspose1d(nn.Module):
    def __init__(self, chin: int, chout: int, stride: int):
        super().__init__()
        self.convtr = nn.ConvTranspose1d(chin, chout, 2 * stride, stride)
        self.stride = stride

    def __call__(self, x: Float[Tensor, "B chin T"]) -> Float[Tensor, "B chout T*{self.stride}"]:
        y = self.convtr(x)
        return y[..., : y.shape[-1] - self.stride]


class ResnetBlock(nn.Module):
    def __init__(self, dim: int, compress: int = 2):
        super().__init__()
        hidden = dim // compress
        self.block = nn.Sequential(
            nn.elu, CausalConv1d(dim, hidden, 3), nn.elu, CausalConv1d(hidden, dim, 1)
        )

    def __call__(self, x: Float[Tensor, "B C T"]) -> Float[Tensor, "B C T"]:
        return x + self.block(x)


class EuclideanCodebook(nn.Module):
    def __init__(self, dim: int, codebook_size: int):
        super().__init__()
        self.embed = ht.random.normal((codebook_size, dim), std=0.1)

    def encode(self, x: Float[Tensor, "*shape D"]) -> Int[Tensor, "*shape"]:
        shape = x.shape
        x = ht.rearrange(x, "... d -> (...) d")
        embed = self.embed.T
        dist = (x**2).sum(1, keepdims=True) - 2 * x @ embed + (embed**2).sum(0, keepdims=True)
        return dist.argmin(axis=-1).reshape(*shape[:-1])

    def decode(self, embed_ind: Int[Tensor, "*shape"]) -> Float[Tensor, "*shape D"]:
        return self.embed[embed_ind]


class ResidualVectorQuantizer(nn.Module):
    def __init__(self, *, n_q: int, **kwargs: int):
        super().__init__()
        self.layers = [EuclideanCodebook(**kwargs) for _ in range(n_q)]

    def __call__(self, x: Float[Tensor, "B D T"], n_q: int | None = None) -> QuantizedResult:
        residual = ht.rearrange(x, "b d t -> b t d")
        quantized_out = ht.zeros_like(residual)
        all_indices, all_losses = [], []
        for layer in self.layers[: n_q or len(self.layers)]:
            indices = layer.encode(residual)
            quantized = layer.decode(indices)
            commit = nn.mse_loss(residual, ht.stop_gradient(quantized))
            all_losses.append(commit + nn.mse_loss(quantized, ht.stop_gradient(residual)))
            all_indices.append(indices)
            residual = residual - ht.stop_gradient(quantized)
            quantized_out = quantized_out + quantized
        codes, losses = map(ht.stack, (all_indices, all_losses))
        out = x + ht.stop_gradient(ht.rearrange(quantized_out, "b t d -> b d t") - x)
        return QuantizedResult(out, codes.swapaxes(0, 1), losses.mean())

    def decode(self, codes: Int[Tensor, "B K T"]) -> Float[Tensor, "B D T"]:
        quantized_out = ht.asarray(0.0)
        for i, indices in enumerate(codes.swapaxes(0, 1)):
            quantized_out = quantized_out + self.layers[i].decode(indices)
        return quantized_out.transpose(0, 2, 1)


class CodecModel(nn.Module):
    def __init__(
        self, channels: int, dimension: int, n_filters: int, ratios: tp.Sequence[int], bins: int
    ):
        super().__init__()
        self.hop_length = math.prod(ratios)
        encoder: list[tp.Any] = [CausalConv1d(channels, n_filters, 7)]
        decoder: list[tp.Any] = [nn.elu, CausalConv1d(n_filters, channels, 7)]
        mult = 1
        for ratio in reversed(ratios):
            dim = mult * n_filters
            encoder += [ResnetBlock(dim), nn.elu, CausalConv1d(dim, dim * 2, ratio * 2, ratio)]
            decoder[:0] = [nn.elu, CausalConvTranspose1d(dim * 2, dim, ratio), ResnetBlock(dim)]
            mult *= 2
        self.encoder = nn.Sequential(*encoder, CausalConv1d(mult * n_filters, dimension, 3))
        self.decoder = nn.Sequential(CausalConv1d(dimension, mult * n_filters, 3), *decoder)
        self.quantizer = ResidualVectorQuantizer(n_q=4, dim=dimension, codebook_size=bins)

    def __call__(self, x: Float[Tensor, "B C T"]) -> QuantizedResult:
        assert x.ndim == 3
        length = x.shape[-1]
        q_res = self.quantizer(self.encoder(x))
        out = self.decoder(q_res.x)
        assert out.shape[-1] >= length, (out.shape[-1], length)
        return q_res._replace(x=out[..., :length])

    def decode(self, codes: Int[Tensor, "B K frames"]) -> Float[Tensor, "B C T"]:
        return self.decoder(self.quantizer.decode(codes))


def compute_loss(model: CodecModel, wav: Float[Tensor, "B C T"]) -> Float[Tensor, ""]:
    q_res = model(wav)
    return nn.l1_loss(q_res.x, wav) + q_res.penalty


def main() -> None:
    ht.random.seed(2036)
    model = CodecModel(channels=2, dimension=11, n_filters=6, ratios=[5, 3], bins=17)
    wav = ht.random.normal((7, 2, 127))
    loss, grads = ht.value_and_grad(compute_loss)(model, wav)
    ht.optim.Adam(3e-4, betas=(0.5, 0.9)).step(model, grads)
    out, codes, _ = model(wav)
    assert codes.shape == (7, 4, math.ceil(127 / model.hop_length))
    assert ht.allclose(model.decode(codes)[..., :127], out, atol=1e-4)
    print(f"loss {loss.item():.3f}, coarse decode {model.decode(codes[:, :2]).shape}")


if __name__ == "__main__":
    main()
