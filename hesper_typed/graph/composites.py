"""Decomposition of composite primitives, for an executor that has no kernel for them."""

from hesper_typed.graph import attention, build, convolution
from hesper_typed.graph.node import Node
from hesper_typed.graph.primitives import Attention, Convolution


def decompose(node: Node) -> Node:
    """A graph over the same inputs that has the composite's value."""
    if node.size == 0:
        return build.constant_like(0, node)
    if isinstance(node.op, Attention):
        return attention.decompose(node.op, node)
    if isinstance(node.op, Convolution):
        return convolution.decompose(node.op, node)
    raise TypeError(f"{type(node.op).__name__} is not a composite")
