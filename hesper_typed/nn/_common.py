"""Helpers for layers: upcasting, index checks, initialisation and per-axis settings."""

import operator
from collections.abc import Sequence
from typing import Final, Literal, TypeAlias

from hesper_typed import tensor as ht
from hesper_typed.graph.build import Ints
from hesper_typed.shapes.dtypes import DType
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.handle import node_of
from hesper_typed.tensor.ops.gather import positions

Single: TypeAlias = int | tuple[int]
Pair: TypeAlias = int | tuple[int, int]

PAD_MODES: Final[dict[str, Literal["constant", "reflect", "edge", "wrap"]]] = {
    "constant": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}
"""The mode of `pad` for each of PyTorch's."""


def upcast(x: Tensor) -> Tensor:
    """`x` in `float32`, for steps that overflow or lose digits in `float16`. The casts fuse."""
    return x.astype(DType.float32)


def in_range(indices: Tensor, size: int) -> Tensor:
    """`int32` indices that raise `IndexError` if out of range. A negative one does not wrap."""
    return Tensor(positions(node_of(indices), size, wraps=False))


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")


def initial_bound(fan_in: int) -> float:
    """The bound of PyTorch's default uniform initialisation, `fan_in ** -0.5`."""
    return float(fan_in**-0.5) if fan_in > 0 else 0.0


def per_axis(value: int | Ints, rank: int) -> Ints:
    """A number for each of `rank` axes, from one for all or a tuple."""
    return tuple(map(operator.index, value if isinstance(value, Sequence) else [value] * rank))


def per_channel(values: Tensor, like: Tensor) -> Tensor:
    """A vector, shaped to broadcast along axis 1 of `like`."""
    return ht.reshape(values, (values.size, *[1] * (like.ndim - 2)))
