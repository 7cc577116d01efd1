"""The short-time Fourier transform, as a product of frames with the DFT matrix."""

import math
from typing import Literal, TypeAlias, get_args

import numpy as np

from hesper_typed import tensor as ht
from hesper_typed.nn._common import PAD_MODES, check_choice, upcast
from hesper_typed.shapes.dtypes import DType
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.linalg.norms import root
from hesper_typed.tensor.operation import operation

SignalPadding: TypeAlias = Literal["reflect", "constant", "replicate", "circular"]


@operation
def hann_window(window_length: int, periodic: bool = True, *, dtype: DType | None = None) -> Tensor:
    """The Hann window, a raised cosine that starts at zero.

    Args:
        window_length: The length of the result.
        periodic: Whether to stop one step before the zero at the end, as a spectrogram needs. If
            false, the window is symmetric, as NumPy's `hanning` is.
        dtype: A floating dtype, `float32` by default.

    Example:
        >>> nn.hann_window(4).tolist()
        [0.0, 0.5, 1.0, 0.5]
    """
    length = window_length + (bool(periodic) and window_length > 1)
    return ht.asarray(np.hanning(length)[:window_length], dtype or DType.float32)


@operation
def stft_magnitude(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: SignalPadding = "reflect",
    normalized: bool = False,
    onesided: bool = True,
    *,
    power: float = 1.0,
) -> Tensor:
    """A spectrogram: PyTorch's `stft(..., return_complex=True).abs() ** power`.

    A frame takes time in proportion to `n_fft ** 2`. A magnitude of zero has a gradient of zero.

    Args:
        x: Floating signals, `*batch t`.
        n_fft: The length of a frame, up to 8,192. It need not be a power of two.
        hop_length: The step between frames, `n_fft // 4` by default.
        win_length: The length of the window, `n_fft` by default. A shorter window is centred in the
            frame.
        window: The factors for a frame, of shape `win_length`. By default they are all 1.
        center: Whether to pad each end by `n_fft // 2`, so that frame `i` is centred on sample
            `i * hop_length`.
        pad_mode: What to pad with: `"reflect"`, `"constant"` for zeros, `"replicate"` or
            `"circular"`.
        normalized: Whether to divide the transform by `sqrt(n_fft)`.
        onesided: Whether to give only the first `n_fft // 2 + 1` frequencies, which the others
            mirror.
        power: The positive exponent of the magnitudes: 2 gives a power spectrogram.

    Returns:
        A tensor `*batch frequencies frames`.

    Example:
        >>> nn.stft_magnitude(ht.ones((2, 1600)), 400, 160, window=nn.hann_window(400)).shape
        (2, 201, 11)
    """
    check_choice("pad_mode", pad_mode, get_args(SignalPadding))
    if not power > 0:
        raise ValueError(f"stft_magnitude needs a positive power, got {power}")
    signal = upcast(x)
    if center:
        widths = [*[(0, 0)] * (x.ndim - 1), (n_fft // 2, n_fft // 2)]
        signal = ht.pad(signal, widths, mode=PAD_MODES[pad_mode])
    hop = n_fft // 4 if hop_length is None else hop_length
    length = n_fft if win_length is None else win_length
    # Only the samples under the window are read.
    samples = ht.arange(length) + (n_fft - length) // 2
    starts = ht.arange((signal.shape[-1] - n_fft) // hop + 1) * hop
    frames = ht.take(signal, starts[:, None] + samples, axis=-1)
    frames = frames if window is None else frames * upcast(window)
    count = n_fft // 2 + 1 if onesided else n_fft
    parts = frames @ _dft_matrix(n_fft, samples, count, normalized)
    real, imaginary = parts[..., :count], parts[..., count:]
    return root(real * real + imaginary * imaginary, 2 / power).mT.astype(x.dtype)


def _dft_matrix(n: int, samples: Tensor, count: int, normalized: bool) -> Tensor:
    """For each sample, the cosines of the first `count` frequencies, and then their sines."""
    angles = np.arange(n) * (2 * math.pi / n)
    circle = np.stack([np.cos(angles), np.sin(angles)]) / (math.sqrt(n) if normalized else 1)
    # The phase is reduced in integers, so the error does not grow with the frequency.
    phases = samples[:, None] * ht.arange(count) % n
    return ht.take(ht.asarray(circle), phases, axis=1).swapaxes(0, 1).flatten(1)
