"""Relocation: groups that differ only in where they slice their arrays share generated launches.

An unrolled loop reads and writes one row further on at each step. Code is generated for the step
nearest the start of the arrays, and the others bind the same launches at larger offsets.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node
from hesper_typed.lowering.codegen.emitter import BufferMap
from hesper_typed.lowering.ir.layout import element_bytes
from hesper_typed.lowering.ir.plan import Binding, Launch, VirtualBuffer
from hesper_typed.lowering.ir.primitives import VIEWS, operation_key
from hesper_typed.lowering.ir.stages import Group
from hesper_typed.lowering.ir.target import Target
from hesper_typed.lowering.ir.views import View, slice_strides

_Origins: TypeAlias = dict[VirtualBuffer, int]
"""For each of a group's buffers, an aligned byte before which it touches nothing."""


class _Generated(NamedTuple):
    origins: _Origins
    launches: list[Launch]


def generate_all(
    groups: Sequence[tuple[Group, BufferMap]],
    target: Target,
    generate: Callable[[Group, BufferMap], list[Launch]],
) -> list[list[Launch]]:
    """Each group's launches, from `generate` or relocated from those of a like group."""
    launches: dict[int, list[Launch]] = {}
    sliced: dict[Hashable, list[tuple[int, _Origins]]] = {}
    for number, (group, buffer_map) in enumerate(groups):
        if _may_be_offset(group):
            form, origins = _Describer(group, buffer_map).describe(target)
            sliced.setdefault(form, []).append((number, origins))
        else:
            launches[number] = generate(group, buffer_map)
    for alike in sliced.values():
        model: _Generated | None = None
        for number, origins in sorted(alike, key=lambda each: tuple(each[1].values())):
            if model is None or (moved := _relocated(model, origins)) is None:
                model = _Generated(origins, moved := generate(*groups[number]))
            launches[number] = moved
    return [launches[number] for number in range(len(groups))]


def _may_be_offset(group: Group) -> bool:
    return any(
        any(view.offset for _, view in stage.operands)
        or any(isinstance(x.op, p.Slice | p.WriteSlice) for x in (*stage.inlined, stage.node))
        for stage in group.stages
    )


def _relocated(model: _Generated, origins: _Origins) -> list[Launch] | None:
    """The model's launches on other buffers, or None if a binding would begin before its buffer."""
    pairs = zip(model.origins.items(), origins.items(), strict=True)
    moves = {old: (new, end - start) for (old, start), (new, end) in pairs}
    if any(distance < 0 for _, distance in moves.values()):
        return None

    def moved(binding: Binding) -> Binding:
        if binding.buffer not in moves:
            moves[binding.buffer] = VirtualBuffer(binding.buffer.nbytes), 0  # Scratch.
        buffer, distance = moves[binding.buffer]
        offset = binding.offset + distance
        nbytes = min(binding.nbytes, buffer.nbytes - offset)
        return Binding(buffer, offset, nbytes, binding.is_writable)

    return [launch.bound_to(map(moved, launch.bindings)) for launch in model.launches]


class _Describer:
    """Describes what a group computes, in terms of strided views of the buffers that it touches."""

    def __init__(self, group: Group, buffer_map: BufferMap) -> None:
        self._group = group
        self._map = buffer_map
        self._views: dict[Node, View] = {}
        """The nodes that are arrays of other groups, or views of those."""
        self._numbers: dict[Node, int] = {}
        self._uses: list[View] = []

    def describe(self, target: Target) -> tuple[Hashable, _Origins]:
        """A key that is equal for groups that do the same from their origins on, and those."""
        steps = tuple(self._steps())
        origins: _Origins = {}
        for view in self._uses:
            # A larger buffer's bindings are windows already, which may not cross its segments.
            is_whole = view.buffer.nbytes <= target.max_binding_bytes
            start = view.bounds[0] * element_bytes(view.dtype) * is_whole
            start -= start % max(target.binding_alignment, 16)
            origins[view.buffer] = min(origins.get(view.buffer, start), start)
        numbers = {buffer: number for number, buffer in enumerate(origins)}
        uses = tuple(
            (
                numbers[view.buffer],
                view.buffer.nbytes,
                view.buffer in self._map.forwarded,
                (view.dtype, view.shape, view.strides),
                view.offset * element_bytes(view.dtype) - origins[view.buffer],
            )
            for view in self._uses
        )
        return (steps, uses), origins

    def _steps(self) -> Iterator[Hashable]:
        buffers, own = self._map.buffers, {stage.node for stage in self._group.stages}
        for stage in self._group.stages:
            for node, _ in stage.reads:
                if node not in own:
                    self._views[node] = View.contiguous(node.shape, node.dtype, buffers[node])
            for node in (*stage.inlined, *stage.path, stage.node):
                if node not in self._numbers and node not in self._views:
                    yield from self._step(node, is_stage=node is stage.node)
            for source, x in stage.operands:
                yield self._use(View(buffers[source], x.dtype, x.shape, x.strides, x.offset))
            stored = self._use(self._stored(stage.node)) if stage.node in buffers else None
            yield stage.kind, stage.is_per_row, len(stage.path), stored

    def _step(self, node: Node, *, is_stage: bool) -> Iterator[Hashable]:
        op, operands = node.op, node.inputs
        form = operation_key(node)
        if type(op) in VIEWS and operands[0] in self._views:
            if (view := self._views[operands[0]].through(node)) and not is_stage:
                self._views[node] = view
                return
            if view:
                form, operands = self._use(view), ()
        elif isinstance(op, p.WriteSlice):
            form, operands = p.WriteSlice, operands[1:]  # `_stored` has where it writes.
        self._numbers[node] = len(self._numbers)
        if report := self._map.reports.get(node):
            yield self._use(View.contiguous((1,), node.dtype, report))
        inputs = (
            self._use(self._views[x]) if x in self._views else self._numbers.get(x)
            for x in operands
        )
        yield form, node.shape, node.dtype, *inputs

    def _stored(self, node: Node) -> View:
        whole = View.contiguous(node.shape, node.dtype, self._map.buffers[node])
        if not isinstance(node.op, p.WriteSlice):
            return whole
        strides, offset = slice_strides(node.op.starts, node.op.steps, whole.strides)
        return View(whole.buffer, node.dtype, node.inputs[1].shape, strides, offset)

    def _use(self, view: View) -> str:
        """Records an access. In the steps, it stands for the next of the uses."""
        self._uses.append(view)
        return "use"
