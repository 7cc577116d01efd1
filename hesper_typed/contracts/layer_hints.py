"""What is expected of a function or layer that is passed as an argument."""

import inspect
import typing
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from hesper_typed.contracts.hints import (
    annotation_of,
    is_array_hint,
    may_be_int,
    resolved_hints,
    signature_of,
    sizes_hint,
)
from hesper_typed.contracts.observations import (
    Expectation,
    Observation,
    WrongTypeError,
    recorded_sizes,
)
from hesper_typed.shapes.dtypes import describe
from hesper_typed.shapes.errors import DTypeError, ShapeError

# Weak, since a closure that is passed once may hold large tensors.
_known_hints: WeakKeyDictionary[Callable[..., object], dict[str, Any]] = WeakKeyDictionary()


def sizes_expectation(hint: Any) -> Expectation:
    """`Annotated[nn.Linear, "d 10"]` gives the first `int` parameters of `__init__`."""
    kind, sizes = typing.get_args(hint)[0], sizes_hint(hint)
    assert sizes is not None
    count = len(annotation_of(sizes).pattern.shape.axes)

    def check(value: object, subject: str, found: list[Observation]) -> None:
        if not isinstance(value, kind):
            raise WrongTypeError(subject, kind, value)
        given = recorded_sizes(value, kind)
        names = [name for name, hint in _hints_of(kind.__init__).items() if may_be_int(hint)]
        values = [given[name][1] if name in given else None for name in names] + [None] * count
        found.append(Observation(subject, sizes, tuple(values[:count]), None))

    return check


def callable_expectation(hint: Any) -> Expectation:
    """Compares ranks and dtypes with the callable's own annotations. It is passed on unwrapped."""
    parameters, result = typing.get_args(hint) or (..., Any)

    def check(value: object, subject: str, found: list[Observation]) -> None:
        if not callable(value):
            raise WrongTypeError(subject, hint, value)
        method = value if inspect.isroutine(value) else type(value).__call__
        function = getattr(method, "__func__", method)
        if inspect.isfunction(function):
            is_bound = not inspect.isfunction(value)
            *own, own_result = list(_hints_of(function).values())[is_bound:]
            if isinstance(parameters, list):
                for index, pair in enumerate(zip(parameters, own, strict=False)):
                    _compare(f"parameter {index} of {subject}", *pair)
            _compare(f"the result of {subject}", result, own_result)

    return check


def _hints_of(function: Callable[..., object]) -> dict[str, Any]:
    if function not in _known_hints:
        _known_hints[function] = resolved_hints(function, signature_of(function), {})
    return _known_hints[function]


def _compare(subject: str, expected: object, own: object) -> None:
    if not (is_array_hint(expected) and is_array_hint(own)):
        return
    wanted, given = annotation_of(expected), annotation_of(own)
    shapes = wanted.pattern.shape, given.pattern.shape
    if any(a.rank is not None and a.rank < len(b.sizes) for a, b in (shapes, shapes[::-1])):
        raise ShapeError(f"{subject}: expected {shapes[0]}, got {shapes[1]}: the ranks differ")
    if not wanted.dtypes & given.dtypes:
        expected, own = describe(wanted.dtypes), describe(given.dtypes)
        raise DTypeError(f"{subject}: expected {expected}, got {own}")
