"""A node of the lazy graph, and the order in which to visit a graph."""

import math
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from operator import attrgetter
from sys import getrefcount
from typing import Final

from hesper_typed.graph.primitives import Input, Primitive
from hesper_typed.shapes.dtypes import DType

_retained: ContextVar[list["Node"] | None] = ContextVar("retained", default=None)
_consumer_token_of: Final = attrgetter("_consumer_token")
_OWN_REFERENCES: Final = 2  # The node's slot, and the argument of `getrefcount`.


class Node:
    """One array, as a primitive applied to other nodes. What it stands for never changes.

    `value` is None until it is computed; then it is a NumPy array or an executor's storage.
    From `holders` and `consumers`, lowering knows which intermediate results to keep and which
    buffers it may overwrite. Both are the reference counts of tokens, which CPython keeps exact
    under threads and signals. A counter would need a `__del__`, and that swallows a Ctrl-C.
    """

    __slots__ = (
        "__weakref__",
        "_consumer_token",
        "_operand_tokens",
        "dtype",
        "holder_token",
        "inputs",
        "op",
        "shape",
        "value",
    )

    def __init__(
        self,
        op: Primitive,
        inputs: tuple["Node", ...],
        shape: tuple[int, ...],
        dtype: DType,
        value: object = None,
    ) -> None:
        self.op = op
        self.inputs = inputs
        self.shape = shape
        self.dtype = dtype
        self.value = value
        self.holder_token = object()
        """Whoever keeps a reference to this is one of the `holders`."""
        self._consumer_token = object()
        self._operand_tokens = tuple(map(_consumer_token_of, inputs)) if inputs else ()

    @property
    def holders(self) -> int:
        """The number of live tensors whose value this is."""
        return getrefcount(self.holder_token) - _OWN_REFERENCES

    @property
    def consumers(self) -> int:
        """The number of its uses as an operand of live nodes."""
        return getrefcount(self._consumer_token) - _OWN_REFERENCES

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def settle(self, value: object) -> None:
        """Stores the computed value and lets go of the operands, so that their memory returns."""
        self.value = value
        if (retained := _retained.get()) is not None:
            retained.append(self)
        else:
            self.op, self.inputs, self._operand_tokens = Input(), (), ()

    def __repr__(self) -> str:
        return f"Node({self.op}, {self.shape}, {self.dtype})"


class retaining:
    """Computed nodes keep their operands meanwhile: a gradient has yet to pass through them."""

    def __init__(self) -> None:
        self._outer = _retained.get()
        self._nodes: list[Node] = []

    def __enter__(self) -> None:
        _retained.set(self._nodes)

    def __exit__(self, *_: object) -> None:
        """Harmless to repeat, so a caller can finish an exit that Ctrl-C cut short."""
        _retained.set(self._outer)
        for node in self._nodes:
            node.settle(node.value)
        self._nodes.clear()


def is_retaining() -> bool:
    """Whether a gradient may yet read any node, so that no buffer can be overwritten."""
    return _retained.get() is not None


def seen_by_one_tensor(nodes: Iterable[Node]) -> set[Node]:
    """Those with one holder and no consumer. It makes no call for each, as a model has hundreds."""
    return {
        node
        for node in nodes
        if getrefcount(node.holder_token) == _OWN_REFERENCES + 1
        and getrefcount(node._consumer_token) == _OWN_REFERENCES
    }


def is_computed(node: Node) -> bool:
    return node.value is not None


def in_order(roots: Iterable[Node], is_leaf: Callable[[Node], bool] = is_computed) -> list[Node]:
    """The nodes that `roots` need, each after its operands, down to and including the leaves."""
    ordered: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, operands_done = stack.pop()
        if operands_done:
            ordered.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if not is_leaf(node):
                stack.extend((operand, False) for operand in reversed(node.inputs))
    return ordered
