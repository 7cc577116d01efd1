"""The hook through which a tracer sees every use of the node that a tensor points at."""

from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

from hesper_typed.graph.node import Node

if TYPE_CHECKING:
    from hesper_typed.tensor.tensor import Tensor


class Observer(Protocol):
    def created(self, tensor: "Tensor") -> None:
        """`tensor` is new. It has not been given its node yet."""

    def read(self, tensor: "Tensor", node: Node) -> Node:
        """The node that `tensor`, which points at `node`, is to be seen pointing at."""

    def write(self, tensor: "Tensor", node: Node) -> bool:
        """Whether the observer took over this write, so that `tensor` must stay as it is."""


observer: ContextVar[Observer | None] = ContextVar("observer", default=None)
