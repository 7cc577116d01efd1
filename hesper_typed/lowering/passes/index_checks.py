"""Run-time checks, such as of indices, and the outputs that each one taints if it fails."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from hesper_typed.graph.custom import Dispatch
from hesper_typed.graph.node import Node
from hesper_typed.graph.primitives import CheckIndex
from hesper_typed.lowering.ir.plan import IndexCheck, VirtualBuffer
from hesper_typed.lowering.passes.liveness import is_leaf


def has_report(node: Node) -> bool:
    """Whether the node's kernel needs a buffer in which to report a failed check."""
    return isinstance(node.op, CheckIndex) or bool(
        isinstance(node.op, Dispatch) and node.op.failure
    )


def index_checks(
    order: Sequence[Node],
    kept: Collection[Node],
    copies: Mapping[Node, Node],
    reports: Mapping[Node, VirtualBuffer],
) -> list[IndexCheck]:
    """Each check, with the `kept` nodes that depend on it.

    Dependence is taken from the original graph, since simplification may drop a use of the indices.
    `reports` is keyed by the simplified `copies` of that graph's nodes.
    """
    if not reports:
        return []
    bits = {check: 1 << place for place, check in enumerate(reports)}
    depends: dict[Node, int] = {}
    for node in order:
        depends[node] = bits.get(copies[node], 0)
        for operand in () if is_leaf(node) else node.inputs:
            depends[node] |= depends[operand]
    affected: defaultdict[int, set[Node]] = defaultdict(set)
    for node in kept:
        rest = depends[node]
        while rest:
            place = rest.bit_length() - 1
            affected[place].add(node)
            rest ^= 1 << place
    return [
        _index_check(check, buffer, frozenset(affected[place]))
        for place, (check, buffer) in enumerate(reports.items())
    ]


def _index_check(check: Node, buffer: VirtualBuffer, affects: frozenset[Node]) -> IndexCheck:
    if isinstance(check.op, Dispatch):
        return IndexCheck(buffer, 0, check.dtype, affects, check.op.failure)
    assert isinstance(check.op, CheckIndex)
    return IndexCheck(buffer, check.op.size, check.inputs[0].dtype, affects)
