"""Mistakes in resizing, sampling, spectrograms and uneven padding."""

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


def image_without_a_batch(x: Float[Tensor, "c h w"]) -> object:
    # error: which number 2 for 'bilinear' [shape]
    return nn.interpolate(x, 8, mode="bilinear")


def size_with_channels(x: Float[Tensor, "b c h w"]) -> object:
    # error: needs 2 values for size, got 3 [shape]
    return nn.interpolate(x, x.shape[1:])


def no_size(x: Float[Tensor, "b c h w"]) -> object:
    # error: needs a size or a scale_factor [shape]
    return nn.interpolate(x)


def blended_labels(x: Int[Tensor, "b c h w"]) -> object:
    # error: interpolate: expected floating [dtype]
    return nn.interpolate(x, 8, mode="bicubic")


def flow_with_channels_first(x: Float[Tensor, "b c h w"], flow: Float[Tensor, "b 2 h 7"]) -> object:
    # error: grid_sample: argument "grid" [shape]
    return nn.grid_sample(x, flow)


def window_of_another_length(x: Float[Tensor, "b 1600"]) -> object:
    # error: stft_magnitude: argument "window" [shape]
    return nn.stft_magnitude(x, 512, window=nn.hann_window(400))


def frame_past_the_end(x: Float[Tensor, "b 100"]) -> object:
    # error: a frame of 128 does not fit [shape]
    return nn.stft_magnitude(x, 128, center=False)


def window_of_integers(n: int) -> object:
    # error: hann_window: expected floating [dtype]
    return nn.hann_window(n, dtype=ht.int32)


def too_little_causal_padding(x: Float[Tensor, "b c t"], weight: Float[Tensor, "c c 3"]) -> object:
    # error: cannot broadcast [shape]
    return x + nn.conv1d(x, weight, padding=((1, 0),))
