"""Stage splitting. An inlined operand becomes a root where its stage would be too large.

That is, where the stage has too many nodes, too deep an index expression or too many bindings, or
where it reads the array that it overwrites.
"""

from typing import Final, NamedTuple

from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node
from hesper_typed.lowering.ir.layout import GRANULE, device_bytes, page_bytes
from hesper_typed.lowering.ir.primitives import WRITES, Pad
from hesper_typed.lowering.ir.target import Target
from hesper_typed.lowering.ir.views import unreshaped
from hesper_typed.lowering.passes.inlining import Inlining, base_of, inlinable_operands

_MOST_NODES: Final = 64
"""This also bounds the depth of every recursion in lowering."""

_MOST_NESTED: Final = 5
"""Caps the depth of an index expression.

Each reshape, concat, gather or pad may copy the expression once per axis, so its size is
exponential in the depth.
"""

_NESTING: Final = (p.Reshape, p.Concat, p.Gather, Pad)


class _Tree(NamedTuple):
    """The size of a node's inlined expression tree."""

    nodes: int
    nesting: int
    bindings: dict[Node, int]


def bindings(node: Node, target: Target) -> int:
    """How many bindings a kernel may need for the node's buffer."""
    if 4 * node.size + GRANULE <= target.max_binding_bytes:  # Nearly always, and quick to tell.
        return 1
    nbytes = device_bytes(node)
    return 1 if nbytes <= target.max_binding_bytes else -(-nbytes // page_bytes(target))


def split_stages(inlining: Inlining, target: Target) -> None:
    """Adds to `inlining.roots` until every stage is within the limits."""
    roots = inlining.roots
    before = 0
    # A split changes what earlier readers of a shared view bind, so iterate to a fixed point.
    while len(roots) > before:
        before = len(roots)
        trees: dict[Node, _Tree] = {}
        for node in inlining.needed:
            while True:
                inlined = {x: trees[x] for x in inlinable_operands(node) if x not in roots}
                trees[node] = _measured(node, inlined, target)
                operand = _operand_to_split_off(node, trees[node], inlined, target)
                if operand is None:
                    break
                roots.add(operand)


def _measured(node: Node, inlined: dict[Node, _Tree], target: Target) -> _Tree:
    nodes, nesting = 1, 0
    bound = {node: 1} if isinstance(node.op, p.CheckIndex) else {}
    for operand in inlinable_operands(node):
        if tree := inlined.get(operand):
            nodes += tree.nodes
            nesting = max(nesting, tree.nesting + isinstance(node.op, _NESTING))
            bound.update(tree.bindings)
        else:
            bound[operand] = bindings(operand, target)
    return _Tree(nodes, nesting, bound)


def _operand_to_split_off(
    node: Node, tree: _Tree, inlined: dict[Node, _Tree], target: Target
) -> Node | None:
    """The operand to make a root, or None if the tree is within limits or no split would help."""
    if tree.nodes > _MOST_NODES:
        return max(inlined, key=lambda x: inlined[x].nodes)
    if tree.nesting > _MOST_NESTED:
        return max(inlined, key=lambda x: inlined[x].nesting)
    if type(node.op) in WRITES:
        # Values computed from the base must be stored before the base is overwritten.
        base = base_of(node)
        for operand, part in inlined.items():
            if base in part.bindings and unreshaped(operand) is not base:
                return operand
    if sum(tree.bindings.values()) + bindings(node, target) > target.max_storage_buffers:
        merging = (x for x, part in inlined.items() if len(part.bindings) > 1)
        return max(merging, key=lambda x: sum(inlined[x].bindings.values()), default=None)
    return None
