"""One open wgpu device: its queue, and what becomes of its failures."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

import wgpu

from hesper_typed.lowering.ir.target import Target
from hesper_typed.runtime import options
from hesper_typed.runtime.errors import DeviceError
from hesper_typed.runtime.executor import Stats
from hesper_typed.runtime.log import logger, stderr_to_log
from hesper_typed.runtime.webgpu import ffi
from hesper_typed.runtime.webgpu.adapter import FEATURES, LIMITS, describe, target_of

# An upload passes through staging memory. A large one goes in pieces, and waits for the device
# when this much is staged.
_PIECE_BYTES: Final = 32 << 20
_MOST_STAGED_BYTES: Final = 256 << 20
# wgpu gives the device up if its own staging memory is refused, so it only gets small uploads.
_LARGE_UPLOAD_BYTES: Final = 1 << 20
_WRITABLE: Final = wgpu.BufferUsage.MAP_WRITE | wgpu.BufferUsage.COPY_SRC

_OTHER_DEFAULT_LIMITS: Final = {
    "max-compute-workgroup-size-x": 256,
    "max-compute-workgroup-size-y": 256,
    "max-compute-workgroup-size-z": 64,
    "min-uniform-buffer-offset-alignment": 256,
}

_FORKED: Final = (
    "the device was opened before this process was forked, and a driver does not survive a fork; "
    "start processes with `multiprocessing.get_context('spawn')`, or fork before the first tensor "
    "is computed"
)


class Connection:
    """Not thread-safe: the executor's lock covers it, and everything built on it."""

    def __init__(self, adapter: wgpu.GPUAdapter, stats: Stats) -> None:
        self.description = describe(adapter)
        self.stats = stats
        self.device = _request_device(adapter)
        self.queue = self.device.queue
        self.target = target_of(self.description, self.device.features, self.device.limits)
        self.failure: str | None = None
        """Why the device can no longer be used."""
        self.submits_under_way = 0
        self._commands: list[wgpu.GPUCommandBuffer] = []
        self._has_writes = False
        self._staged_bytes = 0
        """Since the last wait, as a submit holds its staging memory until it is done."""
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._abandon)

    def enqueue(self, encoder: wgpu.GPUCommandEncoder) -> None:
        """Validates the commands, and keeps them for the next submit."""
        self._commands.append(ffi.finish(encoder))

    def write(self, buffer: wgpu.GPUBuffer, data: memoryview, offset: int = 0) -> None:
        """For a buffer that no enqueued command uses. The tail is zero-padded to a word."""
        whole = len(data) - len(data) % 4
        for start in range(0, whole, _PIECE_BYTES):
            self._write_piece(buffer, offset + start, data[:whole][start : start + _PIECE_BYTES])
        if whole < len(data):
            tail = bytes(data[whole:]).ljust(4, b"\0")
            self._write_piece(buffer, offset + whole, memoryview(tail))

    def submit(self) -> None:
        """Starts the commands that were enqueued, if there are any."""
        if commands := self._commands:
            self._commands = []
            self.queue.submit(commands)
            self.stats.submits += 1
            self.submits_under_way += 1
            self._has_writes = False

    def wait(self) -> None:
        """Submits what there is, and returns when the device has done it."""
        if self._has_writes and not self._commands:
            self.enqueue(ffi.new_encoder(self.device))
        self.submit()
        if self.submits_under_way:
            ffi.wait_for(self.device)
            self.submits_under_way = self._staged_bytes = 0

    @contextmanager
    def mapped(self, buffer: wgpu.GPUBuffer, nbytes: int) -> Iterator[memoryview]:
        """The start of a `MAP_READ` buffer once all work is done, valid within the block."""
        self.wait()
        contents = ffi.map_for_reading(buffer, nbytes)
        if contents is None:
            raise self._lose()
        try:
            yield contents
        finally:
            ffi.unmap(buffer)

    def explain(self, error: wgpu.GPUError | DeviceError) -> DeviceError:
        """`error` as the user is to see it. Notes a loss, after which a submit would abort."""
        if self.failure is None and self._is_lost():
            return self._lose()
        if isinstance(error, DeviceError):
            return error
        if "Not enough memory" in str(error):  # wgpu reports it as a validation error.
            return DeviceError(
                f"out of device memory: {self.description.name} has no room for a transfer"
            )
        return DeviceError(f"the device refused the work: {cause_of(error)}")

    def _write_piece(self, buffer: wgpu.GPUBuffer, offset: int, piece: memoryview) -> None:
        if self._staged_bytes >= _MOST_STAGED_BYTES:
            self.wait()
        self._staged_bytes += len(piece)
        if len(piece) < _LARGE_UPLOAD_BYTES:
            self.queue.write_buffer(buffer, offset, piece)
            self._has_writes = True
            return
        staging = self.device.create_buffer_with_data(data=piece, usage=_WRITABLE)
        encoder = ffi.new_encoder(self.device)
        encoder.copy_buffer_to_buffer(staging, 0, buffer, offset, len(piece))
        self.enqueue(encoder)

    def _is_lost(self) -> bool:
        """The error that loses a device need not say so, but every call after it does."""
        try:
            ffi.finish(ffi.new_encoder(self.device))
        except wgpu.GPUError as error:
            return is_loss(error)
        return False

    def _lose(self) -> DeviceError:
        self._commands = []
        self.failure = (
            f"the device {self.description.name} was lost, and the tensors on it with it; the "
            "driver may have been reset or have run out of memory, and only a new process can "
            "use it again"
        )
        return DeviceError(self.failure)

    def _abandon(self) -> None:
        self.failure = _FORKED
        # Releasing the device would wait for the driver's threads, which the child does not have.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        # So would the driver's exit handlers. This one runs before them, once Python has finished.
        if hasattr(libc := ctypes.CDLL(None), "on_exit"):
            libc.on_exit(libc._exit, None)


def is_loss(error: wgpu.GPUError) -> bool:
    return "device is lost" in str(error)


def cause_of(error: wgpu.GPUError) -> str:
    """wgpu's message, without the heading that names the C function."""
    heading, found, rest = str(error).partition("  In wgpu")
    return (rest.partition("\n")[2] if found else heading).strip()


def _request_device(adapter: wgpu.GPUAdapter) -> wgpu.GPUDevice:
    # With no limits given, wgpu asks for the adapter's own.
    features, limits = [name for name in FEATURES if name in adapter.features], {}
    if options.from_environment().is_portable:
        features, limits = [], {name: getattr(Target(), field) for field, name in LIMITS.items()}
        limits |= _OTHER_DEFAULT_LIMITS
    try:
        with stderr_to_log():
            device = adapter.request_device_sync(required_features=features, required_limits=limits)
    except (RuntimeError, wgpu.GPUError) as error:
        cause = " ".join(str(error).split())
        raise DeviceError(f"{describe(adapter)} does not open ({cause})") from error
    logger.debug("limits: %s", ", ".join(f"{n} {device.limits[n]}" for n in LIMITS.values()))
    return device
