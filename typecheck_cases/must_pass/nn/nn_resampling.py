"""Resizing, sampling, spectrograms and uneven padding give exact sizes."""

from jaxtyping import Float, Float32, Int

from hesper_typed import Tensor, nn


def resized(
    x: Float[Tensor, "b c h w"], skip: Float[Tensor, "b d p q"]
) -> Float[Tensor, "b c p q"]:
    x = nn.interpolate(x, scale_factor=2)  # shape: b c 2*h 2*w
    x = nn.interpolate(x, scale_factor=0.5, mode="area")  # shape: b c _ _
    return nn.interpolate(x, skip.shape[2:], mode="bicubic", antialias=True)  # shape: b c p q


def labels(x: Int[Tensor, "b c t"], n: int) -> Int[Tensor, "b c n"]:
    return nn.interpolate(x, n, mode="nearest-exact")  # shape: b c n


def either(
    x: Float[Tensor, "b c h w"], size: int | None = None, factor: float | None = 2.0
) -> Float[Tensor, "b c _ _"]:
    return nn.interpolate(x, size, factor)  # shape: b c _ _


def warped(x: Float[Tensor, "b c h w"], grid: Float[Tensor, "b p q 2"]) -> Float[Tensor, "b c p q"]:
    return nn.grid_sample(x, grid, padding_mode="border")  # shape: b c p q


def probed(x: Float[Tensor, "b c d h w"], at: Float[Tensor, "b n 3"]) -> Float[Tensor, "b c n 1 1"]:
    return nn.grid_sample(x, at[:, :, None, None])  # shape: b c n 1 1


def spectrogram(audio: Float32[Tensor, "*b 1600"]) -> Float32[Tensor, "*b 201 11"]:
    window = nn.hann_window(400)  # shape: float32 400
    return nn.stft_magnitude(audio, 400, 160, window=window, power=2)  # shape: *b 201 11


def causal(x: Float[Tensor, "b c t"], weight: Float[Tensor, "8 c 3"]) -> Float[Tensor, "b 4 t"]:
    y = nn.conv1d(x, weight, padding=((2, 0),))  # shape: b 8 t
    return nn.Conv1d(8, 4, 3, padding=((4, 0),), dilation=2)(y)  # shape: b 4 t


def downsampled(x: Float[Tensor, "b 3 16 12"]) -> Float[Tensor, "b 4 8 6"]:
    return nn.Conv2d(3, 4, 3, stride=2, padding=((0, 1), (0, 1)))(x)  # shape: b 4 8 6
