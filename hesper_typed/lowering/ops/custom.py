"""Launches of users' kernels. Their WGSL is opaque, so nothing fuses into them."""

import math

from hesper_typed.graph.checkpoints import Checkpoint
from hesper_typed.graph.custom import ClearedDispatch, Differentiated, Dispatch, Part
from hesper_typed.graph.node import Node
from hesper_typed.lowering.codegen.elementwise import copy
from hesper_typed.lowering.codegen.template_kernel import Job
from hesper_typed.lowering.ir.layout import element_bytes, spans_segments
from hesper_typed.lowering.ir.plan import Binding, Cost, Launch
from hesper_typed.lowering.ir.registry import lowers, rewrites
from hesper_typed.lowering.ir.target import Target
from hesper_typed.lowering.ir.views import View

_WORD = 4


@rewrites(Differentiated)
@rewrites(Checkpoint)
def _as_its_result(node: Node, target: Target) -> Node:
    assert isinstance(node.op, Differentiated | Checkpoint)
    return node.inputs[node.op.which]


@lowers(Dispatch, has_epilogue=False)
@lowers(ClearedDispatch, has_epilogue=False, updates_first=True)
def _lower_dispatch(job: Job) -> None:
    op = job.node.op
    assert isinstance(op, Dispatch)
    operands = job.operands[1:] if isinstance(op, ClearedDispatch) else job.operands
    inputs = (_input(view, job) for view in operands)
    outputs = (
        Binding(job.output.buffer, offset * _WORD, result.words * _WORD, is_writable=True)
        for offset, result in zip(op.offsets, op.results, strict=False)
    )
    bindings = tuple(next(outputs if is_output else inputs) for is_output in op.are_outputs)
    elements = sum(math.prod(result.shape) for result in op.results)
    cost = Cost(elements, op.flops, sum(binding.nbytes for binding in bindings))
    if op.failure:
        report = job.buffer_map.reports[job.node]
        bindings += (Binding(report, 0, report.nbytes, is_writable=True),)
    job.launches.append(Launch(op.name, op.wgsl, op.parameters, bindings, op.workgroups, cost))


def _input(view: View, job: Job) -> Binding:
    """Binds exactly the view's elements, contiguously, so that `arrayLength` is their number."""
    itemsize = element_bytes(view.dtype)
    if view.size:
        flat = view.reshape((view.size,))
        is_in_order = view.size == 1 or (flat is not None and flat.strides == (1,))
        window = range(view.offset * itemsize, (view.offset + view.size) * itemsize)
        is_split = spans_segments(view.buffer.nbytes, window, job.target)
        if not is_in_order or is_split or window.start % job.target.binding_alignment:
            view = job.copy(view)
        nbytes = -(-view.size * itemsize // _WORD) * _WORD
        return Binding(view.buffer, view.offset * itemsize, nbytes, is_writable=False)
    nothing = job.scratch((0,), view.dtype).buffer
    return Binding(nothing, 0, nothing.nbytes, is_writable=False)


@lowers(Part, has_epilogue=False)
def _lower_part(job: Job) -> None:
    assert isinstance(job.node.op, Part)
    (words,), output = job.operands, job.output
    offset = job.node.op.offset * _WORD // element_bytes(output.dtype)
    part = View(words.buffer, output.dtype, output.shape, output.strides, offset)
    job.launches += copy(part, output.buffer, job.target)
