"""Resizing sequences, images and volumes. Channels come first."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args

from hesper_typed import tensor as ht
from hesper_typed.nn._common import Pair, check_choice, per_axis, upcast
from hesper_typed.nn._filters import Resize, Taps
from hesper_typed.shapes.dtypes import DType
from hesper_typed.shapes.errors import ShapeError
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.operation import operation

InterpolationMode: TypeAlias = Literal[
    "nearest", "nearest-exact", "linear", "bilinear", "bicubic", "trilinear", "area"
]


@operation
def interpolate(
    x: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: InterpolationMode = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes the one, two or three spatial axes of `b c *spatial`, as PyTorch does.

    Args:
        x: Sequences, images or volumes. The nearest modes take any dtype, and the others floats.
        size: The new size of each spatial axis, or one for all. Give this or `scale_factor`.
        scale_factor: The factor for each spatial axis, or one for all. The new size is rounded
            down. mypy knows that size for an `int`, and not for a `float`.
        mode: `"nearest"` reads the input at an output's first corner, and `"nearest-exact"` at its
            centre. `"linear"`, `"bilinear"` and `"trilinear"` are for one, two and three axes, and
            `"bicubic"` for two. `"area"` is adaptive average pooling.
        align_corners: For the linear and cubic modes, whether the centres of the corner elements
            coincide. By default their outer edges do.
        recompute_scale_factor: Whether to sample by the ratio of the rounded sizes, and not by
            `scale_factor` itself.
        antialias: For the linear and cubic modes, whether to filter as Pillow does, so that every
            input counts when an axis shrinks.

    Example:
        >>> nn.interpolate(ht.ones((1, 3, 4, 4)), size=(7, 5), mode="bicubic").shape
        (1, 3, 7, 5)
        >>> x = ht.asarray([[[0.0, 4.0]]])
        >>> nn.interpolate(x, 5, mode="linear", align_corners=True).tolist()
        [[[0.0, 1.0, 2.0, 3.0, 4.0]]]
    """
    check_choice("mode", mode, get_args(InterpolationMode))
    is_nearest, is_cubic = mode in ("nearest", "nearest-exact"), mode == "bicubic"
    if (is_nearest or mode == "area") and (align_corners is not None or antialias):
        raise ValueError(
            f"align_corners and antialias are for linear and cubic modes, not {mode!r}"
        )
    resizes = _resizes(x.shape[2:], size, scale_factor, align_corners, recompute_scale_factor)
    y = x if is_nearest else upcast(x)
    # The axis that shrinks most goes first, which keeps the intermediate results small.
    for axis, resize in sorted(enumerate(resizes, start=2), key=lambda item: -item[1].step):
        if resize.new == resize.old and (resize.step == 1 or antialias or "linear" in mode):
            continue
        if is_nearest:
            y = ht.take(y, ht.asarray(resize.nearest(is_centered=mode != "nearest")), axis)
        elif mode == "area":
            y = _filtered(y, axis, resize.area())
        elif antialias:
            y = _filtered(y, axis, resize.low_pass(is_cubic=is_cubic))
        else:
            taps = resize.interpolation(is_cubic=is_cubic, align_corners=bool(align_corners))
            y = _filtered(y, axis, taps)
    return y.astype(x.dtype)


def _resizes(
    old: tuple[int, ...],
    size: int | Sequence[int] | None,
    scale_factor: float | Sequence[float] | None,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
) -> list[Resize]:
    factors = None
    if size is not None:
        if scale_factor is not None or recompute_scale_factor:
            raise ValueError("interpolate takes a size or a scale_factor, but not both")
        new = per_axis(tuple(size) if isinstance(size, Sequence) else size, len(old))
    else:
        assert scale_factor is not None
        factors = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * len(old)
        if not all(0 < factor < math.inf for factor in factors):
            raise ValueError(f"interpolate needs a positive scale_factor, got {scale_factor}")
        new = tuple(math.floor(n * float(factor)) for n, factor in zip(old, factors, strict=True))
        if 0 in new:
            raise ShapeError(
                f"interpolate: a scale_factor of {scale_factor} leaves nothing of {old}"
            )
    if align_corners:
        steps = [(a - 1) / (b - 1) if b > 1 else 0.0 for a, b in zip(old, new, strict=True)]
    elif factors is None or recompute_scale_factor:
        steps = [a / b for a, b in zip(old, new, strict=True)]
    else:
        steps = [1 / float(factor) for factor in factors]
    return list(map(Resize, old, new, steps))


def _filtered(x: Tensor, axis: int, taps: Taps) -> Tensor:
    """The weighted sum of each output's taps. Its gradient is a single scatter."""
    values = ht.take(x, ht.asarray(taps.positions, DType.int32), axis)
    weights = ht.asarray(taps.weights, DType.float32)
    weights = weights.reshape(*weights.shape, *[1] * (x.ndim - axis - 1))
    # A tap without weight must not pass on a NaN or an infinity.
    return (ht.where(weights == 0, 0.0, values) * weights).sum(axis + 1)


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
