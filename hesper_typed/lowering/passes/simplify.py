"""Graph simplification: common subexpression elimination, peephole rules and rewrites.

It works on a private copy of the graph, from which empty arrays are eliminated too.
"""

from collections.abc import Hashable, Iterable
from typing import Final

import numpy as np

from hesper_typed.graph import build
from hesper_typed.graph import primitives as p
from hesper_typed.graph.composites import decompose
from hesper_typed.graph.node import Node, in_order
from hesper_typed.lowering.ir.primitives import VIEWS, Pad, Unset
from hesper_typed.lowering.ir.registry import REWRITES
from hesper_typed.lowering.ir.target import Target
from hesper_typed.lowering.passes.liveness import is_leaf
from hesper_typed.shapes.dtypes import DType

_MOST_PARTS: Final = 4
"""A fused `Concat` takes a binding and a branch for each part. A longer one becomes writes."""

_ZERO_IF_AN_OPERAND_IS_EMPTY: Final = (p.Matmul, p.Attention, p.Convolution)


def simplified(order: Iterable[Node], kept: Iterable[Node], target: Target) -> dict[Node, Node]:
    """Maps each node to its simplified copy."""
    simplifier = _Simplifier(target, kept)
    for node in order:
        if is_leaf(node):
            simplifier.add_leaf(node)
        else:
            simplifier.add(node)
    return simplifier.copies


class _Simplifier:
    def __init__(self, target: Target, kept: Iterable[Node]) -> None:
        self.copies: dict[Node, Node] = {}
        self._target = target
        self._kept = set(kept)
        self._distinct: dict[Hashable, Node] = {}

    def add_leaf(self, node: Node) -> None:
        copy = build.placeholder(node.shape, node.dtype) if node.size else _unset(node)
        self.copies[node] = self.copies[copy] = copy

    def add(self, node: Node) -> None:
        operands = tuple([self.copies[operand] for operand in node.inputs])
        if isinstance(node.op, p.Constant):
            copy = _constant(node.op.value, node)
        elif 0 in node.shape:
            copy = _unset(node)
        else:
            key = (node.op, node.shape, node.dtype, *map(_identity, operands))
            if key not in self._distinct:
                fresh = Node(node.op, operands, node.shape, node.dtype)
                self._distinct[key] = self._rewritten(fresh, node in self._kept)
            copy = self._distinct[key]
            if isinstance(copy.op, p.Constant):
                copy = build.constant_like(copy.op.value, copy)
        self.copies[node] = self.copies[copy] = copy

    def _rewritten(self, node: Node, is_kept: bool) -> Node:
        replacement = _simpler(node, is_kept)
        for rewrite in REWRITES.get(type(node.op), ()):
            replacement = replacement or rewrite(node, self._target)
        if replacement is None:
            return node
        for step in in_order([replacement], self.copies.__contains__):
            if step not in self.copies:
                self.add(step)
        return self.copies[replacement]


def _identity(node: Node) -> Hashable:
    """An operand's key for CSE. Equal constants match, but stay two nodes and so two parameters."""
    if isinstance(node.op, p.Constant):
        return repr(node.op.value), node.shape, node.dtype
    return node


def _unset(node: Node) -> Node:
    return Node(Unset(), (), node.shape, node.dtype)


def _constant(value: float, like: Node) -> Node:
    if 0 in like.shape:
        return _unset(like)
    if like.dtype is DType.float16:
        with np.errstate(over="ignore"):
            value = float(np.float16(value))
    return build.constant_like(value, like)


def _simpler(node: Node, is_kept: bool) -> Node | None:
    """The result of the first peephole rule that applies, or None."""
    if not node.inputs:
        return None
    op, first = node.op, node.inputs[0]
    if type(op) in VIEWS and isinstance(first.op, p.Constant):
        return build.constant_like(first.op.value, node)
    if any(0 in operand.shape for operand in node.inputs):
        return _without_empty_operands(node)
    match op:
        case p.Identity():
            return first
        case p.Reshape() if isinstance(first.op, p.Reshape):
            return build.reshape(first.inputs[0], node.shape)
        case p.Permute(axes) if _is_sorted([axis for axis in axes if first.shape[axis] > 1]):
            return build.reshape(first, node.shape)
        case p.WriteSlice(_, steps) if node.inputs[1].shape == node.shape and set(steps) <= {1}:
            return node.inputs[1]
        case p.WriteSlice(starts, steps) if isinstance(first.op, p.Constant):
            # A first small write to a cache should use the kernel that the later ones will.
            if not is_kept or 4 * node.inputs[1].size >= node.size:
                return Node(Pad(starts, steps), node.inputs, node.shape, node.dtype)
        case p.Concat(axis) if len(node.inputs) > _MOST_PARTS:
            return _as_writes(node, axis)
    return None


def _is_sorted(axes: list[int]) -> bool:
    return axes == sorted(axes)


def _without_empty_operands(node: Node) -> Node | None:
    first = node.inputs[0]
    match node.op:
        case p.Reduce(reduction):
            return build.constant_like(int(reduction is p.Reduction.PROD), node)
        case p.WriteSlice() | p.Scatter():
            return first
        case p.Gather(axis):
            # Every index is out of range, and has to be looked at for that to be reported.
            table = build.constant(0, build.replaced(first.shape, axis, 1), first.dtype)
            return build.gather(table, node.inputs[1], axis)
        case p.Attention() if node.inputs[2].size:
            return decompose(node)  # With a head size of 0, every key gets the same weight.
        case op if isinstance(op, _ZERO_IF_AN_OPERAND_IS_EMPTY):
            return build.constant_like(0, node)
    return None


def _as_writes(node: Node, axis: int) -> Node:
    """A `Concat` as one in-place write for each part."""
    result, start = _unset(node), 0
    for part in node.inputs:
        starts = build.replaced((0,) * node.ndim, axis, start)
        result = build.write_slice(result, starts, (1,) * node.ndim, part)
        start += part.shape[axis]
    return result
