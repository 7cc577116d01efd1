"""Builders of WGSL text: a `WgslModule`, and a `Block` for the body of each of its functions."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Final

from hesper_typed.shapes.dtypes import ANY_DTYPE, INTEGER, DType
from hesper_typed.shapes.errors import DTypeError
from hesper_typed.wgsl.expression import Expr, Operand, Precedence, name, unify
from hesper_typed.wgsl.library import Helper
from hesper_typed.wgsl.types import BOOL, U32

_INDENT: Final = "    "
_MAX_OPERAND_LENGTH: Final = 72
"""Longer text gets a `let`, which keeps lines readable and nesting within a compiler's limit."""


class WgslModule:
    """Declarations, the helpers that its functions call, and the functions."""

    def __init__(self) -> None:
        self.uses_f16 = False
        self._declarations: list[str] = []
        self._helpers: dict[str, Helper] = {}
        self.functions: list[Block] = []

    def declare(self, text: str) -> None:
        """Adds text at module scope: a struct, a binding or a whole template."""
        self._declarations.append(text)

    def include(self, helper: Helper) -> None:
        """Adds a helper and those that it needs, unless they are there."""
        if helper.name not in self._helpers:
            for needed in helper.needs:
                self.include(needed)
            self._helpers[helper.name] = helper

    def function(self, header: str) -> "Block":
        """Starts a function. `header` is all that comes before its opening brace."""
        self.functions.append(Block(self, header))
        return self.functions[-1]

    def source(self) -> str:
        """The module's text. It enables `f16` if an expression had that type."""
        sections = (
            "enable f16;" if self.uses_f16 else "",
            "\n".join(self._declarations),
            *(helper.source for helper in self._helpers.values()),
            *(function.source() for function in self.functions),
        )
        return "\n\n".join(section for section in sections if section) + "\n"


class Block:
    """A function's statements. An expression is evaluated by each statement that uses it."""

    def __init__(self, shader: WgslModule, header: str) -> None:
        self.shader = shader
        self.lines: list[str] = []
        self.header = header
        self._depth = 1
        self._taken: set[str] = set()
        self._last_suffix: Counter[str] = Counter()

    def source(self) -> str:
        return "\n".join((f"{self.header} {{", *self.lines, "}"))

    def fresh_name(self, hint: str) -> str:
        """`hint`, with a number if this function has used it."""
        candidate = hint
        while candidate in self._taken:
            self._last_suffix[hint] += 1
            candidate = f"{hint}{self._last_suffix[hint]}"
        self._taken.add(candidate)
        return candidate

    def line(self, template: str, *values: Expr) -> None:
        """Any statement, with `{}` for each value: `line("atomicAdd(&total, {});", x)`."""
        text = template.format(*self._render(values)) if values else template
        self.lines.append(_INDENT * self._depth + text)

    def let(self, value: Expr, hint: str = "v") -> Expr:
        """Evaluates `value` here, once."""
        return self._declare("let", value, hint)

    def var(self, value: Expr, hint: str = "v") -> Expr:
        """A variable that starts as `value`, for `assign`."""
        return self._declare("var", value, hint)

    def assign(self, target: Expr, value: Operand) -> None:
        """Stores to a `var`, or to the place that a `load` reads."""
        _, value = unify("=", ANY_DTYPE, target, value)
        if value.type != target.type:
            raise DTypeError(f"cannot store {value.type} in {target.type}")
        self.line(target.template + " = {};", *(operand for operand, _ in target.operands), value)

    def return_(self, value: Expr | None = None) -> None:
        if value is None:
            self.line("return;")
        else:
            self.line("return {};", value)

    @contextmanager
    def nested(self, header: str, *values: Expr) -> Iterator[None]:
        """Any compound statement: `nested("loop")`."""
        self.line(f"{header} {{{{" if values else f"{header} {{", *values)
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def if_(self, condition: Expr) -> AbstractContextManager[None]:
        if condition.type != BOOL:
            raise DTypeError(f"a condition is a bool, not {condition.type}")
        return self.nested("if {}", condition)

    def else_(self) -> AbstractContextManager[None]:
        """Follows an `if_` directly."""
        self.lines.pop()
        return self.nested("} else")

    @contextmanager
    def for_(
        self, start: Operand, stop: Operand, step: Operand = 1, hint: str = "i"
    ) -> Iterator[Expr]:
        """Counts up as `range` does, in `u32` unless a bound is an `i32`."""
        bounds: list[Operand] = [start, stop, step]
        if not any(isinstance(bound, Expr) for bound in bounds):
            bounds.append(name("", U32))
        first, end, stride, *_ = unify("range", INTEGER, *bounds)
        counter = self.fresh_name(hint)
        header = f"for (var {counter} = {{}}; {counter} < {{}}; {counter} += {{}})"
        if end.precedence < Precedence.SUM:
            end = self.let(end, "end")
        with self.nested(header, first, end, stride):
            yield name(counter, first.type)

    def _declare(self, keyword: str, value: Expr, hint: str) -> Expr:
        (text,) = self._render((value,))
        return name(self._bind(keyword, text, hint), value.type)

    def _bind(self, keyword: str, text: str, hint: str) -> str:
        identifier = self.fresh_name(hint)
        self.line(f"{keyword} {identifier} = {text};")
        return identifier

    def _render(self, roots: Sequence[Expr]) -> list[str]:
        """The text of each root, after a `let` for each common or long subexpression."""
        ordered, uses = _postorder(roots)
        texts: dict[int, tuple[str, Precedence]] = {}
        for part in ordered:
            if part.helper is not None:
                self.shader.include(part.helper)
            if part.type.dtype is DType.float16:
                self.shader.uses_f16 = True
            text, precedence = part.template, part.precedence
            if part.operands:
                text = text.format(*(_bracket(*texts[id(x)], least) for x, least in part.operands))
                count = uses[id(part)]
                if count > 1 or (count and len(text) > _MAX_OPERAND_LENGTH):
                    text, precedence = self._bind("let", text, "t"), Precedence.ATOM
            texts[id(part)] = text, precedence
        return [texts[id(root)][0] for root in roots]


def _bracket(text: str, precedence: Precedence, least: Precedence) -> str:
    return text if precedence >= least else f"({text})"


def _postorder(roots: Sequence[Expr]) -> tuple[list[Expr], dict[int, int]]:
    """Each subexpression after its operands, and its use count by `id`."""
    ordered: list[Expr] = []
    uses: dict[int, int] = {}
    stack = [(root, 0, False) for root in reversed(roots)]
    while stack:
        part, use, operands_done = stack.pop()
        if operands_done:
            ordered.append(part)
        elif id(part) in uses:
            uses[id(part)] += use
        else:
            uses[id(part)] = use
            stack.append((part, 0, True))
            stack.extend((operand, 1, False) for operand, _ in reversed(part.operands))
    return ordered, uses
