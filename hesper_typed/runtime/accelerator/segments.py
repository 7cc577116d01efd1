"""Binds arrays that are too large for one buffer, and so are stored in several segments."""

from collections.abc import Sequence

from hesper_typed.runtime.accelerator.allocator import Allocation, Pool
from hesper_typed.runtime.accelerator.protocol import DeviceBuffer, Dispatch
from hesper_typed.runtime.errors import DeviceError
from hesper_typed.runtime.memory_limit import in_units


class SegmentTable:
    """Numbers the buffers of one executable. The segments of large ones follow all the others."""

    def __init__(self, sizes: Sequence[int], pool: Pool) -> None:
        self._step = pool.segment_bytes
        self._firsts: dict[int, int] = {}
        """For each buffer that is in segments, the number of its first."""
        count = len(sizes)
        for buffer, nbytes in enumerate(sizes):
            if nbytes > pool.largest:
                self._firsts[buffer] = count
                count += -(-nbytes // self._step)

    def buffers(self, allocations: Sequence[Allocation]) -> list[DeviceBuffer]:
        """The device's buffer for each number."""
        buffers = [allocation.buffer for allocation in allocations]
        for buffer in self._firsts:
            buffers += allocations[buffer].segments
        return buffers

    def rebound(self, name: str, dispatch: Dispatch) -> Dispatch:
        """The dispatch with each binding of a large buffer moved to the segment that holds it."""
        if not self._firsts:
            return dispatch
        buffers, ranges = list(dispatch.buffers), list(dispatch.ranges)
        for slot, (buffer, (offset, nbytes)) in enumerate(zip(buffers, ranges, strict=True)):
            if buffer in self._firsts:
                segment, offset = divmod(offset, self._step)
                if offset + nbytes > self._step:  # Lowering avoids this for its own kernels.
                    raise DeviceError(
                        f"{name} needs {in_units(nbytes)} in one binding, of an array that this "
                        f"device holds in buffers of {in_units(self._step)}"
                    )
                buffers[slot], ranges[slot] = self._firsts[buffer] + segment, (offset, nbytes)
        return dispatch._replace(buffers=tuple(buffers), ranges=tuple(ranges))
