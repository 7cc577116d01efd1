"""The syntax tree of WGSL, and its traversal.

Nodes are immutable and compare by identity, so an analysis can keep its results in a dict. Fields
are in source order, but for `attributes`, which come last so that a `match` can leave them out.

Statements nest at most 127 deep, and a visitor may recurse over them. Expressions have no such
limit: a sum of 1,000 terms is 1,000 deep. Visit them with `walk`, or with `trampoline.run`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar, dataclass_transform

T = TypeVar("T")

Span: TypeAlias = tuple[int, int]
"""The start and end of a slice of the source."""


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def _node(cls: type[T]) -> type[T]:
    return dataclass(frozen=True, eq=False, repr=False)(cls)


@_node
class Node:
    """Any part of a module. The span of a statement or declaration includes its `;`."""

    __match_args__ = ()
    span: Span = field(kw_only=True)

    def __repr__(self) -> str:
        fields: tuple[str, ...] = self.__match_args__
        return f"{type(self).__name__}({', '.join(repr(getattr(self, x)) for x in fields)})"


# Expressions. Parentheses leave no node.


@_node
class Literal(Node):
    """A number, `true` or `false`, as it is written."""

    text: str

    @property
    def suffix(self) -> str:
        """The letters that give a number's type, such as `u` or `f`. An abstract one has none."""
        if self.text in ("true", "false"):
            return ""
        ends_in_hex_digits = self.text[:2] in ("0x", "0X") and "p" not in self.text.lower()
        return self.text[len(self.text.rstrip("liu" if ends_in_hex_digits else "liufh")) :]

    @property
    def value(self) -> bool | int | float:
        """Its value, before any rounding to its type."""
        if self.text in ("true", "false"):
            return self.text == "true"
        digits = self.text.removesuffix(self.suffix).lower()
        if digits.startswith("0x"):
            return float.fromhex(digits) if "." in digits or "p" in digits else int(digits, 16)
        return int(digits) if digits.isdigit() and self.suffix[-1:] in "iu" else float(digits)


@_node
class Identifier(Node):
    """The name of a value, function, type or enumerant, with any template list: `vec4<f32>`."""

    name: str
    template: "tuple[Expression, ...]"


@_node
class Call(Node):
    """A call of a function or a type's constructor. It can also be a statement."""

    callee: Identifier
    arguments: "tuple[Expression, ...]"


@_node
class Index(Node):
    """`base[index]`."""

    base: "Expression"
    index: "Expression"


@_node
class Member(Node):
    """`base.name`: a member of a struct, or a swizzle."""

    base: "Expression"
    name: str


@_node
class Unary(Node):
    """`-`, `!`, `~`, the indirection `*`, or the address-of `&`."""

    operator: str
    operand: "Expression"


@_node
class Binary(Node):
    """`left operator right`."""

    left: "Expression"
    operator: str
    right: "Expression"


Expression: TypeAlias = Literal | Identifier | Call | Index | Member | Unary | Binary


@_node
class Attribute(Node):
    """`@name`, or `@name(arguments)`."""

    name: str
    arguments: tuple[Expression, ...]


Attributes: TypeAlias = tuple[Attribute, ...]


# Statements. An empty one leaves no node.


@_node
class Variable(Node):
    """A `var`, `let`, `const` or `override`. `template` is a `var`'s address space and access."""

    keyword: str
    template: tuple[Expression, ...]
    name: str
    type: Identifier | None
    initializer: Expression | None
    attributes: Attributes


@_node
class Assignment(Node):
    """`=`, or a compound assignment such as `+=`. In `_ = value` there is no target."""

    target: Expression | None
    operator: str
    value: Expression


@_node
class Increment(Node):
    """`target++` or `target--`."""

    target: Expression
    operator: str


@_node
class Compound(Node):
    """Statements in braces, which are a scope."""

    statements: "tuple[Statement, ...]"
    attributes: Attributes
    inside: int = field(kw_only=True)
    """The offset just after the opening brace."""


@_node
class Branch(Node):
    """An `if` or `else if` clause."""

    condition: Expression
    body: Compound


