"""Times each kernel of a plan on the device, with timestamp queries."""

from collections.abc import Sequence
from typing import Final

import numpy as np
import wgpu

from hesper_typed.graph.node import Node
from hesper_typed.lowering.plan import Plan
from hesper_typed.runtime.errors import DeviceError
from hesper_typed.runtime.native import Dispatch, record, seconds_per_tick
from hesper_typed.runtime.program import DeviceProgram
from hesper_typed.runtime.wgpu_executor import WgpuExecutor

_MOST_QUERIES: Final = 4096  # In one set, by the specification.
_QUERY_BYTES: Final = 8
_RUNS: Final = 4


def kernel_seconds(executor: WgpuExecutor, plan: Plan, inputs: Sequence[Node]) -> list[float]:
    """The best of a few runs for each launch. The first may include the driver's compiling."""
    if "timestamp-query" not in executor.features:
        raise DeviceError(f"profile needs timestamp queries, which {executor.device.name} lacks")
    if not plan.launches:
        return []
    memory, device = executor.memory, executor.connection.device
    count = 2 * len(plan.launches)

    def with_timestamps(encoder: wgpu.GPUCommandEncoder, dispatches: Sequence[Dispatch]) -> None:
        for first in range(0, count, _MOST_QUERIES):
            part = dispatches[first // 2 : (first + _MOST_QUERIES) // 2]
            queries = device.create_query_set(type="timestamp", count=2 * len(part))
            for position, dispatch in enumerate(part):
                writes = {
                    "query_set": queries,
                    "beginning_of_pass_write_index": 2 * position,
                    "end_of_pass_write_index": 2 * position + 1,
                }
                record(encoder.begin_compute_pass(timestamp_writes=writes), [dispatch])
            encoder.resolve_query_set(queries, 0, 2 * len(part), ticks, first * _QUERY_BYTES)

    with memory:
        executor.enqueue(inputs)
        program = DeviceProgram(memory, plan, executor.target())
        usage = wgpu.BufferUsage.QUERY_RESOLVE | wgpu.BufferUsage.COPY_SRC
        ticks = device.create_buffer(size=count * _QUERY_BYTES, usage=usage)
    runs = []
    for _ in range(_RUNS):
        with memory:
            program.run(inputs, (), with_timestamps)
            runs.append(np.diff(np.frombuffer(memory.download(ticks, ticks.size), "<i8"))[::2])
    tick = seconds_per_tick(executor.connection.queue)
    return [max(int(best), 0) * tick for best in np.min(runs, axis=0)]
