"""The registry of rules."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Final, TypeVar

from hesper_typed.shapes.errors import MISTAKES
from hesper_typed.shapes.readers import Reader, read_tensor
from hesper_typed.shapes.size import UNKNOWN
from hesper_typed.shapes.values import ANY_TENSOR, OPAQUE, TensorType, Value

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
        for axis in (UNKNOWN, None):
            bound.arguments["axis"] = axis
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
