"""The equalities that a function checks, in a form that each call replays on its own arguments."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property

from .values import Value


class Step(Enum):
    """What a term does with its operands."""

    PARAMETER = "name"
    GLOBAL = "full name"
    ATTRIBUTE = "owner, name"
    INDEX = "container, index"
    SLICE = "start, stop, step"
    TUPLE = "items"
    ARITHMETIC = "operator, left, right"
    CALL = "callee, arguments"
    EACH = "container, whose items the term stands for in turn"
    COMPARE = "sign, left, right"
    ASSUME = "condition, how it comes out"
    DOUBT = "values that are compared in a way that is not followed"
    UNREAD = "the arguments of a check whose body is not read"


@dataclass(frozen=True)
class Term:
    """An expression in a function's parameters, with its local variables written out."""

    step: Step
    operands: tuple["Term | Value", ...]
    keywords: Mapping[str, "Term | Value"] = field(default_factory=dict)

    @property
    def parts(self) -> "tuple[Term | Value, ...]":
        return (*self.operands, *self.keywords.values())

    @cached_property
    def weight(self) -> int:
        return 1 + sum(part.weight for part in self.parts if isinstance(part, Term))

    def has(self, step: Step) -> bool:
        return self.step is step or any(
            part.has(step) for part in self.parts if isinstance(part, Term)
        )


@dataclass(frozen=True)
class Check:
    """`is_certain` says that the function cannot return without passing it."""

    term: Term
    is_certain: bool
