"""Computes graphs: on a device through wgpu, or in NumPy."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from hesper_typed.graph.build import identity
from hesper_typed.graph.node import Node
from hesper_typed.graph.quantized import stored
from hesper_typed.runtime import backend
from hesper_typed.runtime.errors import DeviceError, TracingError
from hesper_typed.runtime.executor import Array, Device, Stats, is_traced

__all__ = [
    "Device",
    "DeviceError",
    "Stats",
    "TracingError",
    "device",
    "evaluate",
    "is_traced",
    "read",
    "stats",
]


def evaluate(nodes: Iterable[Node]) -> None:
    """Computes `nodes` on the device, in one submit, and waits."""
    executor = backend.executor()
    executor.evaluate([stored(node) for node in nodes])
    executor.wait()


def read(node: Node) -> Array:
    """The value of `node`, in a new array."""
    if isinstance(value := node.value, np.ndarray):
        return np.array(value, order="C")
    # A quantised tensor stays packed: only a copy of it is expanded.
    return backend.executor().read(node if stored(node) is node else identity(node))


def device() -> Device:
    """The device that tensors are computed on. This opens it."""
    return backend.executor().device


def stats() -> Stats:
    """The counts of dispatches, submits and compiles so far, and the device memory in use now."""
    executor = backend.opened()
    return replace(executor.stats) if executor else Stats()
