"""Partial evaluation of a shader's statements: those on device values become WGSL, others run."""

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from itertools import count
from typing import Any, Final

from hesper_typed.shader.arrays import Array, Input, Shape
from hesper_typed.shader.builder import Builder
from hesper_typed.shader.builtins import Range
from hesper_typed.shader.errors import KernelError
from hesper_typed.shader.expressions import OPERATORS, as_condition, evaluate
from hesper_typed.shader.operators import Value, unwrap, wrap
from hesper_typed.shader.program import Origin
from hesper_typed.shader.scope import MutableList, Scope, as_bound, can_freeze, root_name
from hesper_typed.shader.source import Source
from hesper_typed.wgsl import expression as e
from hesper_typed.wgsl.expression import Expr
from hesper_typed.wgsl.types import I32, Type

MAX_UNROLLED: Final = 4096
"""Iterations of all the unrolled loops in one function. A compiler takes seconds over more."""


class _Jump(Enum):
    """Why the rest of a block is skipped."""

    BREAK = auto()
    CONTINUE = auto()
    ON_DEVICE = auto()


@dataclass
class _Loop:
    depth: int
    is_unrolled: bool
    has_break: bool = False


def _loop_condition(counter: str, step: Expr) -> str:
    """The condition of a loop like Python's `range`, with `{1}` for its stop and `{2}` its step."""
    up, down = f"{counter} < {{1}}", f"{counter} > {{1}}"
    if step.value is not None:
        return up if step.value > 0 else down
    # A step of 0 makes no iterations, where it would hang the device.
    rising = f"{{2}} > 0 && {up}"
    return f"({rising}) || ({{2}} < 0 && {down})" if step.type == I32 else rising


