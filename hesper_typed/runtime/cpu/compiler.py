"""Instruction selection: each node becomes a view, a kernel call or a folded constant.

Broadcasts are implicit. A value keeps size 1 along such an axis, elementwise kernels work on that
smaller array, and it is expanded only for a consumer that needs every axis.
"""

import functools
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from operator import itemgetter, methodcaller
from typing import Final

import numpy as np

from hesper_typed.graph import primitives as p
from hesper_typed.graph.checkpoints import After, Checkpoint, Fence
from hesper_typed.graph.custom import Differentiated
from hesper_typed.graph.node import Node, in_order
from hesper_typed.graph.quantized import Dequantize
from hesper_typed.runtime.cpu import kernels
from hesper_typed.runtime.cpu.attention import TiledAttention
from hesper_typed.runtime.cpu.buffers import assign_buffers
from hesper_typed.runtime.cpu.elementwise import elementwise_kernel
from hesper_typed.runtime.cpu.ir import Kernel, Kind, Value
from hesper_typed.runtime.cpu.program import Program
from hesper_typed.runtime.cpu.rewrites import rewritten
from hesper_typed.runtime.executor import Array
from hesper_typed.runtime.reference.primitives import slices
from hesper_typed.shapes.dtypes import DType

_MOST_FOLDED_BYTES: Final = 64 << 10
"""A larger constant is computed on each call, so that a program holds little memory."""


def compile_graph(
    inputs: Sequence[Node], outputs: Sequence[Node], dead: Container[Node]
) -> Program:
    """The program that computes `outputs`. It may write to those `inputs` that are `dead`."""
    compiler = _Compiler(inputs)
    given = [compiler.values[node] for node in inputs]
    compiler.emit(outputs)
    results = compiler.exclusive(outputs)
    writable = {value for node, value in zip(inputs, given, strict=True) if node in dead}
    return assign_buffers(given, compiler.code, results, writable)


