"""Finds each node that is computed once, with the places that it reads."""

from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node
from hesper_typed.lowering.ir.access import Access, accesses, destination
from hesper_typed.lowering.ir.primitives import REDUCTIONS, WRITES
from hesper_typed.lowering.ir.stages import Kind, Stage, each_of
from hesper_typed.lowering.passes.inlining import Inlining, base_of, is_given


def make_stages(inlining: Inlining, fuse: bool) -> list[Stage]:
    heads = (node for node in inlining.needed if node in inlining.once and not is_given(node))
    return [_stage(node, inlining, fuse) for node in heads]


def _stage(node: Node, inlining: Inlining, fuse: bool) -> Stage:
    once = inlining.once
    if node in inlining.operands:
        operands = inlining.operands[node]
        return Stage(node, Kind.TUNED, node, [], [], operands=operands, base=base_of(node))
    if type(node.op) in REDUCTIONS:
        (source,) = node.inputs
        return Stage(node, Kind.REDUCE, source, *_explore([(source, each_of(source.size))], once))
    is_write = type(node.op) in WRITES
    if fuse and (is_write or isinstance(node.op, p.Permute)):
        # Following the values back through their transposes lets their own kernel store them.
        stage = _move(_rearrangements(node, once), once)
        in_order = each_of(stage.source.size)
        if any(at == in_order and not is_given(read) for read, at in stage.reads):
            return stage
    if is_write:
        return _move((node,), once)
    return Stage(node, Kind.MAP, node, *_explore(accesses(node, each_of(node.size)), once))


def _rearrangements(node: Node, once: set[Node]) -> tuple[Node, ...]:
    path = [node]
    while isinstance((moved := path[-1].inputs[-1]).op, p.Permute | p.Reshape):
        if moved in once:
            break
        path.append(moved)
    return tuple(reversed(path))


def _move(path: tuple[Node, ...], once: set[Node]) -> Stage:
    source, node = path[0].inputs[-1], path[-1]
    position = each_of(source.size)
    wanted = [(source, position)]
    for step in path:
        position, indices = destination(step, position)
        wanted += indices
    return Stage(node, Kind.MOVE, source, *_explore(wanted, once), path=path, base=base_of(node))


def _explore(wanted: list[Access], once: set[Node]) -> tuple[list[Access], list[Node]]:
    """The stored elements that `wanted` come from, and the nodes between, operands first."""
    reads: list[Access] = []
    inlined: dict[Node, None] = {}
    seen: set[Access] = set()

    def visit(access: Access) -> None:
        if access in seen:
            return
        seen.add(access)
        if access[0] in once:
            reads.append(access)
        else:
            for operand in accesses(*access):
                visit(operand)
            inlined[access[0]] = None

    for access in wanted:
        visit(access)
    return reads, list(inlined)
