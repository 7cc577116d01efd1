"""Readback: copies from the device to the host.

Small values share one staging buffer and ride in the submit that computes them, so that fetching
one later needs no further submit. A buffer cannot be mapped while later work uses it, so there are
two: the results of one submit are read from the first while the next submit fills the second.
"""

import weakref
from typing import Final

import wgpu

from hesper_typed.runtime.accelerator.protocol import Readback
from hesper_typed.runtime.webgpu import ffi
from hesper_typed.runtime.webgpu.queue import Fence, Queue

READABLE: Final = wgpu.BufferUsage.MAP_READ | wgpu.BufferUsage.COPY_DST
_CAPACITY: Final = 1 << 20
_PIECE_BYTES: Final = 128 << 20


class _Staging:
    """A mappable buffer, and the readbacks that are on their way into it."""

    def __init__(self, device: wgpu.GPUDevice, nbytes: int) -> None:
        self.buffer = device.create_buffer(size=nbytes, usage=READABLE)
        self.pending: list[tuple[int, int, weakref.ref[Readback]]] = []
        self.used = 0
        self.fence: Fence | None = None
        """Once it takes no more, the point after its last copy."""

    def deliver(self, queue: Queue) -> None:
        """Fills in every readback that someone still holds."""
        wanted = [(start, end, x) for start, end, held in self.pending if (x := held())]
        if wanted:
            with queue.mapped(self.buffer, self.used, self.fence) as contents:
                for start, end, readback in wanted:
                    readback.data = bytes(contents[start:end])
        self.pending, self.used, self.fence = [], 0, None


class ReadbackQueue:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._open, self._closed = (_Staging(queue.device, _CAPACITY) for _ in range(2))

    def reserve(self, nbytes: int) -> None:
        """Makes room for the next requests. It may submit, so it comes before any is encoded."""
        if self._open.used and not self._closed.used and (fence := self._queue.fence()):
            self._open, self._closed = self._closed, self._open
            self._closed.fence = fence
        self._make_room(nbytes)

    def request(
        self, encoder: wgpu.GPUCommandEncoder, source: wgpu.GPUBuffer, nbytes: int
    ) -> Readback:
        readback, staging = Readback(), self._open
        ffi.copy_buffer(encoder, source, staging.buffer, staging.used, nbytes)
        staging.pending.append((staging.used, staging.used + nbytes, weakref.ref(readback)))
        staging.used += nbytes
        return readback

    def flush(self) -> None:
        """Waits for the device, and fills in every readback that someone still holds."""
        self._queue.wait()
        self._closed.deliver(self._queue)
        self._open.deliver(self._queue)

    def fetch(self, readback: Readback) -> None:
        self._closed.deliver(self._queue)
        if readback.data is None:
            self.flush()

    def read(self, source: wgpu.GPUBuffer, nbytes: int) -> bytes | bytearray:
        if nbytes > _CAPACITY // 2:
            return self._read_in_pieces(source, nbytes)
        self._make_room(nbytes)
        encoder = ffi.new_encoder(self._queue.device)
        readback = self.request(encoder, source, nbytes)
        self._queue.enqueue(encoder)
        self.flush()
        assert readback.data is not None
        return readback.data

    def _make_room(self, nbytes: int) -> None:
        if self._open.used + nbytes > self._open.buffer.size:
            self.flush()
            if nbytes > self._open.buffer.size:
                self._open = _Staging(self._queue.device, nbytes)

    def _read_in_pieces(self, source: wgpu.GPUBuffer, nbytes: int) -> bytearray:
        queue, result = self._queue, bytearray(nbytes)
        size = min(nbytes, _PIECE_BYTES)
        staging = queue.device.create_buffer(size=size, usage=READABLE)
        for start in range(0, nbytes, size):
            length = min(size, nbytes - start)
            encoder = ffi.new_encoder(queue.device)
            encoder.copy_buffer_to_buffer(source, start, staging, 0, length)
            queue.enqueue(encoder)
            with queue.mapped(staging, length) as contents:
                memoryview(result)[start : start + length] = contents
        staging.destroy()
        return result
