"""The state of the shader that is being built from a user's function."""

import math
import re
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Final

from hesper_typed.shader import expression as e
from hesper_typed.shader.block import Block, Shader, parts_of
from hesper_typed.shader.expression import Expr
from hesper_typed.shader.loops import CountedLoop, Loops
from hesper_typed.shader.names import Names
from hesper_typed.shader.program import Origin, Parameter, Program, Uniform
from hesper_typed.shader.types import BOOL, U32, Type
from hesper_typed.shader.uniformity import Flow
from hesper_typed.shapes.errors import DTypeError

_current: ContextVar["Builder"] = ContextVar("builder")

_MARK: Final = "\0"
"""Until the text is complete, each line ends with this and the number of its origin."""


class KernelError(TypeError):
    """A kernel's Python is not something that a device can run."""


def current() -> "Builder":
    if (builder := _current.get(None)) is None:
        raise KernelError("this belongs in a function that is decorated with `shader.compute`")
    return builder


class _MarkedBlock(Block):
    def __init__(self, builder: "Builder") -> None:
        super().__init__(builder.shader, "")
        self._builder = builder

    def fresh_name(self, hint: str) -> str:
        return self._builder.names.fresh(hint)

    def line(self, template: str, *values: Expr) -> None:
        super().line(template, *values)
        self.lines[-1] += self._builder.mark()


@dataclass
class Frame:
    """One WGSL function."""

    block: Block
    controls: list[Flow]
    """Reaching the function, and then each branch and loop that is open."""
    returns: list[Flow] = field(default_factory=list)
    """Reaching each `return` so far."""
    conditions: list[Expr] = field(default_factory=list)
    """Those of the `if`s that are open."""


