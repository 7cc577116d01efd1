"""Tensors' values in host memory: their count against the limit, and the decoded weights."""

import itertools
import threading
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Final

import numpy as np

from hesper_typed.graph.node import Node
from hesper_typed.runtime.cpu.program import BadIndex, Weight
from hesper_typed.runtime.errors import NoRoomError, TracingError
from hesper_typed.runtime.executor import Array, Device, Stats
from hesper_typed.runtime.finalizers import ReferenceQueue
from hesper_typed.runtime.interrupts import interrupts
from hesper_typed.runtime.memory_limit import chosen_limit, in_units, memory_limit

SHARE_FOR_WEIGHTS: Final = 0.5
"""Weights are kept decoded only while all that is in use stays within this share of the limit."""


class Stored:
    """A node's value. No other `Stored` shares its memory, unless both came from the host."""

    __slots__ = ("__weakref__", "data", "decoded", "decoding", "is_writable")

    def __init__(self, data: Array | BadIndex, *, is_writable: bool) -> None:
        self.data = data
        self.is_writable = is_writable
        """Not for an array from the host, which may be a mapped file or a view of another."""
        self.decoded: Array | None = None
        """The `float32` form that `decoding` names, if this is a packed or `float16` weight."""
        self.decoding: Hashable = None

    @property
    def nbytes(self) -> int:
        return 0 if isinstance(self.data, BadIndex) else self.data.nbytes


class Memory:
    """Any thread may ask for `stats`. All else needs the executor's lock, with Ctrl-C held."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._default_limit: int | None = None
        self._share = SHARE_FOR_WEIGHTS
        self._stats = Stats()
        self._counting = threading.Lock()
        self._freed: ReferenceQueue[int] = ReferenceQueue()
        self._freed_weights: ReferenceQueue[tuple[int, int]] = ReferenceQueue()
        self._weights: dict[int, weakref.ref[Stored]] = {}
        self._numbers = itertools.count()

    @property
    def limit(self) -> int:
        if (chosen := chosen_limit()) is not None:
            return chosen
        if self._default_limit is None:
            self._default_limit = memory_limit(self._device)
            assert self._default_limit is not None
        return self._default_limit

    def stats(self) -> Stats:
        with interrupts, self._counting:
            self._collect()
            return replace(self._stats)

    def residents(self, nodes: Sequence[Node]) -> list[Stored]:
        """The values of computed nodes. An array from the host counts from its first use."""
        return [x if type(x := node.value) is Stored else self._adopt(node) for node in nodes]

    def store(self, data: Array | BadIndex, *, is_writable: bool = True) -> Stored:
        stored = Stored(data, is_writable=is_writable)
        nbytes = stored.nbytes
        with self._counting:
            self._freed.watch(stored, nbytes)
            self._stats.live_bytes += nbytes
            self._stats.reserved_bytes += nbytes
        return stored

    def fits(self, nbytes: int) -> bool:
        return self._reserved() + nbytes <= self.limit

    def reserve(self, nbytes: int) -> None:
        """Notes that so much more is about to be in use, or raises `NoRoomError`."""
        total = self._reserved() + nbytes
        if nbytes and total > (limit := self.limit):
            raise NoRoomError(
                f"out of memory: {in_units(nbytes)} beside the {in_units(total - nbytes)} in use "
                f"would pass the limit of {in_units(limit)}, which HESPER_MEMORY_LIMIT sets"
            )
        self._stats.peak_bytes = max(self._stats.peak_bytes, total)

    def decoded(self, stored: Stored, weight: Weight, spare_bytes: int) -> Array | None:
        """The weight in `float32`, kept as long as `stored` lives. None if memory is short."""
        if stored.decoded is not None:
            return stored.decoded if stored.decoding == weight.decoding else None
        is_short = self._reserved() + weight.nbytes + spare_bytes > self._share * self.limit
        if is_short or isinstance(stored.data, BadIndex):
            return None
        with interrupts.allowed():
            array = np.empty(weight.shape, np.float32)
            weight.decode(stored.data, out=array)
        stored.decoded, stored.decoding = array, weight.decoding
        with self._counting:
            self._weights[number := next(self._numbers)] = weakref.ref(stored)
            self._freed_weights.watch(array, (number, array.nbytes))
            self._stats.reserved_bytes += array.nbytes
        return array

    def drop_decoded(self) -> None:
        with self._counting:
            for reference in self._weights.values():
                if stored := reference():
                    stored.decoded = None

    def stop_keeping_weights(self) -> None:
        """For when the system refuses memory within the limit, which was therefore too high."""
        self._share = 0
        self.drop_decoded()

    def _adopt(self, node: Node) -> Stored:
        if not isinstance(array := node.value, np.ndarray):
            raise TracingError
        if not self.fits(array.nbytes):
            self.drop_decoded()
        self.reserve(array.nbytes)
        if not (array.flags.c_contiguous and array.flags.aligned):
            array = array.copy()
        node.value = stored = self.store(array, is_writable=False)
        return stored

    def _reserved(self) -> int:
        with self._counting:
            self._collect()
            return self._stats.reserved_bytes

    def _collect(self) -> None:
        freed = sum(self._freed.drain())
        self._stats.live_bytes -= freed
        for number, nbytes in self._freed_weights.drain():
            del self._weights[number]
            freed += nbytes
        self._stats.reserved_bytes -= freed