@_node
class If(Node):
    """A whole chain of `if`, `else if` and `else`."""

    branches: tuple[Branch, ...]
    otherwise: Compound | None
    attributes: Attributes


@_node
class Case(Node):
    """A clause of a `switch`. Among the selectors, None stands for `default`."""

    selectors: tuple[Expression | None, ...]
    body: Compound


@_node
class Switch(Node):
    """`switch selector { cases }`. Its attributes include those before the brace."""

    selector: Expression
    cases: tuple[Case, ...]
    attributes: Attributes


@_node
class Loop(Node):
    """`loop { body continuing { ... } }`. The declarations of `body` are in scope for both."""

    body: Compound
    continuing: Compound | None
    attributes: Attributes


@_node
class For(Node):
    """`for (initializer; condition; update) body`."""

    initializer: "Statement | None"
    condition: Expression | None
    update: "Statement | None"
    body: Compound
    attributes: Attributes


@_node
class While(Node):
    """`while condition body`."""

    condition: Expression
    body: Compound
    attributes: Attributes


@_node
class Jump(Node):
    """`break`, `continue` or `discard`."""

    keyword: str


@_node
class BreakIf(Node):
    """`break if condition`, the last statement of a `continuing`."""

    condition: Expression


@_node
class Return(Node):
    """`return`, or `return value`."""

    value: Expression | None


@_node
class ConstAssert(Node):
    """`const_assert condition`, in a function or at module scope."""

    condition: Expression


Statement: TypeAlias = (
    Variable
    | Assignment
    | Increment
    | Call
    | Compound
    | If
    | Switch
    | Loop
    | For
    | While
    | Jump
    | BreakIf
    | Return
    | ConstAssert
)


# Module scope


@_node
class Directive(Node):
    """`enable` or `requires` with their extensions, or `diagnostic` with its severity and rule."""

    keyword: str
    arguments: tuple[Expression, ...]


@_node
class TypedName(Node):
    """`name: type`: a member of a struct, or a parameter."""

    name: str
    type: Identifier
    attributes: Attributes


@_node
class Struct(Node):
    """`struct name { members }`."""

    name: str
    members: tuple[TypedName, ...]


@_node
class Alias(Node):
    """`alias name = type`."""

    name: str
    type: Identifier


@_node
class ReturnType(Node):
    """What follows a function's `->`."""

    type: Identifier
    attributes: Attributes


@_node
class Function(Node):
    """`fn name(parameters) -> result body`."""

    name: str
    parameters: tuple[TypedName, ...]
    result: ReturnType | None
    body: Compound
    attributes: Attributes
    name_span: Span = field(kw_only=True)
    parameters_span: Span = field(kw_only=True)
    """What lies between the parentheses."""
    callees: tuple[str, ...] = field(kw_only=True)
    """The functions and constructors that it calls, each once: its edges in the call graph."""


Declaration: TypeAlias = Variable | Struct | Alias | Function | ConstAssert


@_node
class TranslationUnit(Node):
    """A whole module, and the text that its spans refer to."""

    directives: tuple[Directive, ...]
    declarations: tuple[Declaration, ...]
    source: str = field(kw_only=True)

    def text(self, node: Node) -> str:
        """`node` as it is written."""
        return self.source[slice(*node.span)]

    def line(self, node: Node) -> int:
        """The line on which `node` starts, from 1."""
        return self.source.count("\n", 0, node.span[0]) + 1


def children(node: Node) -> list[Node]:
    """The nodes directly below `node`, in source order."""
    fields: tuple[str, ...] = node.__match_args__
    values = (getattr(node, name) for name in fields)
    items = (x for value in values for x in (value if isinstance(value, tuple) else (value,)))
    return sorted((x for x in items if isinstance(x, Node)), key=lambda child: child.span[0])


def walk(root: Node) -> Iterator[Node]:
    """`root` and every node below it, in preorder, without recursion."""
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        stack += reversed(children(node))


def attribute(attributes: Attributes, name: str) -> Attribute | None:
    """The attribute `@name`, if it is among `attributes`."""
    return next((each for each in attributes if each.name == name), None)
