"""The rules of the short-time Fourier transform and its window."""

from typing import Final

from hesper_typed.shapes.dtypes import FLOATING, DTypes
from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.promotion import FLOAT32, require
from hesper_typed.shapes.readers import (
    optional,
    read_dtype,
    read_flag,
    read_number,
    read_size,
    read_tensor,
    unread,
)
from hesper_typed.shapes.rule import rule
from hesper_typed.shapes.rules.creation import new_shape
from hesper_typed.shapes.rules.layers import about, floating, match
from hesper_typed.shapes.shape import Shape
from hesper_typed.shapes.size import UNKNOWN, Size
from hesper_typed.shapes.values import TensorType

_LONGEST_FRAME: Final = 8192
"""The DFT matrix of such a frame takes 256 MiB."""


@rule("hann_window", window_length=read_size, periodic=unread, dtype=optional(read_dtype))
def hann_window(
    window_length: Size, periodic: object = None, *, dtype: DTypes | None = None
) -> TensorType:
    return require(TensorType(new_shape(Shape([window_length])), dtype or FLOAT32), FLOATING)


@rule(
    "stft_magnitude",
    x=read_tensor,
    n_fft=read_size,
    hop_length=optional(read_size),
    win_length=optional(read_size),
    window=optional(read_tensor),
    center=read_flag,
    pad_mode=unread,
    normalized=unread,
    onesided=read_flag,
    power=read_number,
)
def stft_magnitude(
    x: TensorType,
    n_fft: Size,
    hop_length: Size | None = None,
    win_length: Size | None = None,
    window: TensorType | None = None,
    center: bool | None = True,
    pad_mode: object = None,
    normalized: object = None,
    onesided: bool | None = True,
    *,
    power: object = None,
) -> TensorType:
    """`*batch t` to `*batch frequencies frames`."""
    hop = n_fft // 4 if hop_length is None else hop_length
    length = n_fft if win_length is None else win_length
    for name, size in [("n_fft", n_fft), ("hop_length", hop), ("win_length", length)]:
        if size.value is not None and size.value < 1:
            raise ShapeError(f"{name} must be at least 1, got {size}")
    if (n_fft.value or 0) > _LONGEST_FRAME:
        raise ShapeError(f"n_fft may be at most {_LONGEST_FRAME}, got {n_fft}")
    if ((length - n_fft).value or 0) > 0:
        raise ShapeError(f"a window of {length} does not fit in a frame of {n_fft}")
    if window is not None:
        match({"win_length": length}, window=(window, "win_length"))
        with about("window"):
            require(window, FLOATING)
    batch, (samples,) = x.shape.unfolded(1).split_last(1)
    padding = UNKNOWN if center is None else 2 * (n_fft // 2) * int(center)
    room = samples + padding - n_fft
    if (room.value or 0) < 0:
        raise ShapeError(f"a frame of {n_fft} does not fit in {x.shape}")
    frequencies = UNKNOWN if onesided is None else n_fft // 2 + 1 if onesided else n_fft
    return TensorType(batch.append(frequencies, room // hop + 1), floating(x))
