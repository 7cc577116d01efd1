"""A plan made ready for the device, to run once or on every call of a jitted function."""

import functools
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from operator import itemgetter
from typing import Final, TypeAlias

import wgpu

from hesper_typed.graph.node import Node, in_order
from hesper_typed.lowering.ir.plan import Launch, Plan
from hesper_typed.lowering.ir.target import Target
from hesper_typed.lowering.memory_planning import schedule
from hesper_typed.runtime.errors import DeviceError
from hesper_typed.runtime.webgpu.allocator import Allocation
from hesper_typed.runtime.webgpu.deferred_errors import REPORT_BYTES, Report, Reports, hand_on
from hesper_typed.runtime.webgpu.ffi import Dispatch, in_one_pass, new_encoder
from hesper_typed.runtime.webgpu.memory import Memory, Stored
from hesper_typed.runtime.webgpu.pipelines import READ_ONLY, UNIFORM, WRITABLE, Slot, Step, Steps
from hesper_typed.runtime.webgpu.readback import Letter
from hesper_typed.runtime.webgpu.watchdog import short_submits

# A few results this small, such as a token or a loss, are sent to the host before they are read.
_PREFETCHED_BYTES: Final = 4096
_MOST_PREFETCHED: Final = 4


_Copy: TypeAlias = tuple[Allocation, Allocation, int]
Encode: TypeAlias = Callable[[wgpu.GPUCommandEncoder, Sequence[Dispatch]], None]