class Interpreter:
    """Writes one function's body."""

    def __init__(self, builder: Builder, source: Source, result: Type | None = None) -> None:
        self._builder = builder
        self._source = source
        self._result = result
        self._scope = Scope(builder, source.tree, source.outer_names())
        self._loops: list[_Loop] = []
        self._iterations = count(1)

    def run(self, arguments: Mapping[str, object]) -> None:
        for name, value in arguments.items():
            self._scope.define_parameter(name, value)
        jump, block = self._run(self._source.tree.body), self._builder.block
        if self._result is not None and jump is None:
            raise KernelError(f"`{self._source.tree.name}` can end without returning its result")
        if self._result is not None and not block.lines[-1].lstrip().startswith("return"):
            block.line(f"return {self._result}();")  # wgpu wants one even after an endless loop.

    def _run(self, statements: Sequence[ast.stmt]) -> _Jump | None:
        builder = self._builder
        outer = builder.origin
        jump = None
        for statement in statements:
            builder.origin = Origin(self._source.origin.filename, statement.lineno)
            if jump := self._statement(statement):
                break
        builder.origin = outer
        return jump

    def _statement(self, node: ast.stmt) -> _Jump | None:
        match node:
            case ast.Expr(value):
                self._evaluate(value)
            case ast.Assign(targets, value):
                self._assignment(targets, value)
            case ast.AnnAssign(target, _, value) if value is not None:
                self._assignment([target], value)
            case ast.AugAssign():
                self._augment(node)
            case ast.If():
                return self._if(node)
            case ast.For(orelse=[]):
                return self._for(node)
            case ast.While(orelse=[]):
                return self._while(node)
            case ast.Break() | ast.Continue():
                return self._break_or_continue(node)
            case ast.Return(value):
                return self._return(value and self._evaluate(value))
            case ast.Assert(test, message):
                self._assert(test, message)
            case ast.Pass() | ast.AnnAssign():
                pass
            case _:
                words = "a loop's `else`" if isinstance(node, ast.For | ast.While) else None
                raise KernelError(f"a kernel cannot use {words or ast.unparse(node).split()[0]!r}")
        return None

    def _evaluate(self, node: ast.expr) -> Any:
        try:
            return evaluate(node, self._source.origin.filename, self._scope.values)
        except AttributeError as error:
            if not (isinstance(error.obj, tuple) and hasattr(list, error.name or "")):
                raise
            raise KernelError("a kernel's lists have fixed lengths; use a comprehension") from None
        except NameError as error:
            if not self._scope.is_local(error.name):
                raise
            raise KernelError(
                f"`{error.name}` has no value here; what is first set under a branch or loop of "
                f"the device ends with it, so start it earlier, as in `{error.name} = f32(0)`"
            ) from None

    def _evaluate_frozen(self, node: ast.expr) -> Any:
        """A value that later assignments to the variables in it will not change."""
        before = len(self._builder.block.lines)
        value = self._evaluate(node)
        names = [each.id for each in ast.walk(node) if isinstance(each, ast.Name)]
        if can_freeze(value) or isinstance(value, Range) or not self._scope.has_variable(names):
            return value
        del self._builder.block.lines[before:]
        with self._scope.freezing(names):
            return self._evaluate(node)

    def _assignment(self, targets: Sequence[ast.expr], source: ast.expr) -> None:
        self._builder.assigning = targets[0].id if isinstance(targets[0], ast.Name) else None
        value = self._evaluate_frozen(source)
        self._builder.assigning = None
        if len(targets) > 1:
            value = as_bound(self._scope.frozen(value, "value"))
        for target in targets:
            self._store(target, value, self._scope.assign)

    def _store(self, target: ast.expr, value: Any, bind: Callable[[str, object], None]) -> None:
        match target:
            case ast.Name(name):
                bind(name, value)
            case ast.Subscript(container, index):
                self._store_item(target, self._evaluate(container), self._evaluate(index), value)
            case ast.Tuple(parts) | ast.List(parts):
                items = value._unpacked(len(parts)) if isinstance(value, Shape) else list(value)
                if len(items) != len(parts):
                    raise ValueError(f"cannot unpack {len(items)} values into {len(parts)}")
                # All are read before any is stored, as in `a, b = b, a + b`.
                items = list(map(self._scope.frozen, items, map(root_name, parts)))
                for part, item in zip(parts, items, strict=True):
                    self._store(part, item, bind)
            case _:
                raise KernelError(f"a kernel cannot assign to `{ast.unparse(target)}`")

    def _store_item(self, target: ast.expr, container: Any, index: Any, value: object) -> None:
        if isinstance(container, MutableList):
            self._scope.update(container[index], value, root_name(target))
        elif isinstance(container, Array | Input):
            container[index] = value  # type: ignore[index]  # An `Input` says why it cannot.
        else:
            raise KernelError(
                f"cannot assign to an item of `{root_name(target)}`: only an `Output` or an array, "
                "as in `tile[y, x]`, and a list of values, such as `[f32(0)] * 4`, take that"
            )

    def _augment(self, node: ast.AugAssign) -> None:
        combine, target = OPERATORS[type(node.op)], node.target
        if isinstance(target, ast.Subscript):
            container, index = self._evaluate(target.value), self._evaluate(target.slice)
            value = combine(container[index], self._evaluate(node.value))
            self._store_item(target, container, index, value)
        else:
            old = self._evaluate(ast.copy_location(ast.Name(root_name(target), ast.Load()), node))
            self._store(target, combine(old, self._evaluate(node.value)), self._scope.assign)

    def _assert(self, test: ast.expr, message: ast.expr | None) -> None:
        holds = self._evaluate(test)
        if isinstance(holds, Value):
            raise KernelError("a device cannot raise; `assert` only of Python's own values")
        if not holds:
            raise AssertionError(self._evaluate(message) if message else ast.unparse(test))

    def _if(self, node: ast.If) -> _Jump | None:
        condition = self._evaluate(node.test)
        if not isinstance(condition, Value):
            return self._run(node.body if condition else node.orelse)
        with self._builder.if_(as_condition(condition)), self._scope.block():
            jump = self._run(node.body)
        if not node.orelse:
            return None
        with self._builder.else_(), self._scope.block():
            return self._run(node.orelse) and jump

    def _for(self, node: ast.For) -> _Jump | None:
        items = self._evaluate_frozen(node.iter)
        if isinstance(items, Range):
            self._for_on_device(node, items)
            return None
        for item in self._scope.frozen(items, root_name(node.target)):
            self._store(node.target, item, self._scope.define)
            if jump := self._unrolled_iteration(node.body):
                return None if jump is _Jump.BREAK else jump
        return None

    def _for_on_device(self, node: ast.For, bounds: Range) -> None:
        builder = self._builder
        stop, step = builder.constant(bounds.stop, "stop"), builder.constant(bounds.step, "step")
        i = builder.names.fresh(root_name(node.target))
        header = f"for (var {i} = {{0}}; {_loop_condition(i, step)}; {i} += {{2}})"
        with self._device_loop(builder.block.nested(header, bounds.start, stop, step)):
            self._store(node.target, wrap(e.name(i, step.type)), self._scope.define)
            self._run(node.body)

    def _while(self, node: ast.While) -> _Jump | None:
        """Unrolls while the condition is a Python value. `while True` is a device loop."""
        lines = self._builder.block.lines
        while True:
            before = len(lines)
            holds = self._evaluate(node.test)
            if isinstance(holds, Value) or (holds and isinstance(node.test, ast.Constant)):
                del lines[before:]
                return self._while_on_device(node)
            if not holds:
                return None
            if jump := self._unrolled_iteration(node.body):
                return None if jump is _Jump.BREAK else jump

    def _while_on_device(self, node: ast.While) -> _Jump | None:
        block = self._builder.block
        with self._device_loop(block.nested("loop")) as loop:
            if isinstance(condition := self._evaluate(node.test), Value):
                loop.has_break = True
                block.line("if {} {{ break; }}", ~as_condition(condition))
            self._run(node.body)
        return None if loop.has_break else _Jump.ON_DEVICE

    def _unrolled_iteration(self, body: Sequence[ast.stmt]) -> _Jump | None:
        """Gives the jump that ends the loop, if there is one."""
        if next(self._iterations) > MAX_UNROLLED:
            raise KernelError(
                f"Python's loops are unrolled, and these pass {MAX_UNROLLED} times; "
                "loop on the device with `shader.range`"
            )
        self._loops.append(_Loop(self._builder.depth, is_unrolled=True))
        jump = self._run(body)
        self._loops.pop()
        return None if jump is _Jump.CONTINUE else jump

    @contextmanager
    def _device_loop(self, statement: AbstractContextManager[None]) -> Iterator[_Loop]:
        with self._builder.controlled(statement), self._scope.block():
            self._loops.append(_Loop(self._builder.depth, is_unrolled=False))
            yield self._loops[-1]
            self._loops.pop()

    def _break_or_continue(self, node: ast.Break | ast.Continue) -> _Jump:
        loop, word = self._loops[-1], ast.unparse(node)
        loop.has_break |= isinstance(node, ast.Break)
        if not loop.is_unrolled:
            self._builder.block.line(f"{word};")
            return _Jump.ON_DEVICE
        if loop.depth != self._builder.depth:
            raise KernelError(
                f"the device cannot `{word}` a loop that is unrolled; loop over `shader.range`"
            )
        return _Jump.BREAK if isinstance(node, ast.Break) else _Jump.CONTINUE

    def _return(self, value: object) -> _Jump:
        if self._result is None and value is not None:
            raise KernelError(
                "this function returns nothing; store the value in an `Output`, "
                "or annotate the result of a `shader.function`"
            )
        result = self._result and e.of_type(unwrap(value), self._result, "the result")
        self._builder.block.return_(result)
        return _Jump.ON_DEVICE
