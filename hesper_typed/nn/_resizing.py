"""Resizing images. Channels come first."""

from typing import Literal

from hesper_typed import tensor as ht
from hesper_typed.nn._common import Pair, per_axis, widened
from hesper_typed.shapes.dtypes import DType
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.operation import operation


@operation
def adaptive_avg_pool2d(x: Tensor, output_size: Pair) -> Tensor:
    """Averages `b c h w` down to `output_size`, with windows that overlap where they must."""
    (b, c, h, w), (rows, columns) = x.shape, per_axis(output_size, 2)
    if h % rows == 0 and w % columns == 0:
        return x.reshape(b, c, rows, h // rows, columns, w // columns).mean((3, 5))
    y = widened(x)
    for count, length in [(columns, w), (rows, h)]:
        spans = ((i * length // count, -(-(i + 1) * length // count)) for i in range(count))
        y = ht.stack([y[..., start:stop].mean(-1) for start, stop in spans], axis=2)
    return y.astype(x.dtype)


@operation
def upsample(x: Tensor, scale: Pair, *, mode: Literal["nearest", "bilinear"] = "nearest") -> Tensor:
    """Enlarges `b c h w` by a whole factor. Bilinear is PyTorch's with `align_corners=False`."""
    if mode not in ("nearest", "bilinear"):
        raise ValueError(f'mode must be "nearest" or "bilinear", got {mode!r}')
    (b, c, h, w), (rows, columns) = x.shape, per_axis(scale, 2)
    if mode == "bilinear" and x.size:
        wider = _interpolated(widened(x), columns)
        return _interpolated(wider.mT, rows).mT.astype(x.dtype)
    repeated = ht.broadcast_to(x[:, :, :, None, :, None], (b, c, h, rows, w, columns))
    return repeated.reshape(b, c, h * rows, w * columns)


def _interpolated(x: Tensor, scale: int) -> Tensor:
    """Linear interpolation along the last axis."""
    before = ht.concat([x[..., :1], x[..., :-1]], axis=-1)[..., None]
    after = ht.concat([x[..., 1:], x[..., -1:]], axis=-1)[..., None]
    shift = (ht.arange(scale, dtype=DType.float32) + 0.5) / scale - 0.5
    y = x[..., None] * (1 - ht.abs(shift)) + ht.where(shift < 0, before, after) * ht.abs(shift)
    return y.flatten(-2)
