"""Limits the epilogues of large products, so that they share one compiled kernel.

lavapipe takes about a second to compile a large tile, and does so again for each epilogue. Beside a
deep sum, a further pass over the result costs it little.
"""

from collections.abc import Sequence
from typing import Final

from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node
from hesper_typed.lowering.ir.registry import product_depth
from hesper_typed.lowering.ir.target import Target
from hesper_typed.lowering.ir.views import unreshaped, viewed

_FEWEST_TO_SHARE: Final = 8
"""Only whole models make this trade. A lone transformer block, with up to seven, stays fused."""
_LARGE_WORK: Final = 1 << 25
_DEEP: Final = 256
_THIN_LINES: Final = 16
_ADD: Final = p.Elementwise(p.Function.ADD)


def limited_epilogues(order: Sequence[Node], target: Target) -> dict[Node, Node | None]:
    """For each product that is to share, its one epilogue: the addition of a bias, or None."""
    limited: dict[Node, Node | None] = dict.fromkeys(
        filter(_is_large, order if target.is_cpu else ())
    )
    if len(limited) < _FEWEST_TO_SHARE:
        return {}
    for node in order:
        if node.op == _ADD:
            product, bias = unreshaped(node.inputs[0]), viewed(node.inputs[1])
            if product in limited and bias.size == product.shape[-1]:
                limited[product] = node
    return limited


def _is_large(node: Node) -> bool:
    depth = product_depth(node) or 0
    return (
        depth >= _DEEP
        and node.size * depth >= _LARGE_WORK
        and node.size > _THIN_LINES * max(node.shape[-2:])
    )