class DeviceProgram:
    """Made and run within a batch. It owns its parameters, and borrows all other memory."""

    def __init__(
        self, memory: Memory, plan: Plan, target: Target, returned: Container[Node] = ()
    ) -> None:
        for launch in plan.launches:
            _check_limits(launch, target)
        self._memory = memory
        self._plan = plan
        layout = schedule(plan)
        places, self._sizes = layout.places, layout.sizes
        self._histories: list[list[Allocation]] = [[] for _ in self._sizes]
        self._outputs = [(places[buffer], buffer.nbytes) for buffer in plan.outputs.values()]
        written = {b.buffer for launch in plan.launches for b in launch.bindings if b.is_writable}
        self._overwritten = [
            (place, buffer.nbytes)
            for place, buffer in enumerate(plan.inputs.values())
            if buffer in written
        ]
        self._unchanged = [
            (position, places[buffer])
            for position, buffer in enumerate(plan.outputs.values())
            if places[buffer] < len(plan.inputs) and buffer not in written
        ]
        positions = {node: position for position, node in enumerate(plan.outputs)}
        self._checks = [
            (check, places[check.buffer], sum(1 << positions[node] for node in check.affects))
            for check in plan.index_checks
        ]
        self._prefetched = [
            position
            for position, (node, buffer) in enumerate(plan.outputs.items())
            if node in returned and buffer.nbytes <= _PREFETCHED_BYTES
        ][:_MOST_PREFETCHED]
        self._posted_bytes = REPORT_BYTES * len(self._checks)
        self._posted_bytes += _PREFETCHED_BYTES * len(self._prefetched)

        parameters = bytearray()
        self._steps = Steps(
            self._prepare(launch, [places[each.buffer] for each in launch.bindings], parameters)
            for launch in plan.launches
        )
        self._parameters = memory.upload(memoryview(parameters), 0) if plan.launches else None
        self._has_run = False
        self.submits = list(short_submits(plan.launches)) if target.has_watchdog else [slice(None)]
        """The launches of each. The last one is left for the batch to submit."""

    def run(
        self, inputs: Sequence[Node], spent: Container[Node], encode: Encode = in_one_pass
    ) -> list[Stored]:
        """Enqueues the launches on computed `inputs`. Both lists are in the plan's order."""
        memory = self._memory
        values = memory.residents(inputs)
        allocations = [value.allocation for value in values]
        allocations += memory.pool.take_again(self._sizes, self._histories)
        copies, consumed = self._copy_on_write(inputs, spent, allocations)
        affected = self._inherited_reports(values)
        letters = {position: values[place].letter for position, place in self._unchanged}
        if self._parameters:
            allocations.append(self._parameters.allocation)
            # An evaluation that is never repeated would only crowd the cache.
            bind = memory.pipelines.bind_again if self._has_run else memory.pipelines.bind
            dispatches, self._has_run = bind(self._steps, *allocations), True
            encoder = self._begin(allocations, copies)
            for part in self.submits[:-1]:
                encode(encoder, dispatches[part])
                memory.connection.enqueue(encoder)
                memory.connection.submit()
                encoder = new_encoder(memory.connection.device)
            encode(encoder, dispatches[self.submits[-1]])
            self._post(encoder, allocations, affected, letters)
            memory.connection.enqueue(encoder)
            memory.connection.stats.dispatches += len(dispatches)
        for node in consumed:
            node.value = None  # Should anything reach it after all, it fails rather than lies.
        reports = hand_on(affected, len(self._outputs))
        results = [
            Stored(memory, allocations[place], nbytes, inherited)
            for (place, nbytes), inherited in zip(self._outputs, reports, strict=True)
        ]
        for position, letter in letters.items():
            results[position].letter = letter
        return results

    def _begin(
        self, allocations: Sequence[Allocation], copies: Sequence[_Copy]
    ) -> wgpu.GPUCommandEncoder:
        self._memory.mailbox.make_room(self._posted_bytes)
        encoder = new_encoder(self._memory.connection.device)
        for source, copy, nbytes in copies:
            encoder.copy_buffer_to_buffer(source.buffer, 0, copy.buffer, 0, nbytes)
        for _, place, _ in self._checks:
            encoder.clear_buffer(allocations[place].buffer, 0, REPORT_BYTES)
        return encoder

    def _post(
        self,
        encoder: wgpu.GPUCommandEncoder,
        allocations: Sequence[Allocation],
        affected: dict[Reports, int],
        letters: dict[int, Letter | None],
    ) -> None:
        """Sends the index checks and the prefetched results to the host, and notes them."""
        mailbox = self._memory.mailbox
        for check, place, outputs in self._checks:
            letter = mailbox.post(encoder, allocations[place].buffer, REPORT_BYTES)
            affected[frozenset({Report(letter, check.size, check.dtype, check.failure)})] = outputs
        for position in self._prefetched:
            place, nbytes = self._outputs[position]
            letters[position] = mailbox.post(encoder, allocations[place].buffer, nbytes)

    def _prepare(self, launch: Launch, places: Sequence[int], parameters: bytearray) -> Step:
        """Also appends the launch's parameters, whose buffer comes after all the others."""
        pipelines, limits = self._memory.pipelines, self._memory.connection.device.limits
        parameters += bytes(-len(parameters) % limits["min-uniform-buffer-offset-alignment"])
        start, nbytes = len(parameters), max(16, -(-len(launch.parameters) // 16) * 16)
        parameters += launch.parameters.ljust(nbytes, b"\0")
        slots = _slots(tuple(binding.is_writable for binding in launch.bindings))
        ranges = ((start, nbytes), *((each.offset, each.nbytes) for each in launch.bindings))
        return Step(
            pipelines.pipeline(launch.name, launch.wgsl, slots, "main"),
            pipelines.arrangement(slots, ranges),
            itemgetter(-1, *places),
            launch.workgroups,
        )

    def _copy_on_write(
        self, inputs: Sequence[Node], spent: Container[Node], allocations: list[Allocation]
    ) -> tuple[list[_Copy], list[Node]]:
        """Swaps in a copy of each input that is written in place and that others still need."""
        copies, consumed = [], []
        for place, nbytes in self._overwritten:
            original = allocations[place]
            if inputs[place] in spent and original.users == 1 and original.is_pooled:
                consumed.append(inputs[place])
            else:
                allocations[place] = self._memory.pool.take(nbytes)
                copies.append((original, allocations[place], nbytes))
        return copies, consumed

    def _inherited_reports(self, values: Sequence[Stored]) -> dict[Reports, int]:
        affected: defaultdict[Reports, int] = defaultdict(int)
        for position, value in enumerate(values):
            if value.reports:
                affected[value.reports] |= self._dependents[position]
        return affected

    @functools.cached_property
    def _dependents(self) -> list[int]:
        """For each input, a bit mask of the outputs that depend on it."""
        masks = defaultdict(int, {node: 1 << bit for bit, node in enumerate(self._plan.outputs)})
        for node in reversed(in_order(self._plan.outputs)):
            if node.value is None:
                for operand in node.inputs:
                    masks[operand] |= masks[node]
        return [masks[node] for node in self._plan.inputs]


@functools.lru_cache(1024)
def _slots(are_writable: tuple[bool, ...]) -> tuple[Slot, ...]:
    kinds = (UNIFORM, *(WRITABLE if is_writable else READ_ONLY for is_writable in are_writable))
    return tuple(Slot(number, kind) for number, kind in enumerate(kinds))


def _check_limits(launch: Launch, target: Target) -> None:
    largest = max(binding.nbytes for binding in launch.bindings)
    check_limits(launch.name, launch.workgroups, len(launch.bindings), largest, target)


def check_limits(
    name: str, workgroups: Sequence[int], buffers: int, binding_bytes: int, target: Target
) -> None:
    check_limit(name, "workgroups along one axis", max(workgroups), target.max_workgroups)
    check_limit(name, "storage buffers", buffers, target.max_storage_buffers)
    check_limit(name, "bytes in one binding", binding_bytes, target.max_binding_bytes)


def check_limit(name: str, what: str, needed: int, limit: int) -> None:
    if needed > limit:
        raise DeviceError(f"{name} needs {needed:,} {what}; the device's limit is {limit:,}")