class _Compiler:
    def __init__(self, inputs: Sequence[Node]) -> None:
        self.values = {node: Value(Kind.INPUT, node.shape, _dtype(node)) for node in inputs}
        self.code: list[Value] = []

    def emit(self, roots: Sequence[Node]) -> None:
        values = self.values
        for node in in_order(roots, values.__contains__):
            if node not in values:
                values[node] = self._select(node)

    def exclusive(self, outputs: Sequence[Node]) -> list[Value]:
        """Dense values that share memory with no input, no constant and no other output."""
        results, claimed = [], set()
        for node in outputs:
            value = self.values[node]
            owner = value.owner
            is_own = owner.kind is Kind.RESULT and not owner.is_weight and owner not in claimed
            if not (is_own and value.is_dense and value.shape == node.shape):
                value = Value(Kind.RESULT, node.shape, value.dtype, kernels.COPY, (value,))
                self.code.append(value)
            claimed.add(value.owner)
            results.append(value)
        return results

    def _select(self, node: Node) -> Value:
        operands = [self.values[operand] for operand in node.inputs]
        if not node.size or any(0 in operand.shape for operand in operands):
            return self._result(node, kernels.reference(node), self._expanded(node))
        if (replacement := rewritten(node)) is not None:
            self.emit([replacement])
            return self.values[replacement]
        match node.op:
            case p.Constant(number):
                array = np.asarray(number).astype(node.dtype.value)
                return _constant(array.reshape((1,) * node.ndim))
            case p.Identity() | p.Expand() | After():
                return operands[0]
            case Checkpoint(which):
                return operands[which]
            case Fence():  # It has had its effect, on the order.
                return _constant(np.zeros((), np.bool_))
            case p.Reshape():
                return self._reshaped(node, operands[0])
            case p.Permute(axes):
                return self._permuted(operands[0], axes)
            case p.Slice(starts, steps):
                index = (*slices(starts, steps, node.shape), ...)
                return self._view(itemgetter(index), self._expanded(node), node.shape)
            case Differentiated(which):
                # The other operands stay, since a bad index among them taints the result.
                chosen = [operands[which], *operands]
                return self._view(_first, chosen, chosen[0].shape, keeps_order=True)
            case p.Elementwise() | p.Cast() | p.Bitcast():
                shape = tuple(map(max, zip(*(x.shape for x in operands), strict=True)))
                return self._result(node, elementwise_kernel(node), operands, shape)
            case p.WriteSlice() | p.Scatter():
                base_and_rest = [operands[0], *self._expanded(node, start=1)]
                return self._result(node, kernels.kernel_for(node), base_and_rest)
            case p.Attention():
                # A mask or bias stays small. Heads come out side by side, as a model joins them.
                operands[:3] = self._expanded(node, stop=3)
                b, heads, t, f = node.shape
                kernel = Kernel(TiledAttention(node))
                joined = self._result(node, kernel, operands, (b, t, heads, f))
                return self._permuted(joined, (0, 2, 1, 3))
            case p.Matmul():
                for operand in operands:
                    operand.owner.is_weight = operand.owner.decoding is not None
        return self._result(node, kernels.kernel_for(node), self._expanded(node))

    def _expanded(self, node: Node, start: int = 0, stop: int | None = None) -> list[Value]:
        """The operands, in their nodes' whole shapes."""
        values = []
        for operand in node.inputs[start:stop]:
            if (value := self.values[operand]).shape != operand.shape:
                expand = functools.partial(np.broadcast_to, shape=operand.shape)
                value = self._view(expand, [value], operand.shape)
            values.append(value)
        return values

    def _reshaped(self, node: Node, x: Value) -> Value:
        (operand,) = node.inputs
        long_axes = [axis for axis, size in enumerate(operand.shape) if size != 1]
        if [operand.shape[axis] for axis in long_axes] == [n for n in node.shape if n != 1]:
            # Only axes of size 1 come and go, which never copies and keeps a broadcast implicit.
            sizes = (x.shape[axis] for axis in long_axes)
            shape, may_copy = tuple(1 if n == 1 else next(sizes) for n in node.shape), False
        elif x.nbytes == x.dtype.itemsize:
            shape, may_copy = (1,) * node.ndim, False
        else:
            (x,) = self._expanded(node)
            shape, may_copy = node.shape, not x.is_dense
        while x.kind is Kind.VIEW and x.is_dense and len(x.operands) == 1:
            (x,) = x.operands  # It has the same elements in the same order.
        if x.shape == shape:
            return x
        reshape = methodcaller("reshape", shape)
        return self._view(reshape, [x], shape, keeps_order=True, may_copy=may_copy)

    def _permuted(self, x: Value, axes: tuple[int, ...]) -> Value:
        shape = tuple(x.shape[axis] for axis in axes)
        moved = [axis for axis in axes if x.shape[axis] != 1]
        transpose = methodcaller("transpose", axes)
        return self._view(transpose, [x], shape, keeps_order=moved == sorted(moved))

    def _view(
        self,
        call: Callable[..., Array],
        operands: Sequence[Value],
        shape: tuple[int, ...],
        *,
        keeps_order: bool = False,
        may_copy: bool = False,
    ) -> Value:
        x = operands[0]
        value = Value(Kind.VIEW, shape, x.dtype, Kernel(call), tuple(operands), base=x.owner)
        value.is_dense, value.may_copy = keeps_order and x.is_dense, may_copy
        if _is_foldable(value):
            return _constant(call(*(operand.constant for operand in operands)))
        self.code.append(value)
        return value

    def _result(
        self,
        node: Node,
        kernel: Kernel,
        operands: Sequence[Value],
        shape: tuple[int, ...] | None = None,
    ) -> Value:
        shape = node.shape if shape is None else shape
        value = Value(Kind.RESULT, shape, _dtype(node), kernel, tuple(operands))
        if _is_foldable(value):
            out = np.empty(shape, value.dtype)
            with suppress(IndexError):  # It is for a read of the result to raise.
                kernel.call(*(operand.constant for operand in operands), out=out)
                return _constant(out)
        if _is_decoding(node) and operands[0].kind is Kind.INPUT:
            value.decoding = node.op, shape
        self.code.append(value)
        return value


def _is_decoding(node: Node) -> bool:
    if isinstance(node.op, p.Cast):
        return (node.inputs[0].dtype, node.dtype) == (DType.float16, DType.float32)
    return isinstance(node.op, Dequantize)


def _is_foldable(value: Value) -> bool:
    is_known = all(operand.kind is Kind.CONSTANT for operand in value.operands)
    return is_known and value.nbytes <= _MOST_FOLDED_BYTES


def _constant(array: Array) -> Value:
    return Value(Kind.CONSTANT, array.shape, array.dtype, constant=array, is_dense=False)


def _first(x: Array, *_: Array) -> Array:
    return x


def _dtype(node: Node) -> "np.dtype[np.generic]":
    return np.dtype(node.dtype.value)
