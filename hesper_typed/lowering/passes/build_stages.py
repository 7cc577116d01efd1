"""Stage construction. Each root becomes a `Stage`, with its inlined nodes and its accesses."""

from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node
from hesper_typed.lowering.ir.access import Access, accesses, destination
from hesper_typed.lowering.ir.primitives import REDUCTIONS, WRITES
from hesper_typed.lowering.ir.stages import Kind, Stage, each_of
from hesper_typed.lowering.passes.inlining import Inlining, base_of, is_given


def build_stages(inlining: Inlining, fuse: bool) -> list[Stage]:
    heads = (node for node in inlining.needed if node in inlining.roots and not is_given(node))
    return [_stage(node, inlining, fuse) for node in heads]


def _stage(node: Node, inlining: Inlining, fuse: bool) -> Stage:
    roots = inlining.roots
    if node in inlining.operands:
        operands = inlining.operands[node]
        return Stage(node, Kind.TUNED, node, [], [], operands=operands, base=base_of(node))
    if type(node.op) in REDUCTIONS:
        (source,) = node.inputs
        return Stage(node, Kind.REDUCE, source, *_explore([(source, each_of(source.size))], roots))
    is_write = type(node.op) in WRITES
    if fuse and (is_write or isinstance(node.op, p.Permute)):
        # Fold the transposes into the store, so that the producer's kernel can do it.
        stage = _move(_rearrangements(node, roots), roots)
        in_order = each_of(stage.source.size)
        if any(at == in_order and not is_given(read) for read, at in stage.reads):
            return stage
    if is_write:
        return _move((node,), roots)
    return Stage(node, Kind.MAP, node, *_explore(accesses(node, each_of(node.size)), roots))


def _rearrangements(node: Node, roots: set[Node]) -> tuple[Node, ...]:
    """The chain of inlined permutes and reshapes that ends in `node`, operands first."""
    path = [node]
    while isinstance((moved := path[-1].inputs[-1]).op, p.Permute | p.Reshape):
        if moved in roots:
            break
        path.append(moved)
    return tuple(reversed(path))


def _move(path: tuple[Node, ...], roots: set[Node]) -> Stage:
    source, node = path[0].inputs[-1], path[-1]
    position = each_of(source.size)
    wanted = [(source, position)]
    for step in path:
        position, indices = destination(step, position)
        wanted += indices
    return Stage(node, Kind.MOVE, source, *_explore(wanted, roots), path=path, base=base_of(node))


def _explore(wanted: list[Access], roots: set[Node]) -> tuple[list[Access], list[Node]]:
    """The loads that `wanted` need, and the inlined nodes on the way, operands first."""
    reads: list[Access] = []
    inlined: dict[Node, None] = {}
    seen: set[Access] = set()

    def visit(access: Access) -> None:
        if access in seen:
            return
        seen.add(access)
        if access[0] in roots:
            reads.append(access)
        else:
            for operand in accesses(*access):
                visit(operand)
            inlined[access[0]] = None

    for access in wanted:
        visit(access)
    return reads, list(inlined)
