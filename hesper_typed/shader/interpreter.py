"""Walks a kernel's statements. What depends on the device's values becomes WGSL; the rest runs."""

import ast
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from itertools import count
from typing import Any, Final

from hesper_typed.shader import expression as e
from hesper_typed.shader.arrays import Array, Input, Shape
from hesper_typed.shader.builder import Builder, KernelError, as_condition
from hesper_typed.shader.evaluation import OPERATORS, evaluate
from hesper_typed.shader.expression import Expr
from hesper_typed.shader.invocation import Range
from hesper_typed.shader.loops import CountedLoop
from hesper_typed.shader.program import Origin
from hesper_typed.shader.scope import ChangedInPlace, Scope, root_name
from hesper_typed.shader.types import I32, Type
from hesper_typed.shader.uniformity import Flow

MOST_UNROLLED: Final = 4096
"""Passes of all Python's loops in one function. A compiler takes seconds over more."""


class Source:
    """A function's syntax tree, read when it is decorated: its file may change afterwards."""

    def __init__(self, function: Callable[..., object]) -> None:
        if not inspect.isfunction(function) or function.__name__ == "<lambda>":
            raise KernelError(f"a shader is made from a `def`, not from {function!r}")
        try:
            lines, first = inspect.getsourcelines(function)
        except OSError:
            raise KernelError(
                f"a shader is compiled from its source, and Python has none for "
                f"`{function.__name__}`; define it in a file or a notebook, or use `shader.wgsl`"
            ) from None
        # Indented code is parsed under an `if`, which keeps its columns for tracebacks.
        is_indented = lines[0][0].isspace()
        module = ast.parse("if True:\n" * is_indented + "".join(lines))
        ast.increment_lineno(module, first - 1 - is_indented)
        self.tree = next(node for node in ast.walk(module) if isinstance(node, ast.FunctionDef))
        self.function = function
        self.origin = Origin(function.__code__.co_filename, self.tree.lineno)

    def outer_names(self) -> dict[str, Any]:
        return self.function.__globals__ | dict(inspect.getclosurevars(self.function).nonlocals)

    def hints(self) -> dict[str, Any]:
        return inspect.get_annotations(self.function, globals=self.outer_names(), eval_str=True)


class _Jump(Enum):
    """Why the rest of a block is skipped."""

    BREAK = auto()
    CONTINUE = auto()
    ON_DEVICE = auto()


@dataclass
class _Loop:
    depth: int
    flow: Flow | None
    """Staying in the loop, if it is the device's and not unrolled."""
    counted: CountedLoop | None = None

    def is_left_at(self, reached: Flow, *, for_good: bool) -> None:
        if self.flow is not None:
            self.flow.sources.append(reached)
        if self.counted is not None:
            self.counted.may_end_early |= for_good


def _continues(counter: str, step: Expr) -> str:
    """The condition of a loop like Python's `range`, with `{1}` for its stop and `{2}` its step."""
    up, down = f"{counter} < {{1}}", f"{counter} > {{1}}"
    if step.value is not None:
        return up if step.value > 0 else down
    return f"({{2}} > 0 && {up}) || ({{2}} < 0 && {down})" if step.type == I32 else up


