"""The effects of a call for one example: its writes to shared tensors, and its random draws."""

from collections.abc import Callable

from hesper_typed.graph import build
from hesper_typed.graph import primitives as p
from hesper_typed.graph.derivatives import Term
from hesper_typed.graph.gradients import Gradients
from hesper_typed.graph.node import Node
from hesper_typed.runtime import TracingError
from hesper_typed.shapes.shape import Shape
from hesper_typed.tensor import random
from hesper_typed.tensor.call_site import CallSite
from hesper_typed.tensor.handle import Handle, inlining, own_node
from hesper_typed.transforms.scopes import Scope


class Example(Scope):
    """The call for one example. Its writes to earlier tensors are held here, and never made."""

    def __init__(self) -> None:
        super().__init__()
        state = own_node(random.state)
        self.first_state = build.placeholder(state.shape, state.dtype)
        """The random state, with which each example starts at a place of its own."""
        self.last_state = self.first_state
        self.has_drawn = False
        self._writes: dict[int, tuple[Handle, Node, CallSite]] = {}

    def reading(self, x: Handle, node: Node, /) -> Node:
        if x is random.state:
            self.has_drawn = True
            return self.last_state
        written = self._writes.get(id(x))
        return super().reading(x, node) if written is None else written[1]

    def writing(self, x: Handle, old: Node, new: Node, /) -> Node:
        if self.has_made(x):
            return super().writing(x, old, new)
        if x is random.state:
            self.last_state = new
        elif new is super().reading(x, old):
            self._writes.pop(id(x), None)  # It is put back, as `grad` does with parameters.
        else:
            self._writes[id(x)] = x, new, CallSite.current()
        return old

    def refuse_shared_writes(self) -> None:
        for _, node, site in self._writes.values():
            raise TracingError(
                f"vmap: {site.filename}:{site.line} writes to a {node.dtype} {Shape(node.shape)} "
                "tensor that all examples share; pass it as a mapped argument, or write to a "
                "`.copy()` of it. For batch norm's running statistics, call `eval()` first"
            )


def random_stride(scope: Example) -> Node | None:
    """How far one example advances the random state, or None if it sets the state."""
    state, stride = scope.last_state, build.constant_like(0, scope.last_state)
    while state.op == p.Elementwise(p.Function.ADD):
        state, step = state.inputs
        stride = build.elementwise(p.Function.ADD, stride, step)
    return stride if state is scope.first_state else None


def starting_states(scope: Example, size: int) -> dict[Node, Node]:
    """The random state that each turn of a loop would start with. The generator skips them all."""
    if not scope.has_drawn or (stride := random_stride(scope)) is None:
        return {}
    first = random.advance((Term(stride) * size).node)
    turns = build.reshape(build.cast(build.iota(size), stride.dtype), (size, 1))
    turns, stride, first = (
        build.broadcast(x, (size, *first.shape)) for x in (turns, stride, first)
    )
    return {scope.first_state: (Term(first) + Term(turns) * Term(stride)).node}


def trace_rule(rule: Callable[[], Gradients], size: int) -> tuple[Gradients, dict[Node, Node]]:
    """A custom gradient runs after the call, but it too draws and writes for one example."""
    with Example().entered() as scope, inlining():
        parts = rule()
    scope.refuse_shared_writes()
    return parts, starting_states(scope, size)
