"""Kernel names, as traces and profiles show them."""

import re
from collections.abc import Iterable
from typing import Final

from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node
from hesper_typed.lowering.ir.primitives import VIEWS, PartialReduce
from hesper_typed.lowering.ir.stages import Stage

_MOST_WORDS: Final = 5


def kernel_name(stages: Iterable[Stage], first: str | None = None) -> str:
    """What the stages compute, such as `max_subtract_exp_sum_divide`."""
    nodes = (node for stage in stages for node in (*stage.inlined, stage.node))
    words = [word for word in dict.fromkeys((first, *map(_word, nodes))) if word]
    if len(words) > _MOST_WORDS:
        words[_MOST_WORDS - 1 :] = ["etc"]
    return "_".join(words) or "copy"


def _word(node: Node) -> str | None:
    match node.op:
        case p.Elementwise(function):
            return function.value
        case p.Reduce(reduction) | PartialReduce(reduction):
            return reduction.value
        case op if type(op) in VIEWS or isinstance(op, p.Constant):
            return None
    return re.sub("(?<=.)(?=[A-Z])", "_", type(node.op).__name__).lower()
