"""Compiles a type hint into a validator, which finds every tensor and asks beartype the rest."""

import dataclasses
import inspect
import numbers
import sys
import types
import typing
from collections import abc
from functools import cache
from typing import Annotated, Any, TypeVar

import numpy as np
from beartype import BeartypeConf
from beartype.door import is_bearable
from beartype.roar import BeartypeException

from hesper_typed.contracts.hints import (
    annotation_of,
    array_hints,
    is_array_hint,
    may_be_int,
    resolve,
    resolved_hints,
    signature_of,
    sizes_hint,
)
from hesper_typed.contracts.observations import (
    Observation,
    Validator,
    WrongTypeError,
    bind_names,
    recorded_sizes,
)
from hesper_typed.runtime.finalizers import WeakKeyMap
from hesper_typed.shapes.dtypes import DType, describe
from hesper_typed.shapes.errors import RULE_ERRORS, DTypeError, ShapeError

# Sizes and rates often come out of NumPy, and an `int` is good for a `float`.
_NUMBERS: dict[object, tuple[type, ...]] = {
    bool: (bool, np.bool_),
    int: (int, numbers.Integral),
    float: (float, int, numbers.Real),
}
_BEARTYPE = BeartypeConf(is_pep484_tower=True)
# Weak, since a closure that is passed once may hold large tensors.
_known_hints: WeakKeyMap[abc.Callable[..., object], dict[str, Any]] = WeakKeyMap()


