"""The values of a compiled graph, in static single assignment form."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from hesper_typed.runtime.executor import Array

Index: TypeAlias = tuple[Any, ...]


class Kernel(NamedTuple):
    """`call(*operands, out=out)` fills `out`, which is C-contiguous, and changes nothing else."""

    call: Callable[..., object]
    in_place: tuple[int, ...] = ()
    """The positions of the operands that `out` may be. It overlaps no other."""
    region: Callable[..., Index] | None = None
    """For a kernel that updates a part of its first operand: that part, given the operands."""


class Kind(Enum):
    INPUT = auto()
    CONSTANT = auto()
    VIEW = auto()
    """It may share the memory of its `base`, and `kernel.call(*operands)` returns it."""
    RESULT = auto()
    """Its kernel fills it."""


@dataclass(eq=False, slots=True)
class Value:
    """An array. Its `shape` is its node's, but may have size 1 along axes that are broadcast."""

    kind: Kind
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    kernel: Kernel | None = None
    operands: tuple["Value", ...] = ()
    constant: Array | None = None
    base: "Value | None" = None
    """The input, constant or result at the start of a chain of views."""
    is_dense: bool = True
    """Whether it is certain to be the whole of its owner's memory, in row-major order."""
    may_copy: bool = False
    """For a view: whether NumPy may have to copy, as it does to reshape a transpose."""
    decoding: Hashable | None = None
    """For the `float32` form of a packed or `float16` input: what tells it from other forms."""
    is_weight: bool = False
    """Whether it is such a form and feeds a matmul, which makes it worth keeping between calls."""

    @property
    def owner(self) -> "Value":
        return self.base or self

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize
