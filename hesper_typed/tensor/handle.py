"""The link from a tensor to the node that is its value. Nothing else reads or changes it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

from hesper_typed.graph.node import Node
from hesper_typed.runtime import nan_check


class Observer(Protocol):
    """Sees every use of a tensor while a function is traced, and may put in nodes of its own."""

    def created(self, x: "Handle", /) -> None: ...

    def reading(self, x: "Handle", node: Node, /) -> Node:
        """The node to use for `x`, which points at `node`."""
        ...

    def writing(self, x: "Handle", old: Node, new: Node, /) -> Node:
        """The node that `x` is to point at."""
        ...


_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)
_is_inlining: ContextVar[bool] = ContextVar("is_inlining", default=False)


class Handle:
    """The part of a `Tensor` that holds a node, and is counted in its `holders`."""

    __slots__ = ("__weakref__", "_holder_token", "_node")

    def __init__(self, node: Node, /) -> None:
        """Private: the library wraps its nodes, and users call `ht.asarray`."""
        if not isinstance(node, Node):
            raise TypeError("a Tensor is not built directly; use `ht.asarray(data)`")
        self._node, self._holder_token = node, node.holder_token
        if (observer := _observer.get()) is not None:
            observer.created(self)
        if nan_check.is_enabled:
            nan_check.check(node)


def node_of(x: Handle) -> Node:
    observer = _observer.get()
    return x._node if observer is None else observer.reading(x, x._node)


def assign(x: Handle, node: Node) -> None:
    """Changes `x` in place."""
    if nan_check.is_enabled:
        nan_check.check(node)
    if (observer := _observer.get()) is not None:
        node = observer.writing(x, x._node, node)
    x._node, x._holder_token = node, node.holder_token


@contextmanager
def observing(observer: Observer | None) -> Iterator[None]:
    """Lets `observer`, or nobody, see what this thread does to tensors meanwhile."""
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


@contextmanager
def inlining() -> Iterator[None]:
    """Jitted functions run as plain ones meanwhile, for a caller that needs to see their graph."""
    token = _is_inlining.set(True)
    try:
        yield
    finally:
        _is_inlining.reset(token)


def is_inlining() -> bool:
    return _is_inlining.get()
