"""Sampling images and volumes at computed coordinates."""

import math
from typing import Literal, NamedTuple, TypeAlias, get_args

from hesper_typed import tensor as ht
from hesper_typed.graph import build
from hesper_typed.nn._common import check_choice, upcast
from hesper_typed.nn._filters import cubic_pieces
from hesper_typed.shapes.dtypes import DType
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.handle import node_of
from hesper_typed.tensor.operands import check_positions
from hesper_typed.tensor.operation import operation

SampleMode: TypeAlias = Literal["bilinear", "nearest", "bicubic"]
SamplePadding: TypeAlias = Literal["zeros", "border", "reflection"]


class _Neighbours(NamedTuple):
    """What each point reads along one axis. All three have the taps on a new last axis."""

    positions: Tensor
    weights: Tensor
    is_inside: Tensor


@operation
def grid_sample(
    x: Tensor,
    grid: Tensor,
    mode: SampleMode = "bilinear",
    padding_mode: SamplePadding = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Samples images or volumes at the points of a grid. Both arguments have a gradient.

    Args:
        x: Images, `b c h w`, or volumes, `b c d h w`.
        grid: The points, `b out_h out_w 2` or `b out_d out_h out_w 3`, in the dtype of `x`. A
            point's first coordinate is along `w`, and each runs from -1 to 1 across `x`.
        mode: `"bilinear"`, which is trilinear for volumes, `"nearest"`, or for images `"bicubic"`.
        padding_mode: What lies outside: `"zeros"`, the nearest element of the `"border"`, or a
            `"reflection"`.
        align_corners: Whether -1 and 1 are the centres of the corner elements. By default they are
            the outer edges.

    Returns:
        A tensor `b c out_h out_w` or `b c out_d out_h out_w`.

    Example:
        >>> image = ht.asarray([[[[0.0, 4.0], [8.0, 12.0]]]])
        >>> points = ht.asarray([[[[0.0, 0.0], [0.5, -0.5]]]])  # The middle, and the top right.
        >>> nn.grid_sample(image, points).tolist()
        [[[[6.0, 4.0]]]]
    """
    check_choice("mode", mode, get_args(SampleMode))
    check_choice("padding_mode", padding_mode, get_args(SamplePadding))
    b, c, *sizes = x.shape
    check_positions(b * math.prod(sizes))
    count, rank = math.prod(grid.shape[1:-1]), len(sizes)
    points = upcast(grid).reshape(b, count, rank)
    # These become `b count *taps`, with an axis of taps for each spatial axis.
    rows = ht.arange(b).reshape(b, *[1] * (rank + 1))
    weights, is_inside = ht.ones(()), ht.ones((), dtype=DType.bool)
    for axis, size in enumerate(sizes):
        along = _neighbours(points[..., -1 - axis], size, mode, padding_mode, bool(align_corners))
        shape = (b, count, *build.replaced((1,) * rank, axis, along.positions.shape[-1]))
        rows = rows * size + along.positions.reshape(shape)
        weights = weights * along.weights.reshape(shape)
        is_inside = is_inside & along.is_inside.reshape(shape)
    # With the channels last, the gradient's scatter sorts one index for all of them.
    table = ht.moveaxis(upcast(x), 1, -1).reshape(b * math.prod(sizes), c)
    values = Tensor(build.gather(node_of(table), node_of(rows), axis=0))
    if padding_mode == "zeros":
        values = ht.where(is_inside[..., None], values, 0.0)
    sampled = (values * weights[..., None]).sum(tuple(range(2, 2 + rank)))
    return sampled.mT.reshape(b, c, *grid.shape[1:-1]).astype(x.dtype)


def _neighbours(
    coordinates: Tensor, size: int, mode: SampleMode, padding: SamplePadding, align_corners: bool
) -> _Neighbours:
    margin = 0.0 if align_corners else 0.5
    centers = ((coordinates + 1) * ((size - 1) / 2 + margin) - margin)[..., None]
    if mode == "bicubic":
        # Each tap is brought inside on its own, where the other modes move the point.
        steps = ht.arange(4, dtype=DType.float32) - 1
        offsets = steps - (centers - ht.floor(centers))
        distances = ht.where(steps > 0, offsets, -offsets)
        weights = ht.where((steps == 0) | (steps == 1), *cubic_pieces(distances, -0.75))
        places = _padded(ht.floor(centers) + steps, size, padding, margin)
    elif mode == "bilinear":
        centers, steps = _padded(centers, size, padding, margin), ht.arange(2, dtype=DType.float32)
        fractions = centers - ht.floor(centers)
        weights, places = ht.where(steps == 0, 1 - fractions, fractions), ht.floor(centers) + steps
    else:
        places = ht.round(_padded(centers, size, padding, margin))
        weights = ht.where(ht.isnan(places), places, 1.0)
    # NaN fails both tests, so the gather is in range whatever the grid holds.
    is_inside = (places >= 0) & (places <= size - 1)
    positions = ht.where(is_inside, places, ht.where(places > 0, size - 1.0, 0.0))
    return _Neighbours(positions.astype(DType.int32), weights, is_inside)


def _padded(places: Tensor, size: int, padding: SamplePadding, margin: float) -> Tensor:
    """Where inside an axis each place reads. The mirrors are `margin` beyond the end elements."""
    if padding == "zeros":
        return places
    if padding == "reflection" and size > 1:
        span = size - 1 + 2 * margin
        phases = ht.abs(places + margin) % (2 * span)
        places = ht.where(phases > span, 2 * span - phases, phases) - margin
    # Unlike `clip`, this gives a point on the border no gradient, as in PyTorch.
    return ht.where(places <= 0, 0.0, ht.where(places >= size - 1, size - 1.0, places))
