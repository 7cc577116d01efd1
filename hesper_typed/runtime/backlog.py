"""Bounds the memory that unread results keep alive.

A result that is not computed yet refers to all that it is computed from. So an unread
`total += loss`, or a list of unread losses, would keep every batch of an epoch. Whenever memory has
grown by some amount, the small results that alone keep much of it are therefore computed.
"""

import operator
import threading
import weakref
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Final

import numpy as np

from hesper_typed.graph.node import Node, in_order, is_retaining, retaining
from hesper_typed.graph.quantized import stored
from hesper_typed.lowering.ir.layout import device_bytes
from hesper_typed.runtime import backend
from hesper_typed.runtime.errors import DeviceError
from hesper_typed.runtime.executor import is_placeholder
from hesper_typed.runtime.interrupts import interrupts

_GROWTH_BYTES: Final = 2 << 20
"""How much memory may grow between two searches."""
_GROWTH_BYTES_PER_NODE: Final = 1 << 10
"""More is allowed after a search of a large graph that found nothing, which amortises its cost."""
_LEAST_FREED_BYTES: Final = 1 << 20
_LEAST_GAIN: Final = 8
"""Results are computed only if that frees this many times the memory that they take."""
_RESULTS_BETWEEN_CHECKS: Final = 64


class _Backlog:
    def __init__(self) -> None:
        self.results: list[weakref.ref[Node]] = []
        self.check_at = _RESULTS_BETWEEN_CHECKS
        self.host_bytes = 0
        """Of the arrays that became tensors since the last search."""
        self.live_bytes = 0
        """The least that the executor held since then."""
        self.allowed_growth = _GROWTH_BYTES

    def check(self) -> None:
        nodes = dict.fromkeys(filter(None, map(operator.call, self.results)))
        pending = [node for node in nodes if node.value is None and node.holders]
        self.results = list(map(weakref.ref, pending))
        self.check_at = 2 * len(pending) + _RESULTS_BETWEEN_CHECKS
        live_bytes = _live_bytes()
        self.live_bytes = min(self.live_bytes, live_bytes)
        if self.host_bytes + live_bytes - self.live_bytes >= self.allowed_growth:
            searched = _compute_hoarders(pending)
            self.host_bytes, self.live_bytes = 0, _live_bytes()
            self.allowed_growth = _GROWTH_BYTES + searched * _GROWTH_BYTES_PER_NODE


class _PerThread(threading.local):
    """Computing another thread's result could cut a graph that it is differentiating."""

    def __init__(self) -> None:
        self.backlog = _Backlog()


_thread: Final = _PerThread()


def note(node: Node) -> None:
    """For each node that a tensor takes as its value, outside a trace."""
    if (value := node.value) is None:
        backlog = _thread.backlog
        backlog.results.append(weakref.ref(node))
        if len(backlog.results) >= backlog.check_at and not (is_retaining() or interrupts.is_held):
            backlog.check()
    elif type(value) is np.ndarray:
        backlog = _thread.backlog
        backlog.host_bytes += value.nbytes
        if backlog.host_bytes >= backlog.allowed_growth:
            backlog.check_at = 0


def _live_bytes() -> int:
    executor = backend.opened()
    return executor.stats().live_bytes if executor else 0


def _compute_hoarders(pending: Sequence[Node]) -> int:
    """Computes the results that are worth it. Gives the size of the graph if none was."""
    order = in_order(pending)
    unheld = {node for node in order if node.value is not None and not node.holders}
    traced = _dependents(order, {node for node in order if is_placeholder(node)})
    candidates = [node for node in pending if node not in traced and stored(node) is node]
    small = _smallest(candidates, _total_bytes(unheld) // _LEAST_GAIN)
    rest = (node for node in pending if node not in small)
    freed = unheld.difference(in_order(rest, lambda x: x.value is not None or x in small))
    hoarders = _dependents(order, freed)
    wanted = [node for node in pending if node in small and node in hoarders]
    if _total_bytes(freed) < max(_LEAST_FREED_BYTES, _LEAST_GAIN * _total_bytes(wanted)):
        return len(order)
    # Nobody asked for these, so a failure is left for a read to meet. The operation under way may
    # refer to nodes that no tensor holds, and `retaining` keeps those from being overwritten.
    with suppress(DeviceError, MemoryError), retaining():
        backend.executor().evaluate(wanted)
    return 0


def _dependents(order: Sequence[Node], sources: Collection[Node]) -> set[Node]:
    """The `sources`, and the nodes of `order` that are yet to be computed from them."""
    found = set(sources)
    for node in order:
        if node.value is None and not found.isdisjoint(node.inputs):
            found.add(node)
    return found


def _smallest(nodes: Iterable[Node], most_bytes: int) -> set[Node]:
    chosen = set()
    for node in sorted(nodes, key=device_bytes):
        if (most_bytes := most_bytes - device_bytes(node)) < 0:
            break
        chosen.add(node)
    return chosen


def _total_bytes(nodes: Iterable[Node]) -> int:
    return sum(map(device_bytes, nodes))
