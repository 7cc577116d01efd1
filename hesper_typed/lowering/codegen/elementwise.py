"""Code generation for elementwise groups. An invocation computes one element, or a `vec4`."""

from collections.abc import Callable, Iterable
from typing import Final

from hesper_typed.graph import build
from hesper_typed.graph import primitives as p
from hesper_typed.graph.node import Node
from hesper_typed.lowering.codegen.emitter import BufferMap, Emitter, Scope
from hesper_typed.lowering.codegen.kernel_builder import KernelBuilder, workgroup_grid
from hesper_typed.lowering.codegen.naming import kernel_name
from hesper_typed.lowering.codegen.split_launches import split_launch
from hesper_typed.lowering.ir.index_algebra import Counter, strided
from hesper_typed.lowering.ir.plan import Launch, VirtualBuffer
from hesper_typed.lowering.ir.primitives import function_flops
from hesper_typed.lowering.ir.stages import FLAT, Group, Kind, Stage, each_of
from hesper_typed.lowering.ir.target import Target
from hesper_typed.lowering.ir.views import View
from hesper_typed.wgsl.expression import Expr, name
from hesper_typed.wgsl.statements import Block
from hesper_typed.wgsl.types import U32

_FEWEST_FOR_VECTORS: Final = 1 << 15
"""Smaller kernels stay scalar, so that a change of length or offset never recompiles them."""


def wants_vectors(elements: int, target: Target) -> bool:
    """Whether a generated kernel over so many elements should be vectorised, if it can be."""
    usual = "vector" if elements >= _FEWEST_FOR_VECTORS else "scalar"
    return target.variant("elements", usual, ("scalar", "vector")) == "vector"


def entry_point(builder: KernelBuilder, size: int, *builtins: str) -> tuple[Block, Expr, Expr]:
    """Opens `main`. Returns its body, the flat workgroup index and the local invocation index.

    Each of `builtins` is a further `u32` parameter, under its own name.
    """
    further = "".join(f"    @builtin({builtin}) {builtin}: u32,\n" for builtin in builtins)
    block = builder.shader.function(
        f"@compute @workgroup_size({size})\nfn main(\n"
        "    @builtin(workgroup_id) id: vec3<u32>,\n"
        "    @builtin(num_workgroups) grid: vec3<u32>,\n"
        f"    @builtin(local_invocation_index) local: u32,\n{further})"
    )
    workgroup = block.let(name("(id.z * grid.y + id.y) * grid.x + id.x", U32), "workgroup")
    return block, workgroup, name("local", U32)


def stage_flops(stages: Iterable[Stage]) -> int:
    """The arithmetic in the stages, apart from that of a reduction or a hand-tuned kernel."""
    counts: dict[Node, int] = {}
    for stage in stages:
        for node in (*stage.inlined, stage.node):
            if isinstance(node.op, p.Elementwise):
                elements = min(node.size, stage.source.size)
                counts[node] = function_flops(node.op.function) * elements
    return sum(counts.values())


def lower_elementwise(group: Group, buffer_map: BufferMap, target: Target) -> list[Launch]:
    position = each_of(group.size)

    def body(emitter: Emitter) -> None:
        for stage in group.stages:
            emitter.store_stage(stage, position, emitter.run_stage(stage, position))

    flops = stage_flops(group.stages)
    may_overrun = group.size % 4 == 0 or all(map(_may_overrun, group.stages))
    lanes = 4 if may_overrun and wants_vectors(group.size, target) else 1
    return _launches(kernel_name(group.stages), group.size, lanes, flops, body, buffer_map, target)


def _may_overrun(stage: Stage) -> bool:
    """Whether a last, partial vector is safe: the surplus lanes only fill the buffer's padding."""
    nodes = (*stage.inlined, stage.node)
    return stage.kind is Kind.MAP and not any(isinstance(x.op, p.CheckIndex) for x in nodes)


def copy(view: View, buffer: VirtualBuffer, target: Target) -> list[Launch]:
    """Launches that lay `view` out contiguously in `buffer`."""
    source, result = (build.placeholder(view.shape, view.dtype) for _ in range(2))
    position = each_of(view.size)

    def body(emitter: Emitter) -> None:
        at = strided(position, view.shape, view.strides, view.offset)
        value = emitter.value(source, at, is_sliced=True)
        emitter.store_stage(Stage(result, Kind.MAP, result, [], []), position, value)

    buffer_map = BufferMap({source: view.buffer, result: buffer})
    lanes = 4 if wants_vectors(view.size, target) else 1
    return _launches("copy", view.size, lanes, 0, body, buffer_map, target)


def _launches(
    title: str,
    size: int,
    lanes: int,
    flops: int,
    body: Callable[[Emitter], None],
    buffer_map: BufferMap,
    target: Target,
) -> list[Launch]:
    counter, invocations = Counter(FLAT, size), target.full_workgroup

    def write(span: range) -> KernelBuilder:
        builder = KernelBuilder(title, target)
        builder.flops = flops * len(span) // size
        block, workgroup, local = entry_point(builder, invocations)
        first = builder.define("first", span.start)
        index = block.let(first + (workgroup * invocations + local) * lanes, FLAT)
        with block.if_(index >= builder.define("end", span.stop)):
            block.return_()
        scope = Scope(builder, buffer_map, len(span), {counter: span})
        body(Emitter(scope, block, {counter: index}, counter if lanes > 1 else None))
        return builder

    return [
        builder.launch(workgroup_grid(-(-len(span) // (lanes * invocations)), target), len(span))
        for span, builder in split_launch(write, size, lanes)
    ]
