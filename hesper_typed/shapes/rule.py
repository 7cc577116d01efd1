"""The registry of rules, and the readers that turn arguments into what a rule takes."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Final, TypeAlias, TypeVar

from hesper_typed.shapes.dtypes import ANY_DTYPE, DTypes
from hesper_typed.shapes.shape import ANY_SHAPE, Batch, Shape, unknown_sizes
from hesper_typed.shapes.size import UNKNOWN, Size
from hesper_typed.shapes.values import ANY_TENSOR, OPAQUE, Many, TensorType, Value

Reader: TypeAlias = Callable[[Value], object]
F = TypeVar("F", bound=Callable[..., Value])


@dataclass(frozen=True)
class Rule:
    """An operation's result as a function of its arguments. Raises one of `errors.MISTAKES`."""

    function: Callable[..., Value]
    signature: inspect.Signature
    readers: Mapping[str, Reader]

    def apply(self, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
        """Takes the operation's arguments as they were written, a method's receiver first."""
        try:
            bound = self.signature.bind(*arguments, **keywords)
        except TypeError:
            return OPAQUE  # mypy and Python report a malformed call themselves.
        for name, value in bound.arguments.items():
            bound.arguments[name] = self.readers[name](value)
        return self.function(*bound.args, **bound.kwargs)


RULES: Final[dict[str, Rule]] = {}
"""By operation: `sum`, `Tensor.sum`, `Tensor.mT`. Importing `shapes.rules` fills it."""


def rule(*operations: str, **readers: Reader) -> Callable[[F], F]:
    """Registers the rule of `operations`. Its parameters are theirs, each with a reader."""

    def register(function: F) -> F:
        signature = inspect.signature(function)
        assert set(readers) == set(signature.parameters), function
        for operation in operations:
            assert operation not in RULES, operation
            RULES[operation] = Rule(function, signature, readers)
        return function

    return register


def read_tensor(value: Value) -> TensorType:
    return value if isinstance(value, TensorType) else ANY_TENSOR


def read_size(value: Value) -> Size:
    return value if isinstance(value, Size) else UNKNOWN


def read_sizes(value: Value) -> Shape:
    """One integer, or a sequence of them."""
    if isinstance(value, tuple):
        return Shape(item if isinstance(item, Batch) else read_size(item) for item in value)
    if isinstance(value, Many) and value.length.value is not None:
        return unknown_sizes(value.length.value)
    return Shape([value]) if isinstance(value, Size) else ANY_SHAPE


def read_dtype(value: Value) -> DTypes:
    return value if isinstance(value, frozenset) else ANY_DTYPE


def read_flag(value: Value) -> bool | None:
    return value if isinstance(value, bool) else None


def optional(reader: Reader) -> Reader:
    return lambda value: None if value is None else reader(value)
