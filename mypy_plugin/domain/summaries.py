"""What other files need to know of a definition.

A size in a summary is named by its path from the parameters: `config.d`, `self.heads`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Final, TypeAlias

from mypy.nodes import ARG_STAR, ARG_STAR2

from hesper_typed.shapes.facts import Comparison
from hesper_typed.shapes.shape import ANY_SHAPE
from hesper_typed.shapes.size import UNKNOWN, Size
from hesper_typed.shapes.values import OPAQUE, TensorType

from .checks import Check
from .declared import Declared, Parameter, Plain, Signature
from .rewriting import Rewriter
from .series import exact_items
from .values import Instance, Series, Value, present


class Access(Enum):
    """How a function in a class is reached."""

    FUNCTION = "function"
    METHOD = "method"
    CLASS_METHOD = "classmethod"
    PROPERTY = "property"


@dataclass(frozen=True)
class Requirement:
    """An assert that building an object must pass: as `owner` wrote it, and its names' values."""

    owner: str
    written: Comparison
    sizes: Mapping[str, Size]

    @property
    def comparison(self) -> Comparison:
        left, right = (
            side.substitute(self.sizes) for side in (self.written.left, self.written.right)
        )
        return Comparison(left, self.written.relation, right)

    def rewritten(self, rewriter: Rewriter) -> "Requirement":
        sizes = {name: rewriter.of_size(size) for name, size in self.sizes.items()}
        return Requirement(self.owner, self.written, sizes)


@dataclass(frozen=True)
class Constant:
    value: Value


@dataclass(frozen=True)
class Alias:
    declared: Declared


@dataclass(frozen=True)
class Effects:
    """Those of a function, with those of the functions that it calls."""

    checks: tuple[Check, ...] = ()
    assigns: tuple[str, ...] = ()
    """The attributes that it assigns on objects other than its own."""


@dataclass(frozen=True)
class FunctionSummary:
    """`result` is what a function that returns layers, configs or sizes was seen to return."""

    overloads: tuple[Signature, ...]
    defaults: Mapping[str, Value] = field(default_factory=dict)
    access: Access = Access.FUNCTION
    result: Value = OPAQUE
    requirements: tuple[Requirement, ...] = ()
    effects: Effects = Effects()


_ANYTHING: Final = (
    Parameter("args", ARG_STAR, Plain.ANY),
    Parameter("kwargs", ARG_STAR2, Plain.ANY),
)
UNKNOWN_FUNCTION: Final = FunctionSummary((Signature(_ANYTHING, Plain.ANY),))


@dataclass(frozen=True)
class ClassSummary:
    """What an object holds once it is built, inherited attributes included."""

    constructor: FunctionSummary
    attributes: Mapping[str, Value] = field(default_factory=dict)
    """Under the full name of each base is the object as that base's `__init__` saw it."""
    copied: Mapping[str, str] = field(default_factory=dict)
    """The attributes that are nothing but a parameter."""
    declared: Mapping[str, Declared] = field(default_factory=dict)
    rebound: tuple[str, ...] = ()
    """The attributes that a method assigns again."""
    doubted: tuple[Size, ...] = ()
    """The sizes that building it checks only under a condition."""

    @property
    def signature(self) -> Signature:
        return self.constructor.overloads[0]


Summary: TypeAlias = Constant | Alias | FunctionSummary | ClassSummary


def filled_with(arguments: Mapping[str, Value]) -> Rewriter:
    """Puts the sizes in a call's arguments for the paths in a summary."""

    def of_size(size: Size) -> Size:
        return size.substitute({path: _size_at(path, arguments) for path in size.names})

    return Rewriter(of_size, lambda _: ANY_SHAPE)


def _size_at(path: str, arguments: Mapping[str, Value]) -> Size:
    first, *steps = path.split(".")
    value = present(arguments.get(first))
    for step in steps:
        value = present(_part(value, step))
    return value if isinstance(value, Size) else UNKNOWN


def _part(value: Value, step: str) -> Value:
    if isinstance(value, Instance):
        return value.arguments.get(step)
    items: Sequence[Value] = ()
    if isinstance(value, Series):
        items = exact_items(value.parts) or ()
    elif isinstance(value, TensorType) and value.shape.rank is not None:
        items = value.shape.sizes
    return items[int(step)] if step.isdigit() and int(step) < len(items) else None
