"""The state of the WGSL module that a user's function is being compiled to."""

import math
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Final

from hesper_typed.shader.errors import KernelError
from hesper_typed.shader.identifiers import Names
from hesper_typed.shader.program import ZERO, Origin, Parameter, Program, Uniform
from hesper_typed.shapes.dtypes import ANY_DTYPE, DType
from hesper_typed.wgsl import expression as e
from hesper_typed.wgsl.analysis.screening import may_have_barriers
from hesper_typed.wgsl.expression import Expr
from hesper_typed.wgsl.statements import Block, WgslModule
from hesper_typed.wgsl.types import U32, Type

_current: ContextVar["Builder"] = ContextVar("builder")

_MARK: Final = "\0"
"""Until the text is complete, each line ends with this and the index of its Python origin."""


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
    depth: int = 0
    """How many of the device's branches and loops are open."""
    conditions: list[Expr] = field(default_factory=list)
    """The path condition: the tests of the enclosing `if`s."""


class Builder:
    """Emits statements, and records the uniforms, built-ins and features that they use."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.assigning: str | None = None
        """The Python name that the present statement assigns to."""
        self.shader = WgslModule()
        self.names = Names()
        self.shared: dict[str, tuple[str, int]] = {}
        """For each array in workgroup memory, the statement that zeroes `{}`, and its length."""
        self.features: set[str] = set()
        self.workgroup_bytes = 0
        self.ranks: dict[str, int] = {}
        self.functions: dict[Hashable, object] = {}
        self.frame = self._main = Frame(_MarkedBlock(self))
        self._declarations: list[str] = []
        self._origins: list[Origin] = []
        self._uniforms: dict[Uniform, Expr] = {}
        self._builtins: dict[str, Expr] = {}
        self._variables: set[str] = set()

    @property
    def block(self) -> Block:
        return self.frame.block

    @property
    def depth(self) -> int:
        return self.frame.depth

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

    def opaque(self, x: Expr) -> Expr:
        """An optimisation barrier: `x`, but the compiler cannot tell that it is 0 or 1.

        It would turn `y * x` into a choice between `y` and 0, even where `y` is NaN.
        """
        word = e.cast(x, DType.float32) if x.type.is_float else x
        bits = e.bitcast(word, DType.uint32) ^ self.uniform(ZERO, "zero")
        return e.cast(e.bitcast(bits, word.type.dtype), x.type.dtype)

    def where(self, condition: Expr, if_true: object, if_false: object) -> Expr:
        values = e.unify("where", ANY_DTYPE, if_true, if_false)
        chosen = e.where(condition, *values)
        if chosen.type.is_float and {x.value for x in values} == {0, 1}:
            chosen = self.opaque(chosen)
        choices = (if_true, if_false)
        if chosen.type.lanes > 1 or any(isinstance(x, Expr) and not x.retyped for x in choices):
            return chosen

        def retyped(type: Type) -> Expr:
            return self.where(condition, *(e.of_type(x, type, "a choice") for x in choices))

        return replace(chosen, retyped=retyped)

    def builtin(self, builtin: str, hint: str, type: Type) -> Expr:
        if self.frame is not self._main:
            raise KernelError(f"a `shader.function` cannot call `{hint}()`; pass it the value")
        if builtin not in self._builtins:
            self._builtins[builtin] = e.name(self.names.fresh(hint), type)
        return self._builtins[builtin]

    def is_constant(self, value: Expr) -> bool:
        """Whether `value` is a literal, or a name that is never assigned to."""
        return not value.operands and value.template not in self._variables

    def constant(self, value: Expr, hint: str) -> Expr:
        """A snapshot of `value`, which later assignments do not change."""
        return value if self.is_constant(value) else self.block.let(value, hint)

    def is_known_below(self, value: Expr, bound: Expr) -> bool:
        """Whether an open `if` has tested `value < bound`, and neither can have changed."""
        facts = list(self.frame.conditions) if self.is_constant(value) else []
        for fact in facts:
            operands = [operand for operand, _ in fact.operands]
            if fact.template == "{} & {}":
                facts += operands
            elif fact.template == "{} < {}" and operands[0] is value and operands[1] is bound:
                return True
        return False

    def var(self, value: Expr, hint: str) -> Expr:
        """A variable that, like Python's, lasts to the end of the function."""
        if self.depth == 0:
            variable = self.block.var(value, hint)
        else:
            variable = e.name(self.names.fresh(hint), value.type)
            self.block.lines.insert(0, f"    var {variable.template}: {value.type};{self.mark()}")
            self.block.assign(variable, value)
        self._variables.add(variable.template)
        return variable

    @contextmanager
    def controlled(self, statement: AbstractContextManager[None]) -> Iterator[None]:
        """Opens a branch or a loop."""
        self.frame.depth += 1
        with statement:
            yield
        self.frame.depth -= 1

    @contextmanager
    def if_(self, condition: Expr) -> Iterator[None]:
        self.frame.conditions.append(condition)
        with self.controlled(self.block.if_(condition)):
            yield
        self.frame.conditions.pop()

    def else_(self) -> AbstractContextManager[None]:
        return self.controlled(self.block.else_())

    @contextmanager
    def function(self) -> Iterator[Block]:
        """Redirects statements to a new function."""
        outer, self.frame = self.frame, Frame(_MarkedBlock(self))
        yield self.block
        self.shader.functions.append(self.block)
        self.frame = outer

    def finish(
        self, name: str, parameters: tuple[Parameter, ...], workgroup: tuple[int, int, int]
    ) -> Program:
        if self.shared:
            self._clear_workgroup_memory(math.prod(workgroup))
        inputs = [f"@builtin({key}) {x.template}: {x.type}" for key, x in self._builtins.items()]
        if len(inputs) > 1:
            inputs = [*(f"\n    {each}," for each in inputs), "\n"]
        self.block.header = f"@compute @workgroup_size{workgroup}\nfn main({''.join(inputs)})"
        self.shader.functions.append(self.block)
        for declaration in (*self._uniform_declarations(), *self._declarations):
            self.shader.declare(declaration)
        lines = [line.partition(_MARK) for line in self.shader.source().split("\n")]
        origins = {n: self._origins[int(mark)] for n, (_, _, mark) in enumerate(lines, 1) if mark}
        wgsl = "\n".join(text for text, _, _ in lines)
        if may_have_barriers(wgsl):
            _check_barriers(wgsl, origins)
        return Program(
            name,
            wgsl,
            parameters,
            tuple(self._uniforms),
            workgroup,
            self.workgroup_bytes,
            frozenset(self.features | ({"shader-f16"} if self.shader.uses_f16 else set())),
            self.ranks,
            origins,
        )

    def _clear_workgroup_memory(self, invocations: int) -> None:
        """WGSL promises zeros, but wgpu leaves what the last workgroup wrote."""
        first = self.builtin("local_invocation_index", "local_index", U32)
        body, self.block.lines = self.block.lines, []
        for statement, length in self.shared.values():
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


def _check_barriers(wgsl: str, origins: dict[int, Origin]) -> None:
    # Imported here, since most programs never need the parser.
    from hesper_typed.wgsl.analysis.reflection import reflect
    from hesper_typed.wgsl.analysis.uniformity import find_divergence
    from hesper_typed.wgsl.parser import WgslSyntaxError

    try:
        module = reflect(wgsl)
    except WgslSyntaxError:
        return  # Its braces nest too deeply, which the compiler will say at the launch.
    if divergence := find_divergence(module, module.entry_points["main"]):
        raise KernelError(f"{divergence}\n{origins[divergence.line]}")
