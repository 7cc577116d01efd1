"""The lowering pipeline: run the passes, assign buffers, and generate each group's launches."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import hesper_typed.lowering.ops  # noqa: F401
from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node, in_order
from hesper_typed.lowering.cache import reused_executable, reused_launches
from hesper_typed.lowering.codegen.elementwise import copy, lower_elementwise
from hesper_typed.lowering.codegen.emitter import BufferMap
from hesper_typed.lowering.codegen.horizontal_fusion import Candidate, Candidates, fuse_horizontally
from hesper_typed.lowering.codegen.reduction import lower_reduction
from hesper_typed.lowering.codegen.relocation import generate_all
from hesper_typed.lowering.codegen.template_kernel import Job
from hesper_typed.lowering.ir.layout import GRANULE, device_bytes
from hesper_typed.lowering.ir.plan import Launch, Plan, VirtualBuffer
from hesper_typed.lowering.ir.primitives import Unset
from hesper_typed.lowering.ir.registry import LOWERINGS
from hesper_typed.lowering.ir.stages import Group
from hesper_typed.lowering.ir.target import Target
from hesper_typed.lowering.ir.views import View, unreshaped
from hesper_typed.lowering.linking import Lowered, link
from hesper_typed.lowering.passes.build_stages import build_stages
from hesper_typed.lowering.passes.fences import Schedule, remove_fences
from hesper_typed.lowering.passes.fusion import fuse_stages
from hesper_typed.lowering.passes.hoist_reads import hoist_reads
from hesper_typed.lowering.passes.index_checks import has_report, index_checks
from hesper_typed.lowering.passes.inlining import choose_inlining, is_given
from hesper_typed.lowering.passes.liveness import Liveness, is_leaf, liveness
from hesper_typed.lowering.passes.rematerialize import rematerialize
from hesper_typed.lowering.passes.shared_products import limited_epilogues
from hesper_typed.lowering.passes.simplify import simplified
from hesper_typed.lowering.passes.split_stages import split_stages


def lower(
    outputs: Sequence[Node],
    target: Target,
    *,
    fuse: bool = True,
    on_miss: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> Lowered:
    """The launches that compute `outputs` from the nodes that have a value or are placeholders.

    The plan's outputs also include the intermediate results that are live, because a tensor or
    another node still needs them. A dead input may be overwritten. Without `fuse`, each primitive
    but a view has its own kernel. The passes run within `on_miss()`, unless the result is cached.
    """
    order = in_order(outputs)
    live = liveness(order, outputs)

    def make() -> Lowered:
        with on_miss():
            return link(_plan(order, live, target, fuse), order, target)

    return reused_executable(order, live, (target, fuse), make)


def _plan(order: Sequence[Node], live: Liveness, target: Target, fuse: bool) -> Plan:
    kept, dead = live
    copies = simplified(order, kept, target)
    schedule = remove_fences(order, kept, copies)
    results = {node: unreshaped(copies[node]) for node in kept if node.size}
    leaves = {copies[node]: node for node in order if is_leaf(node) and node.size}
    private = in_order(results.values())
    unused = _unused_checks(order, copies, private)
    required = {*results.values(), *unused}
    protected = required | {leaf for leaf, node in leaves.items() if node not in dead}
    private = in_order([*results.values(), *unused]) if unused else private

    groups = _groups(schedule.arranged(private), schedule, required, protected, target, fuse)
    buffer_map = BufferMap(
        {node: _buffer_for(node) for node in private if is_given(node)},
        {node: VirtualBuffer(GRANULE) for node in private if has_report(node)},
    )
    inputs = {leaves[node]: buffer for node, buffer in buffer_map.buffers.items() if node in leaves}
    generated = _launches(groups, schedule, buffer_map, protected, target, fuse)
    launches = list(fuse_horizontally(generated, target))
    outputs = {node: buffer_map.buffers[result] for node, result in results.items()}
    checks = index_checks(order, kept, copies, buffer_map.reports)
    for check in checks:
        outputs |= {node: _buffer_for(node) for node in check.affects if node not in outputs}
    return Plan(launches, inputs, outputs, checks)


def _unused_checks(
    order: Sequence[Node], copies: Mapping[Node, Node], private: Sequence[Node]
) -> list[Node]:
    """Index checks that simplification made dead, as for a gather of empty rows. They still run."""
    checks = (copies[node] for node in order if isinstance(copies[node].op, p.CheckIndex))
    used = set(private)
    return [check for check in checks if check not in used]


def _groups(
    order: Sequence[Node],
    schedule: Schedule,
    required: set[Node],
    protected: set[Node],
    target: Target,
    fuse: bool,
) -> list[Group]:
    order, hoisted = hoist_reads(order, protected)
    limited = limited_epilogues(order, target)
    roots = {*required, *schedule.awaited.intersection(order), *filter(None, limited.values())}
    inlining = choose_inlining(order, roots, hoisted, fuse)
    split_stages(inlining, target)
    stages = build_stages(inlining, fuse)
    groups = fuse_stages(stages, required, target, fuse, schedule.epochs, limited)
    if fuse:
        rematerialize(groups, required)
    return groups


def _buffer_for(node: Node) -> VirtualBuffer:
    return VirtualBuffer(device_bytes(node) or GRANULE)


def _launches(
    groups: Sequence[Group],
    schedule: Schedule,
    buffer_map: BufferMap,
    protected: set[Node],
    target: Target,
    fuse: bool,
) -> Iterator[tuple[Launch, Candidate | None] | None]:
    """Generates code, and says of each launch what it may be merged with. None is a fence."""
    placed = list(_assign_buffers(groups, buffer_map, protected, target))
    classifier = Candidates(target)
    candidates = [classifier.of(group, own.buffers) if fuse else None for group, own, _ in placed]
    for (_, own, _), candidate in zip(placed, candidates, strict=True):
        if candidate:
            own.forwarded = candidate.forwarded

    def generate(group: Group, own: BufferMap) -> list[Launch]:
        return reused_launches(group, own, target, partial(_generate, group, own, target))

    generated = generate_all([(group, own) for group, own, _ in placed], target, generate)
    epoch = 0
    for (group, _, copies), launches, candidate in zip(placed, generated, candidates, strict=True):
        if epoch != (epoch := schedule.epochs.get(group.stages[-1].node, 0)):
            yield None
        yield from ((launch, None) for launch in copies)
        yield from ((launch, candidate if len(launches) == 1 else None) for launch in launches)


def _assign_buffers(
    groups: Sequence[Group], buffer_map: BufferMap, protected: set[Node], target: Target
) -> Iterator[tuple[Group, BufferMap, list[Launch]]]:
    """Each group with its buffers, and the copies of the bases that it may not overwrite.

    `protected` nodes are stored and never overwritten.
    """
    needs = [group.needs() for group in groups]
    pending = Counter(node for nodes in needs for node in nodes)
    buffers = buffer_map.buffers
    for group, needed in zip(groups, needs, strict=True):
        stored = [
            stage
            for stage in group.stages
            if not stage.is_rematerialized
            and (stage.base or stage.node in protected or pending[stage.node])
        ]
        copies: list[Launch] = []
        for stage in stored:
            node, base = stage.node, stage.base
            is_in_place = base is not None and base not in protected and pending[base] == 1
            buffers[node] = buffers[base] if base and is_in_place else _buffer_for(node)
            if base and not is_in_place and not isinstance(base.op, Unset):
                whole = View.contiguous((base.size,), base.dtype, buffers[base])
                copies += copy(whole, buffers[node], target)
        pending.subtract(needed)
        seen = {node: buffers[node] for node in (*needed, *(stage.node for stage in stored))}
        yield group, BufferMap(seen, buffer_map.reports), copies


def _generate(group: Group, buffer_map: BufferMap, target: Target) -> list[Launch]:
    if group.is_tuned:
        job = Job(group, buffer_map, target)
        LOWERINGS[type(job.node.op)].lower(job)
        return job.launches
    return (lower_reduction if group.rows else lower_elementwise)(group, buffer_map, target)
