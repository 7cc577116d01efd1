"""The registry of rules, and the readers that turn arguments into what a rule takes."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Final, TypeAlias, TypeVar

from hesper_typed.shapes.dtypes import ANY_DTYPE, DTypes
from hesper_typed.shapes.errors import MISTAKES
from hesper_typed.shapes.shape import ANY_SHAPE, Batch, Shape, unknown_sizes
from hesper_typed.shapes.size import UNKNOWN, Size
from hesper_typed.shapes.values import ANY_TENSOR, OPAQUE, Many, Opaque, Operand, TensorType, Value

Reader: TypeAlias = Callable[[Value], object]
F = TypeVar("F", bound=Callable[..., Value])


@dataclass(frozen=True)
class Rule:
    """An operation's result as a function of its arguments. Raises one of `errors.MISTAKES`."""

    name: str
    """What messages call the operation. They all start with it."""
    function: Callable[..., Value]
    signature: inspect.Signature
    readers: Mapping[str, Reader]

    def apply(self, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
        """Takes the operation's arguments as they were written, a method's receiver first."""
        try:
            bound = self.signature.bind(*arguments, **keywords)
        except TypeError:
            return OPAQUE  # mypy and Python report a malformed call themselves.
        try:
            for name, value in bound.arguments.items():
                bound.arguments[name] = self.readers[name](value)
            if bound.arguments.get("axis") is OPAQUE:
                return self._for_any_axis(bound)
            return self.function(*bound.args, **bound.kwargs)
        except MISTAKES as mistake:
            if not str(mistake).startswith((f"{self.name}:", f"{self.name} ")):
                mistake.args = (f"{self.name}: {mistake}",)
            raise

    def _for_any_axis(self, bound: inspect.BoundArguments) -> TensorType:
        """What the results for some one axis and for None, which stands for all, share."""
        results = []
        for bound.arguments["axis"] in (UNKNOWN, None):
            with suppress(*MISTAKES):
                results.append(read_tensor(self.function(*bound.args, **bound.kwargs)))
        return reduce(TensorType.common, results or [ANY_TENSOR])


RULES: Final[dict[str, Rule]] = {}
"""By operation: `sum`, `Tensor.sum`, `Tensor.mT`. Importing `shapes.rules` fills it."""


def rule(*operations: str, called: str | None = None, **readers: Reader) -> Callable[[F], F]:
    """Registers the rule of `operations`. Its parameters are theirs, each with a reader.

    Messages name the function or method, or the class of a special method, unless `called` does.
    """

    def register(function: F) -> F:
        signature = inspect.signature(function)
        assert set(readers) == set(signature.parameters), function
        for operation in operations:
            assert operation not in RULES, operation
            owner, _, member = operation.rpartition(".")
            name = called or (owner if member.startswith("__") else member)
            RULES[operation] = Rule(name, function, signature, readers)
        return function

    return register


def unread(value: Value) -> object:
    """For an argument that has no bearing on the result's shape or dtype."""
    return ...


def read_tensor(value: Value) -> TensorType:
    return value if isinstance(value, TensorType) else ANY_TENSOR


def read_tensors(value: Value) -> tuple[TensorType, ...] | Many:
    """The tensors one by one, or a `Many` of what they share if their number is not known."""
    if isinstance(value, tuple) and not any(isinstance(item, Batch) for item in value):
        return tuple(map(read_tensor, value))
    return value if isinstance(value, Many) else Many(ANY_TENSOR)


def read_operand(value: Value) -> Operand:
    return value if isinstance(value, Size | float | bool) else read_tensor(value)


def read_size(value: Value) -> Size:
    return value if isinstance(value, Size) else UNKNOWN


def read_axis(value: Value) -> Size | Opaque | None:
    """For a parameter `axis: int | None`. If it may be either, the rule is applied to both."""
    return value if value is None or isinstance(value, Size) else OPAQUE


def read_sizes(value: Value) -> Shape:
    """One integer, or a sequence of them."""
    if isinstance(value, tuple):
        return Shape(item if isinstance(item, Batch) else read_size(item) for item in value)
    if isinstance(value, Many) and value.length.value is not None:
        return unknown_sizes(value.length.value)
    return Shape([value]) if isinstance(value, Size) else ANY_SHAPE


def read_spread_sizes(values: Value) -> tuple[Shape]:
    """For `*shape`, given as `(b, t)` or as `b, t`. The rule gets one `Shape` in either case."""
    assert isinstance(values, tuple)
    is_packed = len(values) == 1 and not isinstance(values[0], Batch)
    return (read_sizes(values[0] if is_packed else values),)


def read_text(value: Value) -> str | None:
    return value if isinstance(value, str) else None


def read_dtype(value: Value) -> DTypes:
    return value if isinstance(value, frozenset) else ANY_DTYPE


def read_flag(value: Value) -> bool | None:
    return value if isinstance(value, bool) else None


def optional(reader: Reader) -> Reader:
    return lambda value: None if value is None else reader(value)
