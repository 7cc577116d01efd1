"""Liveness analysis: which values the rest of the program can still read after this evaluation."""

from collections import Counter
from collections.abc import Sequence
from typing import Final, NamedTuple

from hesper_typed.graph import primitives as p
from hesper_typed.graph.checkpoints import After, Fence
from hesper_typed.graph.node import Node, is_retaining
from hesper_typed.graph.quantized import Dequantize
from hesper_typed.lowering.ir.primitives import VIEWS

_NEVER_KEPT: Final = VIEWS | {p.Identity, p.Constant, p.Iota, Dequantize, After, Fence}
"""Materialising these saves no work, and may take far more memory than their operands."""


class Liveness(NamedTuple):
    kept: list[Node]
    """The live-out values: the outputs, and intermediates that something else still refers to."""
    dead: set[Node]
    """The leaves that nothing else can read, whose buffers may be overwritten."""


def is_leaf(node: Node) -> bool:
    return node.value is not None or isinstance(node.op, p.Input)


def liveness(order: Sequence[Node], outputs: Sequence[Node]) -> Liveness:
    """Compares each node's reference counts with its uses in `order`, the outputs' whole graph."""
    uses = Counter(operand for node in order if not is_leaf(node) for operand in node.inputs)
    kept = dict.fromkeys(outputs)
    seen_through: set[Node] = set()
    dead: set[Node] = set()
    for node in reversed(order):
        if node in kept:
            continue
        is_seen = node.holders > 0 or node.consumers > uses[node] or node in seen_through
        if is_leaf(node):
            if not is_seen and not is_retaining():
                dead.add(node)
        elif is_seen and type(node.op) in _NEVER_KEPT:
            seen_through.update(node.inputs)
        elif is_seen:
            kept[node] = None
    return Liveness(list(kept), dead)
