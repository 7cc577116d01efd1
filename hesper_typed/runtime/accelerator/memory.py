"""Tensors' values on the device, and the batches in which the device is used."""

import sys
import threading
from collections.abc import Sequence
from types import TracebackType
from typing import Final

import numpy as np

from hesper_typed.graph.node import Node
from hesper_typed.lowering.ir import layout
from hesper_typed.runtime.accelerator.allocator import Allocation, Pool
from hesper_typed.runtime.accelerator.deferred_errors import NO_REPORTS, Reports
from hesper_typed.runtime.accelerator.protocol import ComputeDevice, Readback
from hesper_typed.runtime.errors import DeviceError, TracingError
from hesper_typed.runtime.finalizers import on_release
from hesper_typed.runtime.interrupts import interrupts

# The host waits when it is this far ahead, which bounds staging memory and pending reports.
_MOST_SUBMITS_UNDER_WAY: Final = 32
# A buffer this large is taken back as its tensor dies, and a smaller one with the next batch.
_LARGE_BYTES: Final = 4 << 20


class Stored:
    """A node's value on the device. Nodes that hold the same bytes share an allocation."""

    __slots__ = ("__weakref__", "_finalizer", "allocation", "readback", "reports")

    def __init__(
        self,
        memory: "Memory",
        allocation: Allocation,
        live_bytes: int,
        reports: Reports = NO_REPORTS,
    ) -> None:
        self.allocation = allocation
        self.reports = reports
        self.readback: Readback | None = None
        """A copy that is already on its way to the host."""
        memory.pool.use(self, allocation, live_bytes)
        if allocation.size >= _LARGE_BYTES:
            self._finalizer = on_release(memory.collect_if_free)


class Memory:
    """`with memory:` is a batch: it has the device to itself, and ends by submitting its work.

    Ctrl-C takes effect at its end, or where `interrupts` is told that it is safe.
    """

    def __init__(self, device: ComputeDevice) -> None:
        self.device = device
        self.pool = Pool(device)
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
            if self.device.submits_under_way >= _MOST_SUBMITS_UNDER_WAY:
                self.device.wait()
            self.pool.collect()
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        device = self.device
        try:
            explained = None if error is None else device.explain(error)
            if not device.failure:
                # Also after an error, as nodes were settled on the strength of what is enqueued.
                device.submit()
        except Exception as late:
            if (explained := device.explain(late)) is None:
                raise
        finally:
            self.pool.end_batch()
            self._lock.release()
            interrupts.release()
        if explained and explained is not error:
            raise explained from None

    def collect_if_free(self) -> None:
        """Takes back released buffers, unless a batch is under way on this thread or another."""
        if self.device.failure or self._is_finalizing():
            return
        with interrupts:
            if self._lock.acquire(blocking=False):
                try:
                    self.pool.collect()
                finally:
                    self._lock.release()

    def resident(self, node: Node) -> Stored:
        """The value of a computed node that is not empty. A host array is uploaded and dropped."""
        value = node.value
        if isinstance(value, Stored):
            if not value.allocation.is_pooled:
                self.device.require_usable(value.allocation.buffer)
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

    def upload(self, data: memoryview, live_bytes: int) -> Stored:
        allocation = self.pool.take(max(len(data), live_bytes))
        for start, part in self.pool.parts(allocation, len(data)):
            self.device.write(part.buffer, data[start : start + part.nbytes])
        return Stored(self, allocation, live_bytes)

    def download(self, value: Stored, nbytes: int) -> bytes | bytearray:
        """The bytes of a value, from its readback if it has one and nobody else can write it."""
        if len(value.allocation.segments) > 1:
            data = bytearray(nbytes)
            for start, part in self.pool.parts(value.allocation, nbytes):
                memoryview(data)[start : start + part.nbytes] = self.device.read(*part)
            return data
        if value.readback is None or not value.allocation.is_pooled:
            return self.device.read(value.allocation.buffer, nbytes)
        if value.readback.data is None:
            self.device.fetch(value.readback)
        assert value.readback.data is not None
        return value.readback.data

    def _require_device(self) -> None:
        if self.device.failure:
            raise DeviceError(self.device.failure)
