"""Resizing images. Channels come first."""

from typing import Literal

from hesper_typed import tensor as ht
from hesper_typed.nn._common import Pair, per_axis, upcast
from hesper_typed.shapes.dtypes import DType
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.operation import operation


@operation
def adaptive_avg_pool2d(x: Tensor, output_size: Pair) -> Tensor:
    """Average pooling to a given output size. Windows overlap where the sizes do not divide.

    Args:
        x: Images, `b c h w`.
        output_size: The height and width of the result, or one number for both.

    Example:
        >>> nn.adaptive_avg_pool2d(ht.ones((1, 3, 7, 5)), (2, 1)).shape
        (1, 3, 2, 1)
    """
    (b, c, h, w), (rows, columns) = x.shape, per_axis(output_size, 2)
    if h % rows == 0 and w % columns == 0:
        return x.reshape(b, c, rows, h // rows, columns, w // columns).mean((3, 5))
    y = upcast(x)
    for count, length in [(columns, w), (rows, h)]:
        spans = ((i * length // count, -(-(i + 1) * length // count)) for i in range(count))
        y = ht.stack([y[..., start:stop].mean(-1) for start, stop in spans], axis=2)
    return y.astype(x.dtype)


@operation
def upsample(x: Tensor, scale: Pair, *, mode: Literal["nearest", "bilinear"] = "nearest") -> Tensor:
    """Enlarges images by a whole factor.

    Args:
        x: Images, `b c h w`.
        scale: The integer factors for the height and the width, or one for both.
        mode: `"nearest"` repeats each pixel. `"bilinear"` interpolates floats, as PyTorch does with
            `align_corners=False`.

    Example:
        >>> x = ht.asarray([[[[0.0, 4.0]]]])
        >>> nn.upsample(x, (1, 2)).tolist()
        [[[[0.0, 0.0, 4.0, 4.0]]]]
        >>> nn.upsample(x, (1, 2), mode="bilinear").tolist()
        [[[[0.0, 1.0, 3.0, 4.0]]]]
    """
    if mode not in ("nearest", "bilinear"):
        raise ValueError(f'mode must be "nearest" or "bilinear", got {mode!r}')
    (b, c, h, w), (rows, columns) = x.shape, per_axis(scale, 2)
    if mode == "bilinear" and x.size:
        wider = _interpolated(upcast(x), columns)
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
