"""A node of the lazy graph, and the order in which to visit a graph."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from hesper_typed.graph.primitives import Input, Primitive
from hesper_typed.shapes.dtypes import DType

_retained: ContextVar[list["Node"] | None] = ContextVar("retained", default=None)


class Node:
    """One array, as a primitive applied to other nodes. What it stands for never changes.

    `value` is None until it is computed; then it is a NumPy array or an executor's storage.
    `holders` counts the live tensors that point at the node, and `consumers` its uses as an
    operand of live nodes. From these, lowering knows which intermediate results to keep and which
    buffers it may overwrite.
    """

    __slots__ = ("__weakref__", "consumers", "dtype", "holders", "inputs", "op", "shape", "value")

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
        self.holders = 0
        self.consumers = 0
        for operand in inputs:
            operand.consumers += 1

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
            self._release_operands()
            self.op = Input()

    def _release_operands(self) -> None:
        operands, self.inputs = self.inputs, ()
        for operand in operands:
            operand.consumers -= 1

    __del__ = _release_operands

    def __repr__(self) -> str:
        return f"Node({self.op}, {self.shape}, {self.dtype})"


@contextmanager
def retaining() -> Iterator[None]:
    """Computed nodes keep their operands meanwhile: a gradient has yet to pass through them."""
    retained: list[Node] = []
    token = _retained.set(retained)
    try:
        yield
    finally:
        _retained.reset(token)
        for node in retained:
            node.settle(node.value)


def is_retaining() -> bool:
    """Whether a gradient may yet read any node, so that no buffer can be overwritten."""
    return _retained.get() is not None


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
