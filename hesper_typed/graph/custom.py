"""The primitives for users' own kernels and for custom gradients."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Final, NamedTuple, TypeAlias

from hesper_typed.graph import build
from hesper_typed.graph.gradients import Gradients, pullback
from hesper_typed.graph.node import Node
from hesper_typed.graph.primitives import Primitive
from hesper_typed.shapes.dtypes import DType

_ALIGNMENT: Final = 64
"""In words. No device needs a binding to start on a coarser boundary than 256 bytes."""


class Result(NamedTuple):
    """One output of a user's kernel."""

    shape: tuple[int, ...]
    dtype: DType

    @property
    def words(self) -> int:
        """Enough 32-bit words to hold it on a device, and at least one."""
        size = max(math.prod(self.shape), 1)
        return -(-size // 2) if self.dtype is DType.float16 else size


@dataclass(frozen=True, slots=True)
class Dispatch(Primitive):
    """`(*inputs)`: one launch of a user's WGSL, which only a device can run.

    The node is the one result, or else words that hold them all, each at its place in `offsets`.
    """

    name: str
    wgsl: str = field(repr=False)
    parameters: bytes
    workgroups: tuple[int, int, int]
    are_outputs: tuple[bool, ...]
    """For each storage binding, whether it takes the next result, and not the next input."""
    results: tuple[Result, ...]
    flops: int
    failure: str | None = None
    """If set, one more storage binding follows, and a non-zero word 0 there raises this."""

    @property
    def offsets(self) -> list[int]:
        """The word at which each result starts, and the total."""
        spans = (-(-result.words // _ALIGNMENT) * _ALIGNMENT for result in self.results)
        return [0, *accumulate(spans)]


@dataclass(frozen=True, slots=True)
class ClearedDispatch(Dispatch):
    """`(zeros, *inputs)`: a `Dispatch` whose results start out as the first operand."""


@dataclass(frozen=True, slots=True)
class Part(Primitive):
    """The result that starts at word `offset` of a `Dispatch` that has several."""

    offset: int


def dispatch(op: Dispatch, inputs: Sequence[Node]) -> list[Node]:
    """The results of `op`."""
    # The packed words are typed `float32`, so that `grad` reaches the node and refuses it.
    whole = op.results[0] if len(op.results) == 1 else Result((op.offsets[-1],), DType.float32)
    zeros = [build.constant(0, *whole)] if isinstance(op, ClearedDispatch) else []
    node = Node(op, (*zeros, *inputs), *whole)
    if len(op.results) == 1:
        return [node]
    places = zip(op.offsets, op.results, strict=False)
    return [Node(Part(offset), (node,), *result) for offset, result in places]


@pullback.register
def _refuse(op: Dispatch | Part, node: Node, gradient: Node) -> Gradients:
    kernel = node.inputs[0].op if isinstance(op, Part) else op
    assert isinstance(kernel, Dispatch)
    raise TypeError(
        f"the kernel {kernel.name} has no gradient; give it one with `ht.custom_gradient`, "
        "or wrap its result in `ht.stop_gradient`"
    )


Rule: TypeAlias = Callable[[list[Node], list[Node], Sequence[Node]], Gradients]
"""From the gradients of a function's results, the results and its operands, to theirs."""


@dataclass(frozen=True, slots=True)
class Differentiated(Primitive):
    """`(*results, *operands)`: result number `which`, with the gradient that `rule` gives."""

    which: int
    count: int
    rule: Rule = field(compare=False, repr=False)


def differentiated(rule: Rule, results: Sequence[Node], operands: Sequence[Node]) -> list[Node]:
    """`results` again, as functions of `operands` alone with the gradient that `rule` gives."""
    inputs = (*results, *operands)
    return [
        Node(Differentiated(which, len(results), rule), inputs, result.shape, result.dtype)
        for which, result in enumerate(results)
    ]


@pullback.register
def _by_rule(op: Differentiated, node: Node, gradient: Node) -> Gradients:
    results, operands = node.inputs[: op.count], node.inputs[op.count :]
    # A rule is linear in the gradients, so each result can go through it alone.
    gradients = [build.constant_like(0, result) for result in results]
    gradients[op.which] = gradient
    parts = op.rule(gradients, differentiated(op.rule, results, operands), operands)
    return [*[None] * op.count, *parts]
