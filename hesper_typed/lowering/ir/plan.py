"""Kernel launches over virtual buffers: the last form of a graph before memory planning."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Generic

from typing_extensions import TypeVar

from hesper_typed.graph.node import Node
from hesper_typed.shapes.dtypes import DType


class LimitError(RuntimeError):
    """The work cannot be fitted into the target's limits."""


@dataclass(frozen=True, eq=False, slots=True)
class VirtualBuffer:
    """Device memory. `nbytes` is a positive multiple of 16, and new memory holds old data."""

    nbytes: int


B = TypeVar("B", default=VirtualBuffer)
"""How a launch names a buffer: as an object in a `Plan`, and by number in an `Executable`."""
C = TypeVar("C")


@dataclass(frozen=True, slots=True)
class Binding(Generic[B]):
    """The part of a buffer that a kernel sees. No launch binds one both read-only and writable."""

    buffer: B
    offset: int
    nbytes: int
    is_writable: bool


@dataclass(frozen=True, slots=True)
class Cost:
    """The elements that a launch produces, its arithmetic, and its least memory traffic."""

    elements: int
    flops: int
    bytes: int
    accumulator: DType | None = None


@dataclass(frozen=True, slots=True)
class Launch(Generic[B]):
    """One dispatch of the entry point `main`.

    In group 0, binding 0 is a uniform buffer that holds `parameters`, and the storage `bindings`
    follow from 1. The source need not use them all.
    """

    name: str
    wgsl: str
    parameters: bytes
    bindings: tuple[Binding[B], ...]
    workgroups: tuple[int, int, int]
    cost: Cost
    is_trusted: bool = field(default=False, compare=False)
    """Whether this process's lowering wrote the source, whose loops are then known to end."""

    def bound_to(self, bindings: Iterable[Binding[C]]) -> "Launch[C]":
        """The same launch on other buffers."""
        return Launch(
            self.name,
            self.wgsl,
            self.parameters,
            tuple(bindings),
            self.workgroups,
            self.cost,
            self.is_trusted,
        )


@dataclass(frozen=True, slots=True)
class IndexCheck:
    """A buffer, zeroed by the runtime, in which a launch reports an index out of range.

    Word 0 becomes non-zero, and word 1 holds the bits of such an index.
    """

    buffer: VirtualBuffer
    size: int
    dtype: DType
    affects: frozenset[Node]
    """The outputs of the plan that depend on the index."""
    failure: str | None = None
    """If set, word 0 reports no index but this failure of a user's kernel, a `DeviceError`."""


@dataclass(frozen=True)
class Plan:
    """Launches to run in order. A buffer in neither `inputs` nor `outputs` is scratch.

    An output may have an input's buffer, either as it is or written in place. Empty nodes appear in
    neither mapping, except for an output that a check affects: its buffer only bears the report.
    """

    launches: list[Launch]
    inputs: dict[Node, VirtualBuffer]
    outputs: dict[Node, VirtualBuffer]
    index_checks: list[IndexCheck]