class Builder:
    """Writes statements, and notes what the shader needs and what each value depends on."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.assigning: str | None = None
        """The Python name that the present statement assigns to."""
        self.shader = Shader()
        self.names = Names()
        self.to_clear: list[tuple[str, int]] = []
        """For each array in workgroup memory, the statement that zeroes `{}`, and its length."""
        self.features: set[str] = set()
        self.workgroup_bytes = 0
        self.ranks: dict[str, int] = {}
        self.functions: dict[Hashable, object] = {}
        self.loops: list[CountedLoop] = []
        self.frame = self._main = Frame(_MarkedBlock(self), [Flow()])
        self._declarations: list[str] = []
        self._origins: list[Origin] = []
        self._uniforms: dict[Uniform, Expr] = {}
        self._builtins: dict[str, Expr] = {}
        self._flows: dict[str, Flow] = {}
        self._variables: set[str] = set()
        self._constants: dict[str, Expr] = {}
        self._barriers: list[tuple[Flow, Origin]] = []

    @property
    def block(self) -> Block:
        return self.frame.block

    @property
    def depth(self) -> int:
        """How many of the device's branches and loops are open in this function."""
        return len(self.frame.controls) - 1

    @contextmanager
    def building(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def mark(self) -> str:
        self._origins.append(self.origin)
        return f"{_MARK}{len(self._origins) - 1}"

    def declare(self, text: str) -> None:
        self._declarations.append(text + self.mark())

    def uniform(self, uniform: Uniform, hint: str, type: Type = U32) -> Expr:
        if uniform not in self._uniforms:
            self._uniforms[uniform] = e.name(f"parameters.{self.names.fresh(hint)}", type)
        return self._uniforms[uniform]

    def builtin(self, builtin: str, hint: str, type: Type, *, varies: bool) -> Expr:
        if self.frame is not self._main:
            raise KernelError(f"a `shader.function` cannot call `{hint}()`; pass it the value")
        if builtin not in self._builtins:
            flow = Flow(varying=f"`{hint}()`" if varies else None)
            self._builtins[builtin] = self.named(self.names.fresh(hint), type, flow)
        return self._builtins[builtin]

    def named(self, identifier: str, type: Type, flow: Flow) -> Expr:
        self._flows[identifier] = flow
        return e.name(identifier, type)

    def flow_of(self, *values: Expr) -> Flow:
        parts = (part.template for part in parts_of(values))
        return Flow(self._flows[part] for part in parts if part in self._flows)

    def is_constant(self, value: Expr) -> bool:
        """Whether `value` is a literal, or a name that is never assigned to."""
        return not value.operands and value.template not in self._variables

    def is_known_below(self, value: Expr, bound: Expr) -> bool:
        """Whether an open `if` has tested `value < bound`, and neither can have changed."""
        wanted = [id(value), id(bound)]
        return self.is_constant(value) and any(
            condition.template == "{} < {}" and [id(x) for x, _ in condition.operands] == wanted
            for condition in self.frame.conditions
        )

    def is_sure_to_run(self) -> bool:
        """Whether the present line is in the shader's own function, under no `if` or `return`."""
        return self.frame is self._main and not self.frame.conditions and not self.frame.returns

    def control(self) -> Flow:
        """Reaching the present line."""
        return Flow((*self.frame.controls, *self.frame.returns))

    def let(self, value: Expr, hint: str, varying: str | None = None) -> Expr:
        flow = Flow([self.flow_of(value)], varying)
        identifier = self.block.let(value, hint).template
        if value.type.is_integer:
            self._constants[identifier] = value
        return self.named(identifier, value.type, flow)

    def var(self, value: Expr, hint: str) -> Expr:
        """A variable that, like Python's, lasts to the end of the function."""
        if self.depth == 0:
            identifier = self.block.var(value, hint).template
            self._variables.add(identifier)
            return self.named(identifier, value.type, self.flow_of(value))
        identifier = self.names.fresh(hint)
        self.block.lines.insert(0, f"    var {identifier}: {value.type};{self.mark()}")
        variable = self.named(identifier, value.type, Flow())
        self.assign(variable, value)
        return variable

    def assign(self, variable: Expr, value: Expr) -> None:
        self._variables.add(variable.template)
        self._flows[variable.template].sources += [self.flow_of(value), self.control()]
        self.block.assign(variable, value)

    def barrier(self, function: str) -> None:
        self._barriers.append((self.control(), self.origin))
        self.block.line(f"{function}();")

    @contextmanager
    def controlled(self, statement: AbstractContextManager[None], flow: Flow) -> Iterator[None]:
        """Opens a branch or a loop, whose lines are reached or not according to `flow`."""
        self.frame.controls.append(flow)
        with statement:
            yield
        self.frame.controls.pop()

    def if_(self, condition: Expr) -> AbstractContextManager[None]:
        return self._branch(self.block.if_(condition), condition)

    def else_(self, condition: Expr) -> AbstractContextManager[None]:
        return self._branch(self.block.else_(), ~condition)

    @contextmanager
    def _branch(self, statement: AbstractContextManager[None], condition: Expr) -> Iterator[None]:
        self.frame.conditions.append(condition)
        with self.controlled(statement, self.flow_of(condition)):
            yield
        self.frame.conditions.pop()

    @contextmanager
    def function(self, reached: Flow) -> Iterator[Block]:
        """Writes another function meanwhile."""
        outer, self.frame = self.frame, Frame(_MarkedBlock(self), [reached])
        yield self.block
        self.shader.functions.append(self.block)
        self.frame = outer

    def finish(
        self, name: str, parameters: tuple[Parameter, ...], workgroup: tuple[int, int, int]
    ) -> Program:
        self._check_barriers()
        if self.to_clear:
            self._clear_workgroup_memory(math.prod(workgroup))
        inputs = [f"@builtin({key}) {x.template}: {x.type}" for key, x in self._builtins.items()]
        if len(inputs) > 1:
            inputs = [*(f"\n    {each}," for each in inputs), "\n"]
        self.block.header = f"@compute @workgroup_size{workgroup}\nfn main({''.join(inputs)})"
        self.shader.functions.append(self.block)
        for declaration in (*self._uniform_declarations(), *self._declarations):
            self.shader.declare(declaration)
        marked = self.shader.source()
        lines = enumerate((line.partition(_MARK)[2] for line in marked.split("\n")), 1)
        return Program(
            name,
            re.sub(rf"{_MARK}\d+", "", marked),
            parameters,
            tuple(self._uniforms),
            workgroup,
            self.workgroup_bytes,
            frozenset(self.features | ({"shader-f16"} if self.shader.uses_f16 else set())),
            self.ranks,
            {number: self._origins[int(mark)] for number, mark in lines if mark},
            self._counted_loops(),
        )

    def _counted_loops(self) -> Loops | None:
        ids = [
            x.template
            for builtin, x in self._builtins.items()
            if builtin.endswith(("_id", "_index"))
        ]
        uniforms = [word.template for word in self._uniforms.values()]
        return Loops(self.loops, self._constants, ids, uniforms) if self.loops else None

    def _clear_workgroup_memory(self, invocations: int) -> None:
        """WGSL promises zeros, but wgpu leaves what the last workgroup wrote."""
        first = self.builtin("local_invocation_index", "local_index", U32, varies=True)
        body, self.block.lines = self.block.lines, []
        for statement, length in self.to_clear:
            with self.block.for_(first, length, invocations, "cleared") as position:
                self.block.line(statement, position)
        self.block.line("workgroupBarrier();")
        self.block.lines += body

    def _uniform_declarations(self) -> Iterator[str]:
        if self._uniforms:
            yield "struct Parameters {"
            for word in self._uniforms.values():
                yield f"    {word.template.removeprefix('parameters.')}: {word.type},"
            yield "}\n@group(0) @binding(0) var<uniform> parameters: Parameters;"

    def _check_barriers(self) -> None:
        for reached, origin in self._barriers:
            if cause := reached.cause_of_variation():
                raise divergent_barrier(cause, str(origin))


def divergent_barrier(cause: str, line: str) -> KernelError:
    return KernelError(
        "a barrier is under non-uniform control flow: every invocation of a workgroup "
        f"has to reach it, but a branch, loop or `return` depends on {cause}\n{line}"
    )


def as_condition(value: Expr) -> Expr:
    if value.type != BOOL:
        hint = "compare it with 0" if value.type.lanes == 1 else "use `shader.any` or `shader.all`"
        raise DTypeError(f"a condition is a bool, not {value.type}", hint)
    return value
