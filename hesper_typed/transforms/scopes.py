"""Tells the tensors that a call makes from those that it is given or captures."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from hesper_typed.graph.node import Node
from hesper_typed.tensor.handle import Handle, current_observer, observing


class Scope:
    """An observer that passes everything on to the one outside it, such as `jit`'s."""

    def __init__(self) -> None:
        self.outside: set[Node] = set()
        """The values of the earlier tensors that the call read."""
        # Ids, so as to keep no value alive. An earlier tensor outlives or predates each of these.
        self._own: set[int] = set()
        self._outer = current_observer()

    @contextmanager
    def entered(self) -> Iterator[Self]:
        with observing(self):
            yield self

    def has_made(self, x: Handle) -> bool:
        return id(x) in self._own

    def created(self, x: Handle, /) -> None:
        self._own.add(id(x))
        if self._outer is not None:
            self._outer.created(x)

    def reading(self, x: Handle, node: Node, /) -> Node:
        if self._outer is not None:
            node = self._outer.reading(x, node)
        if not self.has_made(x):
            self.outside.add(node)
        return node

    def writing(self, x: Handle, old: Node, new: Node, /) -> Node:
        return new if self._outer is None else self._outer.writing(x, old, new)
