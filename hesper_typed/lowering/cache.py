"""Memoises lowering by the structure of a graph, and code generation by that of a fusion group.

Eager code lowers on every read, and mostly graphs that it has lowered before.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Final, Generic, NamedTuple, TypeVar

from hesper_typed.graph.node import Node
from hesper_typed.lowering.codegen.emitter import BufferMap
from hesper_typed.lowering.executable import Executable
from hesper_typed.lowering.ir.plan import Binding, Launch, VirtualBuffer
from hesper_typed.lowering.ir.primitives import operation_key
from hesper_typed.lowering.ir.stages import Group
from hesper_typed.lowering.ir.target import Target
from hesper_typed.lowering.linking import Lowered
from hesper_typed.lowering.passes.liveness import Liveness, is_leaf

T = TypeVar("T")


class _LruCache(Generic[T]):
    """The most recently used values, up to a total weight. Threads may share it."""

    def __init__(self, capacity: int) -> None:
        self._spare = capacity
        self._entries: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            entry = self._entries.pop(key, None)
            if entry is None:
                return None
            self._entries[key] = entry
            return entry[0]

    def put(self, key: Hashable, value: T, weight: int) -> None:
        with self._lock:
            if self._entries.setdefault(key, (value, weight))[0] is value:
                self._spare -= weight
            while self._spare < 0:
                self._spare += self._entries.popitem(last=False)[1][1]


class _Signature:
    """A long tuple that is hashed once."""

    __slots__ = ("_hash", "_parts")

    def __init__(self, *parts: Hashable) -> None:
        self._parts, self._hash = parts, hash(parts)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Signature) and self._parts == other._parts


class _Entry(NamedTuple):
    """A `Lowered` that names nodes by their positions in the graph, and so keeps none alive."""

    executable: Executable
    inputs: list[int]
    outputs: list[int]


# Both capacities are in nodes. Full, they take some tens of megabytes.
_executables: Final[_LruCache[_Entry]] = _LruCache(30_000)
_kernels: Final[_LruCache[tuple[list[VirtualBuffer], list[Launch]]]] = _LruCache(20_000)


def structure_of(order: Sequence[Node], lives: Liveness) -> Hashable:
    """Equal for two graphs that the same program computes, whatever their inputs hold."""
    places = {node: place for place, node in enumerate(order)}
    forms = [
        (node.shape, node.dtype, node in lives.dead)
        if is_leaf(node)
        else (node.shape, node.dtype, operation_key(node), *map(places.__getitem__, node.inputs))
        for node in order
    ]
    return _Signature(tuple(map(places.__getitem__, lives.kept)), *forms)


def reused_executable(
    order: Sequence[Node], lives: Liveness, settings: Hashable, make: Callable[[], Lowered]
) -> Lowered:
    """The executable of an earlier graph of the same structure, or else a new one."""
    key = _Signature(settings, structure_of(order, lives))
    if (known := _executables.get(key)) is not None:
        executable, inputs, outputs = known
        return Lowered(executable, [order[i] for i in inputs], [order[i] for i in outputs])
    lowered, places = make(), {node: place for place, node in enumerate(order)}
    inputs, outputs = [places[x] for x in lowered.inputs], [places[x] for x in lowered.outputs]
    _executables.put(key, _Entry(lowered.executable, inputs, outputs), len(order))
    return lowered


def reused_launches(
    group: Group, buffer_map: BufferMap, target: Target, make: Callable[[], list[Launch]]
) -> list[Launch]:
    """The launches of an earlier group of the same structure, rebound, or else new ones."""
    buffers: dict[VirtualBuffer, int] = {}
    forms = tuple(_forms(group, buffer_map, buffers))
    key = _Signature(target, *forms)
    if (known := _kernels.get(key)) is None:
        launches = make()
        _kernels.put(key, (list(buffers), launches), len(forms))
        return launches
    renamed = dict(zip(known[0], buffers, strict=True))

    def rebound(binding: Binding) -> Binding:
        if binding.buffer not in renamed:
            renamed[binding.buffer] = VirtualBuffer(binding.buffer.nbytes)  # Scratch.
        return Binding(renamed[binding.buffer], binding.offset, binding.nbytes, binding.is_writable)

    return [launch.bound_to(map(rebound, launch.bindings)) for launch in known[1]]


def _forms(
    group: Group, buffer_map: BufferMap, buffers: dict[VirtualBuffer, int]
) -> Iterator[Hashable]:
    """All that a group's launches depend on. It numbers their `buffers` as it meets them."""
    numbers: dict[Node, int] = {}

    def number(buffer: VirtualBuffer | None) -> int | None:
        return None if buffer is None else buffers.setdefault(buffer, len(buffers))

    for stage in group.stages:
        for node in (*(node for node, _ in stage.reads), *(x.source for x in stage.operands)):
            if node not in numbers:
                numbers[node] = len(numbers)
                yield node.shape, node.dtype, number(buffer_map.buffers[node])
        for node in (*stage.inlined, *stage.path, stage.node):
            if node not in numbers:
                numbers[node] = len(numbers)
                places = number(buffer_map.buffers.get(node)), number(buffer_map.reports.get(node))
                operands = [numbers.get(operand) for operand in node.inputs]
                yield node.shape, node.dtype, operation_key(node), *places, *operands
        views = [(numbers[x], view.shape, view.strides, view.offset) for x, view in stage.operands]
        yield stage.kind, stage.is_per_row, numbers[stage.source], *views
    yield frozenset(map(number, buffer_map.forwarded))
