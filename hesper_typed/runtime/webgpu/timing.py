"""Times each kernel of a plan on the device, with timestamp queries."""

from collections.abc import Sequence
from typing import Final

import numpy as np
import wgpu

from hesper_typed.graph.node import Node
from hesper_typed.lowering.ir.plan import Plan
from hesper_typed.runtime.errors import DeviceError
from hesper_typed.runtime.garbage import retried_without_garbage
from hesper_typed.runtime.webgpu.executable import DeviceProgram
from hesper_typed.runtime.webgpu.executor import WgpuExecutor
from hesper_typed.runtime.webgpu.ffi import Dispatch, record, seconds_per_tick
from hesper_typed.runtime.webgpu.memory import Memory

_MOST_QUERIES: Final = 4096  # In one set, by the specification.
_QUERY_BYTES: Final = 8
_RUNS: Final = 4


@retried_without_garbage
def kernel_seconds(executor: WgpuExecutor, plan: Plan, inputs: Sequence[Node]) -> list[float]:
    """The best of a few runs for each launch. The first may include the driver's compiling."""
    if "timestamp-query" not in executor.features:
        raise DeviceError(f"profile needs timestamp queries, which {executor.device.name} lacks")
    if not plan.launches:
        return []
    memory = executor.memory
    with memory:
        executor.enqueue(inputs)
        program = DeviceProgram(memory, plan, executor.target())
        # A submit for each also suits Metal, where every pass takes command buffers from a
        # fixed supply, and waits for ever if one submit needs them all.
        program.submits = [slice(start, start + 1) for start in range(len(plan.launches))]
        clock = _Clock(memory, len(plan.launches))
    runs = []
    for _ in range(_RUNS):
        with memory:
            program.run(inputs, (), clock.encode)
            runs.append(clock.read())
    tick = seconds_per_tick(executor.connection.queue)
    return [_best(ticks) * tick for ticks in zip(*runs, strict=True)]


def _best(runs: Sequence[int]) -> int:
    """A GPU may reset its counter, and a run that this spoils is left out."""
    return min((ticks for ticks in runs if ticks > 0), default=0)


class _Clock:
    """A timestamp before and after each of `count` dispatches."""

    def __init__(self, memory: Memory, count: int) -> None:
        self._memory, device = memory, memory.connection.device
        self._sets = [
            device.create_query_set(type="timestamp", count=min(2 * count - first, _MOST_QUERIES))
            for first in range(0, 2 * count, _MOST_QUERIES)
        ]
        usage = wgpu.BufferUsage.QUERY_RESOLVE | wgpu.BufferUsage.COPY_SRC
        self._ticks = device.create_buffer(size=2 * count * _QUERY_BYTES, usage=usage)
        self._written = 0

    def encode(self, encoder: wgpu.GPUCommandEncoder, dispatches: Sequence[Dispatch]) -> None:
        for dispatch in dispatches:
            which, index = divmod(self._written, _MOST_QUERIES)
            writes = {
                "query_set": self._sets[which],
                "beginning_of_pass_write_index": index,
                "end_of_pass_write_index": index + 1,
            }
            record(encoder.begin_compute_pass(timestamp_writes=writes), [dispatch])
            self._written += 2

    def read(self) -> list[int]:
        """The ticks that each dispatch took. The clock can then be used again."""
        connection = self._memory.connection
        connection.wait()  # Not every backend orders a resolve after the passes before it.
        encoder = connection.device.create_command_encoder()
        for which, queries in enumerate(self._sets):
            start = which * _MOST_QUERIES * _QUERY_BYTES
            encoder.resolve_query_set(queries, 0, queries.count, self._ticks, start)
        connection.enqueue(encoder)
        self._written = 0
        stamps = np.frombuffer(self._memory.download(self._ticks, self._ticks.size), "<i8")
        return [int(ticks) for ticks in stamps[1::2] - stamps[::2]]
