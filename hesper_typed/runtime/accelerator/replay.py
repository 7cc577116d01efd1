"""An `Executable` loaded on a device, to run once or on every call of a jitted function."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from operator import attrgetter
from typing import Final

from hesper_typed.graph.node import Node
from hesper_typed.lowering.executable import Executable
from hesper_typed.lowering.ir.plan import Launch
from hesper_typed.lowering.ir.target import Target
from hesper_typed.runtime.accelerator.allocator import Allocation
from hesper_typed.runtime.accelerator.deferred_errors import (
    REPORT_BYTES,
    Report,
    Reports,
    propagate,
)
from hesper_typed.runtime.accelerator.limits import check_limits
from hesper_typed.runtime.accelerator.memory import Memory, Stored
from hesper_typed.runtime.accelerator.protocol import (
    READ_ONLY,
    UNIFORM,
    WRITABLE,
    DeviceBuffer,
    Dispatch,
    Kernel,
    Prefix,
    Readback,
    Slot,
    Source,
)
from hesper_typed.runtime.accelerator.segments import SegmentTable
from hesper_typed.runtime.accelerator.watchdog import submit_cuts

# A few results this small, such as a token or a loss, are sent to the host before they are read.
_PREFETCHED_BYTES: Final = 4096
_MOST_PREFETCHED: Final = 4
_reports_of: Final = attrgetter("reports")


class LoadedExecutable:
    """Made and run within a batch. It owns its launches' parameters, and borrows all other memory.

    The outputs at the positions `returned` are likely to be read.
    """

    def __init__(
        self, memory: Memory, executable: Executable, target: Target, returned: Iterable[int] = ()
    ) -> None:
        launches, sizes, count = executable.launches, executable.buffers, len(executable.inputs)
        for launch in launches:
            largest = max(binding.nbytes for binding in launch.bindings)
            check_limits(launch.name, launch.workgroups, len(launch.bindings), largest, target)
        self._memory = memory
        self._executable = executable
        self._borrowed_sizes = sizes[count:]
        self._histories: list[list[Allocation]] = [[] for _ in self._borrowed_sizes]
        self._outputs = [(output.buffer, sizes[output.buffer]) for output in executable.outputs]
        self._unchanged = [
            (position, buffer)
            for position, (buffer, _) in enumerate(self._outputs)
            if buffer < count and buffer not in executable.overwritten
        ]
        small = [x for x in returned if self._outputs[x][1] <= _PREFETCHED_BYTES]
        self._prefetched = small[:_MOST_PREFETCHED]

        parameters = bytearray()
        kernels = memory.device.compile([_source(launch, target) for launch in launches])
        dispatches = [self._placed(*x, parameters) for x in zip(launches, kernels, strict=True)]
        self._segments = SegmentTable((*sizes, len(parameters)), memory.pool)
        dispatches = list(map(self._segments.rebound, (x.name for x in launches), dispatches))
        cuts = list(submit_cuts(launches)) if target.has_watchdog else []
        self._sequence = memory.device.prepare(dispatches, cuts)
        self._parameters = memory.upload(memoryview(parameters), 0) if launches else None

    def run(self, inputs: Sequence[Node], spent: Container[Node]) -> list[Stored]:
        """Enqueues the launches on computed `inputs`, of which the `spent` may be overwritten."""
        memory = self._memory
        values = memory.residents(inputs)
        allocations = self._allocate(values)
        copies, consumed = self._copy_on_write(inputs, spent, allocations)
        affected = self._inherited_reports(values)
        readbacks = {position: values[buffer].readback for position, buffer in self._unchanged}
        if self._executable.launches:
            self._dispatch(self._segments.buffers(allocations), copies, affected, readbacks)
        reports = propagate(affected, len(self._outputs))
        results = []
        for (buffer, nbytes), inherited in zip(self._outputs, reports, strict=True):
            if node := consumed.pop(buffer, None):
                # The old value's storage passes to the new one, which saves the pool two updates.
                node.value = None  # Should anything reach it after all, it fails rather than lies.
                result = values[buffer]
                result.reports, result.readback = inherited, None
            else:
                result = Stored(memory, allocations[buffer], nbytes, inherited)
            results.append(result)
        for node in consumed.values():
            node.value = None
        for position, readback in readbacks.items():
            results[position].readback = readback
        return results

    def time(self, inputs: Sequence[Node]) -> list[float]:
        """The seconds that each launch takes in one run, which changes none of the inputs."""
        allocations = self._allocate(self._memory.residents(inputs))
        copies, _ = self._copy_on_write(inputs, (), allocations)
        buffers = self._segments.buffers(allocations)
        return self._memory.device.time(self._sequence, buffers, copies=copies)

    def _placed(self, launch: Launch[int], kernel: Kernel, parameters: bytearray) -> Dispatch:
        """Also appends the launch's parameters, whose buffer comes after all the others."""
        device = self._memory.device
        parameters += bytes(-len(parameters) % device.uniform_alignment)
        start, nbytes = len(parameters), max(16, -(-len(launch.parameters) // 16) * 16)
        parameters += launch.parameters.ljust(nbytes, b"\0")
        return Dispatch(
            kernel,
            (len(self._executable.buffers), *(each.buffer for each in launch.bindings)),
            ((start, nbytes), *((each.offset, each.nbytes) for each in launch.bindings)),
            launch.workgroups,
        )

    def _allocate(self, inputs: Sequence[Stored]) -> list[Allocation]:
        """The memory behind each of the executable's buffers, and then that of the parameters."""
        allocations = [value.allocation for value in inputs]
        allocations += self._memory.pool.take_again(self._borrowed_sizes, self._histories)
        if self._parameters:
            allocations.append(self._parameters.allocation)
        return allocations

    def _copy_on_write(
        self, inputs: Sequence[Node], spent: Container[Node], allocations: list[Allocation]
    ) -> tuple[list[tuple[Prefix, DeviceBuffer]], dict[int, Node]]:
        """Swaps in a copy of each input that is written in place and that others still need."""
        copies: list[tuple[Prefix, DeviceBuffer]] = []
        consumed: dict[int, Node] = {}
        for buffer in self._executable.overwritten:
            original = allocations[buffer]
            if inputs[buffer] in spent and original.users == 1 and original.is_pooled:
                consumed[buffer] = inputs[buffer]
            else:
                nbytes = self._executable.buffers[buffer]
                allocations[buffer] = copy = self._memory.pool.take(nbytes)
                parts = (part for _, part in self._memory.pool.parts(original, nbytes))
                copies += zip(parts, copy.segments, strict=False)
        return copies, consumed

    def _inherited_reports(self, inputs: Sequence[Stored]) -> dict[Reports, int]:
        """For each set of reports among the inputs, a bit mask of the outputs that inherit it."""
        affected: defaultdict[Reports, int] = defaultdict(int)
        for position in itertools.compress(itertools.count(), map(_reports_of, inputs)):
            affected[inputs[position].reports] |= self._executable.inputs[position].dependents
        return affected

    def _dispatch(
        self,
        buffers: Sequence[DeviceBuffer],
        copies: Sequence[tuple[Prefix, DeviceBuffer]],
        affected: dict[Reports, int],
        readbacks: dict[int, Readback | None],
    ) -> None:
        """Also adds this run's reports to `affected`, and its prefetched results to `readbacks`."""
        checks = self._executable.checks
        reports = [Prefix(buffers[check.buffer], REPORT_BYTES) for check in checks]
        small = map(self._outputs.__getitem__, self._prefetched)
        results = [Prefix(buffers[buffer], nbytes) for buffer, nbytes in small]
        sent = self._memory.device.dispatch(
            self._sequence, buffers, copies=copies, clears=reports, readbacks=reports + results
        )
        for check, readback in zip(checks, sent, strict=False):
            report = Report(readback, check.size, check.dtype, check.failure)
            affected[frozenset({report})] = check.affects
        readbacks.update(zip(self._prefetched, sent[len(checks) :], strict=True))


def _source(launch: Launch[int], target: Target) -> Source:
    slots = _slots(tuple([binding.is_writable for binding in launch.bindings]))
    return Source(
        launch.name,
        launch.wgsl,
        slots,
        "main",
        launch.is_trusted and not target.prefers_bounded_loops,
    )


@functools.lru_cache(1024)
def _slots(are_writable: tuple[bool, ...]) -> tuple[Slot, ...]:
    kinds = (UNIFORM, *(WRITABLE if is_writable else READ_ONLY for is_writable in are_writable))
    return tuple(Slot(number, kind) for number, kind in enumerate(kinds))
