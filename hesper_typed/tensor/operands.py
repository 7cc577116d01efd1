"""Operand normalisation: axes, scalar promotion and broadcasting."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Final, TypeAlias

import numpy as np

from hesper_typed.graph import build
from hesper_typed.graph.build import Ints
from hesper_typed.graph.node import Node
from hesper_typed.shapes.dtypes import FLOATING, DType
from hesper_typed.shapes.errors import ShapeError
from hesper_typed.tensor.handle import Handle, node_of

Scalar: TypeAlias = bool | int | float | np.integer[Any] | np.floating[Any] | np.bool_
Sizes: TypeAlias = int | Sequence[int]

_MAX_POSITIONS: Final = 2**31 - 1


def check_positions(count: int) -> None:
    """Raises if indices into `count` elements would overflow `int32`."""
    if count > _MAX_POSITIONS:
        raise ShapeError(
            f"cannot number {count:,} elements: positions are int32, which ends at "
            f"{_MAX_POSITIONS:,}",
            "work on slices of the tensor",
        )


def as_ints(sizes: Sizes) -> Ints:
    return tuple(map(int, sizes)) if isinstance(sizes, (tuple, Sequence)) else (int(sizes),)


def as_axis(axis: int, rank: int) -> int:
    return int(axis) % rank


def as_axes(axis: Sizes | None, rank: int) -> Ints:
    """Non-negative axis numbers. `None` means all axes."""
    return tuple(range(rank)) if axis is None else tuple(number % rank for number in as_ints(axis))


def shared_dtype(*operands: Handle | Scalar) -> DType:
    """The dtype of the first tensor that is not a mask, or failing that, of the scalars."""
    for operand in operands:
        if isinstance(operand, Handle) and (dtype := node_of(operand).dtype) is not DType.bool:
            return dtype
    if any(isinstance(operand, float | np.floating) for operand in operands):
        return DType.float32
    is_integer = any(not isinstance(operand, Handle | bool | np.bool_) for operand in operands)
    return DType.int32 if is_integer else DType.bool


def as_node(operand: Handle | Scalar, shape: Ints, dtype: DType) -> Node:
    """A tensor or a scalar, converted to `dtype` and broadcast to `shape`."""
    if isinstance(operand, Handle):
        node = build.cast(node_of(operand), dtype)
        return node if node.shape == shape else build.broadcast(node, shape)
    if dtype in FLOATING:
        return build.constant(float(operand), shape, dtype)
    return build.constant(bool(operand) if dtype is DType.bool else int(operand), shape, dtype)


def shared_shape(*operands: Handle | Scalar) -> Ints:
    return broadcast_shapes(*[node_of(x).shape for x in operands if isinstance(x, Handle)])


@lru_cache(maxsize=4096)
def broadcast_shapes(*shapes: Ints) -> Ints:
    rank = max(map(len, shapes), default=0)
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(0 if 0 in sizes else max(sizes) for sizes in zip(*padded, strict=True))


def aligned(*operands: Handle | Scalar) -> list[Node]:
    """The operands of an elementwise operation, with one shape and one dtype."""
    shape, dtype = shared_shape(*operands), shared_dtype(*operands)
    return [as_node(operand, shape, dtype) for operand in operands]
