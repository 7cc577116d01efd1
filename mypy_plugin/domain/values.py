"""The interpreter's values: those of `shapes.values`, and the rest of Python's that matter.

An `int` is a `Size`, and whatever is not understood is `OPAQUE`.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import EllipsisType
from typing import Final, TypeAlias

from mypy.nodes import FuncDef, LambdaExpr

from hesper_typed.shapes.dtypes import DTypes
from hesper_typed.shapes.facts import Fact
from hesper_typed.shapes.shape import Batch
from hesper_typed.shapes.size import UNKNOWN, Size
from hesper_typed.shapes.values import Opaque, Slice, TensorType

from .declared import CallableOf, Signature

FLOAT: Final = math.inf
"""A `float` whose value is not known. Any other stands for itself, as in `int(64 * 0.25)`."""

HELD: Final = "<held>"
"""A hidden argument of an object whose `__init__` was followed: its attributes, as an object."""

Identity: TypeAlias = frozenset[int]
"""The mutable objects that a container may be. A change to one reaches every alias of it."""

_serial_numbers = itertools.count()


def new_identity() -> Identity:
    return frozenset({next(_serial_numbers)})


@dataclass(frozen=True)
class Condition:
    """A `bool` that may be either, and what each outcome would establish."""

    when_true: tuple[Fact, ...] = ()
    when_false: tuple[Fact, ...] = ()

    def negated(self) -> "Condition":
        return Condition(self.when_false, self.when_true)


@dataclass(frozen=True)
class Run:
    """A stretch of a series whose items are not known one by one."""

    item: "Value"
    length: Size = UNKNOWN


@dataclass(frozen=True)
class Series:
    """A tuple, list or iterator. A shape is a tuple that may hold a `Batch`."""

    parts: tuple["Part", ...]
    identity: Identity = field(default=frozenset(), compare=False)
    is_computed: bool = field(default=False, compare=False)
    """Whether its length comes from a shape, so that mypy does not know it."""


@dataclass(frozen=True)
class Table:
    """A dict: the entries whose keys are known, and what any others share."""

    entries: Mapping[str, "Value"]
    others: Run | None = None
    identity: Identity = field(default=frozenset(), compare=False)


@dataclass(frozen=True)
class Instance:
    """An object, known by its class and the arguments that it was built with."""

    class_name: str
    arguments: Mapping[str, "Value"] = field(default_factory=dict)


@dataclass(frozen=True)
class Reference:
    """A module, class or function, by its full name."""

    name: str


@dataclass(frozen=True)
class Method:
    """A method of `receiver`. `owner` is the class that defines it, if that is the user's."""

    receiver: "Value"
    name: str
    owner: str | None = None


@dataclass(frozen=True)
class Typed:
    """A `Callable[...]` or a nested function, with the sizes that its names are tied to."""

    signature: CallableOf | Signature
    sizes: Mapping[str, "Value"] = field(default_factory=dict)
    name: str = "the call"
    definition: FuncDef | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Closure:
    """A lambda, whose body is interpreted at each call. `frame` tells where it was made."""

    node: LambdaExpr
    captured: Mapping[str, "Value"]
    frame: Identity = field(compare=False)


@dataclass(frozen=True)
class Wrapped:
    """The result of `ht.grad`, `functools.partial` or the like, named by `wrapper`."""

    wrapper: str
    function: "Value"
    positional: Series
    keywords: Mapping[str, "Value"]


@dataclass(frozen=True)
class OneOf:
    """Values of different kinds. `presence` says what its being None or not would establish."""

    options: tuple["Value", ...]
    presence: Condition = Condition()


Value: TypeAlias = (
    TensorType
    | Size
    | DTypes
    | Slice
    | Opaque
    | bool
    | float
    | str
    | EllipsisType
    | Condition
    | Series
    | Table
    | Instance
    | Reference
    | Method
    | Typed
    | Closure
    | Wrapped
    | OneOf
    | None
)
Part: TypeAlias = Value | Run | Batch


def options_of(value: Value) -> tuple[Value, ...]:
    return value.options if isinstance(value, OneOf) else (value,)


def present(value: Value) -> Value:
    """The value, given that it is not None."""
    if not isinstance(value, OneOf) or None not in value.options:
        return value
    options = tuple(option for option in value.options if option is not None)
    return options[0] if len(options) == 1 else OneOf(options)


def as_float(value: Value) -> float:
    if isinstance(value, Size) and value.value is not None and abs(value.value) <= 2**53:
        return float(value.value)
    return value if isinstance(value, float) and math.isfinite(value) else FLOAT
