"""A wgpu device's queue: command buffers that wait for a submit, and uploads."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Final, NamedTuple

import wgpu

from hesper_typed.runtime.accelerator.progress import Progress
from hesper_typed.runtime.executor import Stats
from hesper_typed.runtime.webgpu import ffi

# An upload passes through staging memory. A large one goes in pieces, and waits for the device
# when this much is staged.
_PIECE_BYTES: Final = 32 << 20
_MOST_STAGED_BYTES: Final = 256 << 20
# wgpu gives the device up if its own staging memory is refused, so it only gets small uploads.
_LARGE_UPLOAD_BYTES: Final = 1 << 20
_WRITABLE: Final = wgpu.BufferUsage.MAP_WRITE | wgpu.BufferUsage.COPY_SRC


class Fence(NamedTuple):
    """A point in the queue: wgpu's index of a submit, and how many of ours it completes."""

    submission: int
    submits: int


class Queue:
    def __init__(self, device: wgpu.GPUDevice, stats: Stats) -> None:
        self.device = device
        self.submits_under_way = 0
        self._cold_submit = 0
        """The number of the first submit with the newest kernels, until it has been awaited."""
        self._queue = device.queue
        self._stats = stats
        self._commands: list[wgpu.GPUCommandBuffer] = []
        self._last_submission = 0
        self._has_writes = False
        self._staged_bytes = 0
        """Since the last wait, as a submit holds its staging memory until it is done."""

    def enqueue(self, encoder: wgpu.GPUCommandEncoder) -> None:
        """Validates the commands, and keeps them for the next submit."""
        self._commands.append(ffi.finish(encoder))

    def note_new_kernels(self) -> None:
        """A driver may compile a pipeline when it first runs, which makes the next wait long."""
        self._cold_submit = self._stats.submits + 1

    def discard(self) -> None:
        self._commands = []

    def write(self, buffer: wgpu.GPUBuffer, data: memoryview, offset: int) -> None:
        whole = len(data) - len(data) % 4
        for start in range(0, whole, _PIECE_BYTES):
            self._write_piece(buffer, offset + start, data[:whole][start : start + _PIECE_BYTES])
        if whole < len(data):
            tail = bytes(data[whole:]).ljust(4, b"\0")
            self._write_piece(buffer, offset + whole, memoryview(tail))

    def submit(self) -> None:
        if commands := self._commands:
            self._commands = []
            self._last_submission = ffi.submit(self._queue, commands)
            self._stats.submits += 1
            self.submits_under_way += 1
            self._has_writes = False

    def fence(self) -> Fence | None:
        """The point after all the commands so far, unless some are yet to be submitted."""
        return None if self._commands else Fence(self._last_submission, self._stats.submits)

    def wait(self) -> None:
        """Submits what there is, and returns when the device has done it."""
        if self._has_writes and not self._commands:
            self.enqueue(ffi.new_encoder(self.device))
        self.submit()
        if self.submits_under_way:
            with self._progress():
                ffi.wait_for(self.device)
            self._cold_submit = 0
            self.submits_under_way = self._staged_bytes = 0

    @contextmanager
    def mapped(
        self, buffer: wgpu.GPUBuffer, nbytes: int, fence: Fence | None = None
    ) -> Iterator[memoryview]:
        """The start of a `MAP_READ` buffer, valid within the block.

        It waits for all work, or with a `fence` after the buffer's last use, for that before it.
        """
        if fence is None:
            self.wait()
        with self._progress():
            contents = ffi.map_for_reading(buffer, nbytes, fence.submission if fence else None)
        if fence:
            later = self._stats.submits - fence.submits
            self.submits_under_way = min(self.submits_under_way, later)
            if fence.submits >= self._cold_submit:
                self._cold_submit = 0
        try:
            yield contents
        finally:
            ffi.unmap(buffer)

    def _progress(self) -> AbstractContextManager[object]:
        is_cold = self._cold_submit and self.submits_under_way
        return Progress("compiling and running new kernels") if is_cold else nullcontext()

    def _write_piece(self, buffer: wgpu.GPUBuffer, offset: int, piece: memoryview) -> None:
        if self._staged_bytes >= _MOST_STAGED_BYTES:
            self.wait()
        self._staged_bytes += len(piece)
        if len(piece) < _LARGE_UPLOAD_BYTES:
            self._queue.write_buffer(buffer, offset, piece)
            self._has_writes = True
            return
        staging = self.device.create_buffer_with_data(data=piece, usage=_WRITABLE)
        encoder = ffi.new_encoder(self.device)
        encoder.copy_buffer_to_buffer(staging, 0, buffer, offset, len(piece))
        self.enqueue(encoder)
