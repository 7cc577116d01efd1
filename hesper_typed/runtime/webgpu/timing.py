"""Times each dispatch on the device, with timestamp queries."""

from collections.abc import Sequence
from typing import Final

import numpy as np
import wgpu

from hesper_typed.runtime.webgpu import ffi
from hesper_typed.runtime.webgpu.queue import Queue
from hesper_typed.runtime.webgpu.readback import ReadbackQueue

_MOST_QUERIES: Final = 4096  # In one set, by the specification.
_QUERY_BYTES: Final = 8


def time_each(
    queue: Queue, readbacks: ReadbackQueue, dispatches: Sequence[ffi.BoundDispatch]
) -> list[float]:
    """The seconds of each dispatch, or 0 where the GPU reset its counter meanwhile."""
    device, count = queue.device, 2 * len(dispatches)
    sets = [
        device.create_query_set(type="timestamp", count=min(count - first, _MOST_QUERIES))
        for first in range(0, count, _MOST_QUERIES)
    ]
    for position, dispatch in enumerate(dispatches):
        which, index = divmod(2 * position, _MOST_QUERIES)
        writes = {
            "query_set": sets[which],
            "beginning_of_pass_write_index": index,
            "end_of_pass_write_index": index + 1,
        }
        encoder = ffi.new_encoder(device)
        ffi.record(encoder.begin_compute_pass(timestamp_writes=writes), [dispatch])
        queue.enqueue(encoder)
        # A submit for each suits Metal, where every pass takes command buffers from a fixed
        # supply, and waits for ever if one submit needs them all.
        queue.submit()
    queue.wait()  # Not every backend orders a resolve after the passes before it.
    usage = wgpu.BufferUsage.QUERY_RESOLVE | wgpu.BufferUsage.COPY_SRC
    resolved = device.create_buffer(size=count * _QUERY_BYTES, usage=usage)
    encoder = ffi.new_encoder(device)
    for which, queries in enumerate(sets):
        start = which * _MOST_QUERIES * _QUERY_BYTES
        encoder.resolve_query_set(queries, 0, queries.count, resolved, start)
    queue.enqueue(encoder)
    stamps = np.frombuffer(readbacks.read(resolved, resolved.size), "<i8")
    tick = ffi.seconds_per_tick(device.queue)
    return [max(int(ticks), 0) * tick for ticks in stamps[1::2] - stamps[::2]]