class Interpreter:
    """Writes one function's body. `returned` gathers what its result depends on."""

    def __init__(self, builder: Builder, source: Source, result: Type | None = None) -> None:
        self.returned = Flow()
        self._builder = builder
        self._source = source
        self._result = result
        self._scope = Scope(builder, source.tree, source.outer_names())
        self._loops: list[_Loop] = []
        self._passes = count(1)

    def run(self, arguments: Mapping[str, object]) -> None:
        for name, value in arguments.items():
            self._scope.define_parameter(name, value)
        self._run(self._source.tree.body)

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
                return self._leave_pass(node)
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

    def _assignment(self, targets: Sequence[ast.expr], source: ast.expr) -> None:
        self._builder.assigning = targets[0].id if isinstance(targets[0], ast.Name) else None
        value = self._evaluate(source)
        self._builder.assigning = None
        if len(targets) > 1:
            value = self._scope.frozen(value, "value")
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
        if isinstance(container, ChangedInPlace):
            self._scope.update(container[index], value, root_name(target))
        elif isinstance(container, Array | Input):
            container[index] = value  # type: ignore[index]  # An `Input` says why it cannot.
        else:
            raise KernelError(
                f"cannot assign to an item of `{root_name(target)}`: only an `Output`, an array "
                "and a list of the device's values, such as `[f32(0)] * 4`, take that"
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
        if isinstance(holds, Expr):
            raise KernelError("a device cannot raise; `assert` only of Python's own values")
        if not holds:
            raise AssertionError(self._evaluate(message) if message else ast.unparse(test))

    def _if(self, node: ast.If) -> _Jump | None:
        condition = self._evaluate(node.test)
        if not isinstance(condition, Expr):
            return self._run(node.body if condition else node.orelse)
        with self._builder.if_(as_condition(condition)), self._scope.block():
            self._run(node.body)
        if node.orelse:
            with self._builder.else_(condition), self._scope.block():
                self._run(node.orelse)
        return None

    def _for(self, node: ast.For) -> _Jump | None:
        items = self._evaluate(node.iter)
        if not isinstance(items, Range):
            if type(items) in (list, tuple):
                items = self._scope.frozen(items, root_name(node.target))
            return self._unroll(node, self._bound_in_turn(node.target, items))
        builder, frozen = self._builder, self._scope.frozen
        start, stop, step = items.start, frozen(items.stop, "stop"), frozen(items.step, "step")
        flow = builder.flow_of(start, stop, step)
        i = builder.names.fresh(root_name(node.target))
        header = f"for (var {i} = {{0}}; {_continues(i, step)}; {i} += {{2}})"
        outer = next((loop.counted for loop in reversed(self._loops) if loop.counted), None)
        counted = CountedLoop((start, stop, step), outer, not builder.is_sure_to_run())
        builder.loops.append(counted)
        with self._device_loop(builder.block.nested(header, start, stop, step), flow, counted):
            self._store(node.target, builder.named(i, start.type, flow), self._scope.define)
            self._run(node.body)
        return None

    def _bound_in_turn(self, target: ast.expr, items: Iterable[object]) -> Iterator[None]:
        for item in items:
            self._store(target, item, self._scope.define)
            yield

    def _while(self, node: ast.While) -> _Jump | None:
        return self._unroll(node, self._passes_of(node))

    def _passes_of(self, node: ast.While) -> Iterator[None]:
        """Unrolls while Python decides. `while True` and the rest are left to the device."""
        builder = self._builder
        while True:
            before = len(builder.block.lines)
            condition = self._evaluate(node.test)
            if isinstance(condition, Expr) or (condition and isinstance(node.test, ast.Constant)):
                break
            if not condition:
                return
            yield
        del builder.block.lines[before:]
        flow = Flow()
        with self._device_loop(builder.block.nested("loop"), flow):
            if isinstance(condition := self._evaluate(node.test), Expr):
                flow.sources.append(builder.flow_of(condition))
                builder.block.line("if {} {{ break; }}", ~as_condition(condition))
            self._run(node.body)

    def _unroll(self, node: ast.For | ast.While, passes: Iterator[None]) -> _Jump | None:
        for _ in passes:
            if next(self._passes) > MOST_UNROLLED:
                raise KernelError(
                    f"Python's loops are unrolled, and these pass {MOST_UNROLLED} times; "
                    "loop on the device with `shader.range`"
                )
            self._loops.append(_Loop(self._builder.depth, None))
            jump = self._run(node.body)
            self._loops.pop()
            if jump in (_Jump.BREAK, _Jump.ON_DEVICE):
                return None if jump is _Jump.BREAK else jump
        return None

    @contextmanager
    def _device_loop(
        self,
        statement: AbstractContextManager[None],
        flow: Flow,
        counted: CountedLoop | None = None,
    ) -> Iterator[None]:
        with self._builder.controlled(statement, flow), self._scope.block():
            self._loops.append(_Loop(self._builder.depth, flow, counted))
            yield
            self._loops.pop()

    def _leave_pass(self, node: ast.Break | ast.Continue) -> _Jump:
        loop, word = self._loops[-1], ast.unparse(node)
        if loop.flow is not None:
            loop.is_left_at(self._builder.control(), for_good=isinstance(node, ast.Break))
            self._builder.block.line(f"{word};")
            return _Jump.ON_DEVICE
        if loop.depth != self._builder.depth:
            raise KernelError(
                f"the device cannot `{word}` a loop that is unrolled; loop over `shader.range`"
            )
        return _Jump.BREAK if isinstance(node, ast.Break) else _Jump.CONTINUE

    def _return(self, value: object) -> _Jump:
        builder = self._builder
        if self._result is None and value is not None:
            raise KernelError("this function returns nothing; store the value in an `Output`")
        result = self._result and e.of_type(value, self._result, "the result")
        reached = builder.control()
        if result is not None:
            self.returned.sources += [reached, builder.flow_of(result)]
        builder.frame.returns.append(reached)
        for loop in self._loops:
            loop.is_left_at(reached, for_good=True)
        builder.block.return_(result)
        return _Jump.ON_DEVICE
