"""Readback: copies from the device to the host.

Small values share one staging buffer and ride in the submit that computes them, so that fetching
one later needs no further submit.
"""

import weakref
from typing import Final

import wgpu

from hesper_typed.runtime.accelerator.protocol import Readback
from hesper_typed.runtime.webgpu import ffi
from hesper_typed.runtime.webgpu.queue import Queue

READABLE: Final = wgpu.BufferUsage.MAP_READ | wgpu.BufferUsage.COPY_DST
_CAPACITY: Final = 1 << 20
_PIECE_BYTES: Final = 128 << 20


class ReadbackQueue:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._staging = queue.device.create_buffer(size=_CAPACITY, usage=READABLE)
        self._pending: list[tuple[int, int, weakref.ref[Readback]]] = []
        self._used = 0

    def reserve(self, nbytes: int) -> None:
        """Makes room for the next requests. It may submit, so it comes before any is encoded."""
        if self._used + nbytes > self._staging.size:
            self.flush()
            if nbytes > self._staging.size:
                self._staging = self._queue.device.create_buffer(size=nbytes, usage=READABLE)

    def request(
        self, encoder: wgpu.GPUCommandEncoder, source: wgpu.GPUBuffer, nbytes: int
    ) -> Readback:
        readback = Readback()
        encoder.copy_buffer_to_buffer(source, 0, self._staging, self._used, nbytes)
        self._pending.append((self._used, self._used + nbytes, weakref.ref(readback)))
        self._used += nbytes
        return readback

    def flush(self) -> None:
        """Waits for the device, and fills in every readback that someone still holds."""
        self._queue.wait()
        wanted = [(start, end, x) for start, end, held in self._pending if (x := held())]
        if wanted:
            with self._queue.mapped(self._staging, self._used) as contents:
                for start, end, readback in wanted:
                    readback.data = bytes(contents[start:end])
        self._pending, self._used = [], 0

    def read(self, source: wgpu.GPUBuffer, nbytes: int) -> bytes | bytearray:
        if nbytes > _CAPACITY // 2:
            return self._read_in_pieces(source, nbytes)
        self.reserve(nbytes)
        encoder = ffi.new_encoder(self._queue.device)
        readback = self.request(encoder, source, nbytes)
        self._queue.enqueue(encoder)
        self.flush()
        assert readback.data is not None
        return readback.data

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
