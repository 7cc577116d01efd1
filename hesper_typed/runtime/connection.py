"""One open wgpu device: its queue, and what becomes of its failures."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

import wgpu

from hesper_typed.lowering.target import Target
from hesper_typed.runtime import native, options
from hesper_typed.runtime.adapter import FEATURES, LIMITS, describe, target_of
from hesper_typed.runtime.errors import DeviceError
from hesper_typed.runtime.executor import Stats
from hesper_typed.runtime.log import logger, stderr_to_log

# wgpu copies what is written into staging memory, and running out of that loses the device. So a
# large upload goes in pieces, and waits when this much is staged.
_PIECE_BYTES: Final = 32 << 20
_MOST_STAGED_BYTES: Final = 256 << 20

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
        self._staged_bytes = 0
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._abandon)

    def enqueue(self, encoder: wgpu.GPUCommandEncoder) -> None:
        """Validates the commands, and keeps them for the next submit."""
        self._commands.append(native.finish(encoder))

    def write(self, buffer: wgpu.GPUBuffer, data: memoryview, offset: int = 0) -> None:
        """Takes effect before any command that is not yet submitted. The tail is zero-padded."""
        whole = len(data) - len(data) % 4
        for start in range(0, whole, _PIECE_BYTES):
            if self._staged_bytes >= _MOST_STAGED_BYTES:
                self.wait()
            piece = data[start : min(start + _PIECE_BYTES, whole)]
            self.queue.write_buffer(buffer, offset + start, piece)
            self._staged_bytes += len(piece)
        if whole < len(data):
            self.queue.write_buffer(buffer, offset + whole, bytes(data[whole:]).ljust(4, b"\0"))
            self._staged_bytes += 4

    def submit(self) -> None:
        """Starts the commands that were enqueued, if there are any."""
        if commands := self._commands:
            self._commands = []
            self.queue.submit(commands)
            self.stats.submits += 1
            self.submits_under_way += 1
            self._staged_bytes = 0

    def wait(self) -> None:
        """Submits what there is, and returns when the device has done it."""
        if self._staged_bytes and not self._commands:
            self.enqueue(self.device.create_command_encoder())
        self.submit()
        if self.submits_under_way:
            native.wait_for(self.device)
            self.submits_under_way = 0

    @contextmanager
    def mapped(self, buffer: wgpu.GPUBuffer, nbytes: int) -> Iterator[memoryview]:
        """The start of a `MAP_READ` buffer once all work is done, valid within the block."""
        # The long wait comes first: a Ctrl-C during wgpu's callback would be lost.
        self.wait()
        promise = native.start_reading(buffer, nbytes)
        try:
            native.wait_for(self.device)
            self._finish_mapping(promise)
            yield memoryview(buffer.read_mapped(0, nbytes, copy=False))
        finally:
            self._finish_mapping(promise)
            buffer.unmap()

    def explain(self, error: wgpu.GPUError) -> DeviceError:
        """`error` as the user is to see it. Notes a loss, after which a submit would abort."""
        if is_loss(error):
            return self._lose()
        return DeviceError(f"the device refused the work: {cause_of(error)}")

    def _finish_mapping(self, promise: wgpu.GPUPromise[None]) -> None:
        try:
            promise.sync_wait()
        except RuntimeError as error:
            raise self._lose() from error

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
        raise DeviceError(f"cannot open {describe(adapter)}: {error}") from error
    logger.debug("limits: %s", ", ".join(f"{n} {device.limits[n]}" for n in LIMITS.values()))
    return device