def validator_of(hint: Any, enclosing: tuple[object, ...] = ()) -> Validator:
    """`enclosing` holds the aliases being expanded, since one may contain itself."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any or hint is object or hint in enclosing:
        return _anything
    if is_array_hint(hint):
        return _array(hint)
    if isinstance(hint, TypeVar):
        return validator_of(hint.__bound__ or Any, (*enclosing, hint))
    if hasattr(hint, "__value__"):
        return validator_of(hint.__value__, (*enclosing, hint))
    if isinstance(hint, typing.NewType):
        return validator_of(hint.__supertype__, enclosing)
    if sizes_hint(hint):
        return _layer(hint)
    if origin in (Annotated, typing.Final, typing.Required, typing.NotRequired):
        return validator_of(arguments[0], enclosing)
    if origin in (typing.Union, types.UnionType):
        return _union(hint, [validator_of(option, enclosing) for option in arguments])
    if origin is abc.Callable:
        return _callable(hint)
    if isinstance(origin, type) and issubclass(origin, abc.Iterable) and arguments:
        return _container(hint, [validator_of(item, enclosing) for item in arguments])
    if isinstance(hint, type) and _is_record(hint):
        return _record(hint)
    if isinstance(hint, type) and not getattr(hint, "_is_protocol", False):
        return _instance(hint, _NUMBERS.get(hint, hint))
    return _by_beartype(hint)


def _anything(value: object, subject: str, found: list[Observation]) -> None:
    pass


def _instance(hint: object, kinds: Any) -> Validator:
    def check(value: object, subject: str, found: list[Observation]) -> None:
        if not isinstance(value, kinds):
            raise WrongTypeError(subject, hint, value)

    return check


def _array(hint: Any) -> Validator:
    # Another library's dtypes are jaxtyping's to judge. It sees no string, since it evaluates them.
    any_shape = hint.dtype[hint.array_type, "..."]
    kind = object if hint.array_type is Any else hint.array_type

    def check(value: Any, subject: str, found: list[Observation]) -> None:
        dtype = getattr(value, "dtype", None)
        if isinstance(dtype, DType) and issubclass(type(value), kind):
            found.append(Observation(subject, hint, value.shape, dtype))
        elif isinstance(value, any_shape):
            found.append(Observation(subject, hint, tuple(value.shape), None))
        else:
            raise WrongTypeError(subject, hint, value)

    return check


def _union(hint: object, options: list[Validator]) -> Validator:
    allows_none = type(None) in typing.get_args(hint)

    def check(value: object, subject: str, found: list[Observation]) -> None:
        if value is None and allows_none:
            return
        readings = []
        for option in options:
            reading: list[Observation] = []
            try:
                option(value, subject, reading)
            except WrongTypeError:
                continue
            if not reading:
                return
            readings.append(reading)
        if not readings:
            raise WrongTypeError(subject, hint, value)
        possible = [reading for reading in readings if _is_consistent(reading)] or readings[:1]
        if len(possible) == 1:
            found += possible[0]

    return check


def _is_consistent(observations: list[Observation]) -> bool:
    try:
        bind_names(tuple(observations), ())
    except RULE_ERRORS:
        return False
    return True


def _container(hint: Any, parts: list[Validator]) -> Validator:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    is_open = any(item is ... or typing.get_origin(item) is typing.Unpack for item in arguments)
    is_open |= any(getattr(item, "__unpacked__", False) for item in arguments)
    is_fixed = origin is tuple and not is_open
    is_mapping = issubclass(origin, abc.Mapping) and len(parts) == 2
    is_standard = origin.__module__ in ("builtins", "collections", "collections.abc")
    is_uniform = is_standard and (len(parts) == 1 or arguments[-1] is ...)

    def check(value: Any, subject: str, found: list[Observation]) -> None:
        if not isinstance(value, origin) or (is_fixed and len(value) != len(parts)):
            raise WrongTypeError(subject, hint, value)
        if is_mapping:
            for key, item in value.items():
                parts[0](key, f"a key of {subject}", found)
                parts[1](item, f"item {key!r} of {subject}", found)
        # Reading any other iterable might use it up, or load a whole data set.
        elif is_fixed or (is_uniform and isinstance(value, tuple | list | set | frozenset)):
            for index, item in enumerate(value):
                parts[index if is_fixed else 0](item, f"item {index} of {subject}", found)

    return check


def _is_record(kind: type) -> bool:
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
    return is_named_tuple or dataclasses.is_dataclass(kind) or typing.is_typeddict(kind)


def _record(kind: Any) -> Validator:
    """The names in a record's fields are its own. They need only agree if it cannot change."""
    is_dict = typing.is_typeddict(kind)
    is_immutable = issubclass(kind, tuple) or (not is_dict and kind.__dataclass_params__.frozen)

    def check(value: Any, subject: str, found: list[Observation]) -> None:
        if not isinstance(value, dict if is_dict else kind):
            raise WrongTypeError(subject, kind, value)
        own: list[Observation] = []
        for name, validator in _array_fields(kind).items():
            if name in value if is_dict else hasattr(value, name):
                field = value[name] if is_dict else getattr(value, name)
                validator(field, f'field "{name}" of {subject}', own)
        for group in [own] if is_immutable else ([observation] for observation in own):
            bind_names(tuple(group), ())

    return check


@cache
def _array_fields(kind: type) -> dict[str, Validator]:
    hints = {
        name: resolve(hint, getattr(sys.modules.get(base.__module__), "__dict__", {}), vars(base))
        for base in reversed(kind.__mro__)
        for name, hint in getattr(base, "__annotations__", {}).items()
    }
    return {name: validator_of(hint) for name, hint in hints.items() if array_hints(hint)}


def _layer(hint: Any) -> Validator:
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


def _callable(hint: Any) -> Validator:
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


def _hints_of(function: abc.Callable[..., object]) -> dict[str, Any]:
    if (hints := _known_hints.get(function)) is None:
        hints = _known_hints[function] = resolved_hints(function, signature_of(function), {})
    return hints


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


def _by_beartype(hint: Any) -> Validator:
    if array_hints(hint):
        return _anything
    try:
        is_bearable(None, hint, conf=_BEARTYPE)
    except BeartypeException:
        return _anything  # `Self`, or a protocol that is not checkable at run time.

    def check(value: object, subject: str, found: list[Observation]) -> None:
        if not is_bearable(value, hint, conf=_BEARTYPE):
            raise WrongTypeError(subject, hint, value)

    return check
