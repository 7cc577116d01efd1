"""Tensors' values on the device, and the batches in which the device is used."""

import sys
import threading
from collections.abc import Sequence
from types import TracebackType
from typing import Final

import numpy as np
import wgpu

from hesper_typed.graph.node import Node
from hesper_typed.lowering.ir import layout
from hesper_typed.runtime.errors import DeviceError, TracingError
from hesper_typed.runtime.interrupts import interrupts
from hesper_typed.runtime.webgpu.allocator import Allocation, Pool
from hesper_typed.runtime.webgpu.deferred_errors import NO_REPORTS, Reports
from hesper_typed.runtime.webgpu.device import Connection
from hesper_typed.runtime.webgpu.pipelines import Pipelines
from hesper_typed.runtime.webgpu.readback import CAPACITY, READABLE, Letter, Mailbox

# The host waits when it is this far ahead, which bounds staging memory and pending reports.
_MOST_SUBMITS_UNDER_WAY: Final = 32
_DOWNLOAD_PIECE_BYTES: Final = 128 << 20


class Stored:
    """A node's value on the device. Nodes that hold the same bytes share an allocation."""

    __slots__ = ("_memory", "allocation", "letter", "reports")
    # A buffer this large is taken back as its tensor goes, and a smaller one with the next batch.
    # It is not a global, as those are gone when the last tensors go.
    _LARGE_BYTES: Final = 4 << 20

    def __init__(
        self,
        memory: "Memory",
        allocation: Allocation,
        live_bytes: int,
        reports: Reports = NO_REPORTS,
    ) -> None:
        self._memory = memory
        self.allocation = allocation
        self.reports = reports
        self.letter: Letter | None = None
        """A copy that is already on its way to the host."""
        memory.pool.use(allocation, live_bytes)

    def __del__(self) -> None:
        self._memory.pool.released.append(self.allocation)
        if self.allocation.size >= self._LARGE_BYTES:
            self._memory.collect_if_free()


class Memory:
    """`with memory:` is a batch: it has the device to itself, and ends by submitting its work.

    Ctrl-C takes effect at its end, or where `interrupts` is told that it is safe.
    """

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.pool = Pool(connection)
        self.pipelines = Pipelines(connection)
        self.mailbox = Mailbox(connection)
        self._lock = threading.Lock()
        self._is_finalizing = sys.is_finalizing  # Globals are gone by the time that it is true.

    def __enter__(self) -> None:
        # Before the lock, which in a forked child may be held by a thread that is not there.
        self._require_device()
        interrupts.hold()
        try:
            self._lock.acquire()
        except BaseException:  # From the handler of another signal.
            interrupts.release()
            raise
        try:
            self._require_device()
            if self.connection.submits_under_way >= _MOST_SUBMITS_UNDER_WAY:
                self.mailbox.deliver()
            self._collect()
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        connection = self.connection
        try:
            is_devices = isinstance(error, wgpu.GPUError | DeviceError)
            explained = connection.explain(error) if is_devices else None
            if not connection.failure:
                # Also after an error, as nodes were settled on the strength of what is enqueued.
                connection.submit()
        except wgpu.GPUError as late:
            explained = connection.explain(late)
        finally:
            self.pool.end_batch()
            self._lock.release()
            interrupts.release()
        if explained and explained is not error:
            raise explained from None

    def collect_if_free(self) -> None:
        """Takes back released buffers, unless a batch is under way on this thread or another."""
        if self.connection.failure or self._is_finalizing():
            return
        with interrupts:
            if self._lock.acquire(blocking=False):
                try:
                    self._collect()
                finally:
                    self._lock.release()

    def resident(self, node: Node) -> Stored:
        """The value of a computed node that is not empty. An array is uploaded, and let go of."""
        value = node.value
        if isinstance(value, Stored):
            if not value.allocation.is_pooled:
                self.require_usable(value.allocation.buffer)
            return value
        if not isinstance(value, np.ndarray):
            raise TracingError
        interrupts.deliver()
        node.value = stored = self.upload(layout.pack(value).data, layout.device_bytes(node))
        return stored

    def residents(self, nodes: Sequence[Node]) -> list[Stored]:
        """`resident` for each, with no call in the usual case: a model has hundreds of weights."""
        return [
            value
            if type(value := node.value) is Stored and value.allocation.is_pooled
            else self.resident(node)
            for node in nodes
        ]

    def require_usable(self, buffer: wgpu.GPUBuffer) -> None:
        """Other code may have destroyed or mapped a shared buffer, on which a submit aborts."""
        if buffer.map_state != "unmapped":
            raise DeviceError("a shared buffer is mapped; unmap it first")
        self.pipelines.try_binding(buffer)

    def upload(self, data: memoryview, live_bytes: int) -> Stored:
        allocation = self.pool.take(max(len(data), live_bytes))
        self.connection.write(allocation.buffer, data)
        return Stored(self, allocation, live_bytes)

    def download(self, source: wgpu.GPUBuffer, nbytes: int) -> bytes | bytearray:
        """The first `nbytes`, a multiple of 4, once all work so far is done."""
        if nbytes <= CAPACITY // 2:
            self.mailbox.make_room(nbytes)
            encoder = self.connection.device.create_command_encoder()
            letter = self.mailbox.post(encoder, source, nbytes)
            self.connection.enqueue(encoder)
            return self.receive(letter)
        result = bytearray(nbytes)
        size = min(nbytes, _DOWNLOAD_PIECE_BYTES)
        staging = self.connection.device.create_buffer(size=size, usage=READABLE)
        for start in range(0, nbytes, size):
            length = min(size, nbytes - start)
            encoder = self.connection.device.create_command_encoder()
            encoder.copy_buffer_to_buffer(source, start, staging, 0, length)
            self.connection.enqueue(encoder)
            with self.connection.mapped(staging, length) as contents:
                memoryview(result)[start : start + length] = contents
        staging.destroy()
        return result

    def receive(self, letter: Letter) -> bytes:
        if letter.data is None:
            self.mailbox.deliver()
        assert letter.data is not None
        return letter.data

    def _require_device(self) -> None:
        if self.connection.failure:
            raise DeviceError(self.connection.failure)

    def _collect(self) -> None:
        if self.pool.collect():
            # We may not destroy another's buffer, so no bind group of ours may keep it alive.
            self.pipelines.forget_buffers()
