"""`Contract`: checks a call against its function's annotations, with the checker's own rules."""

import dataclasses
import inspect
import numbers
import re
import typing
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from jaxtyping import TypeCheckError

from hesper_typed.contracts.hints import (
    annotation_of,
    array_hints,
    enclosing_names,
    may_be_int,
    resolved_hints,
    signature_of,
)
from hesper_typed.contracts.observations import (
    INIT_SIZES,
    Given,
    Observation,
    RecordedSizes,
    Validator,
    WrongTypeError,
    bind_names,
    recorded_sizes,
)
from hesper_typed.contracts.validators import validator_of
from hesper_typed.shapes.binding import Bindings
from hesper_typed.shapes.errors import DTypeError, ShapeError
from hesper_typed.shapes.pattern import brace_path
from hesper_typed.tensor.braces import follow


class ShapeTypeCheckError(TypeCheckError, ShapeError):
    """A tensor's shape breaks an annotation."""


class DTypeCheckError(TypeCheckError, DTypeError):
    """A tensor's dtype breaks an annotation."""


class Call(NamedTuple):
    """A call whose arguments have passed. `bindings` is shared, and must not be changed."""

    arguments: dict[str, Any]
    observations: tuple[Observation, ...]
    given: tuple[Given, ...]

    @property
    def bindings(self) -> Bindings:
        return bind_names(self.observations, self.given)


class Contract:
    """A function's annotations. They are resolved at the first call, when all their names exist."""

    def __init__(
        self, function: Callable[..., object], signature: inspect.Signature | None = None
    ) -> None:
        self.function = inspect.unwrap(function)
        self.signature = signature or signature_of(function)
        self.local_names = enclosing_names(self.function, self.signature)
        parameters = self.signature.parameters.values()
        self._positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self._is_simple = all(
            p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in parameters
        )
        written = [*(p.annotation for p in parameters), self.signature.return_annotation]
        self.is_annotated = any(hint is not self.signature.empty for hint in written)
        for hint in written:
            for array_hint in array_hints(hint):
                annotation_of(array_hint)  # A malformed string fails where it is written.

    @cached_property
    def hints(self) -> dict[str, Any]:
        """By parameter, and `"return"`."""
        return resolved_hints(self.function, self.signature, self.local_names)

    @cached_property
    def name(self) -> str:
        path = getattr(self.function, "__qualname__", "the function").rpartition("<locals>.")[2]
        return path.removesuffix(".__call__").removesuffix(".__init__")

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments by name, defaults included. Raises `TypeError` for a malformed call."""
        if self._is_simple and len(args) <= len(self._positional):
            passed = dict(zip(self._positional, args, strict=False), **kwargs)
            arguments = self._defaults | passed
            is_each_once = len(passed) == len(args) + len(kwargs)
            if is_each_once and arguments.keys() == self.signature.parameters.keys():
                return arguments
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(self._as_called(f"{self.name}: {error}", args)) from None
        bound.apply_defaults()
        return bound.arguments

    def check_arguments(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call:
        arguments = self.bind(args, kwargs)
        found: list[Observation] = []
        try:
            for name, subject, validator in self._validators:
                value = arguments[name]
                # A default that is not an array, as in `x: Tensor = None`, is not checked.
                if value is not self._defaults.get(name, found) or hasattr(value, "shape"):
                    validator(value, subject, found)
            call = Call(arguments, tuple(found), self._given(arguments, self._names))
            bind_names(call.observations, call.given)
        except (WrongTypeError, ShapeError, DTypeError) as error:
            raise _as_type_check_error(error, self._as_called(str(error), args)) from None
        return call

    def check_result(self, call: Call, result: object) -> None:
        found: list[Observation] = []
        try:
            self._result(result, f"return value of {self.name}", found)
            for observation in found:
                _verify_result(observation, call.observations, call.given)
        except (WrongTypeError, ShapeError, DTypeError) as error:
            message = self._as_called(str(error), list(call.arguments.values()))
            raise _as_type_check_error(error, message) from None

    def bindings_in_body(self, call: Call) -> Bindings:
        """The call's bindings, and the module's sizes that its signature does not mention."""
        names = sorted({*self._names, *self._module_sizes(call.arguments)})
        return bind_names(call.observations, self._given(call.arguments, names))

    def sizes_of(self, arguments: Mapping[str, Any]) -> RecordedSizes:
        """The sizes that a call of `__init__` binds for the module's other methods."""
        sizes: RecordedSizes = {}
        for config in list(arguments.values())[1:]:
            if dataclasses.is_dataclass(config) and not isinstance(config, type):
                for field in dataclasses.fields(config):
                    value = getattr(config, field.name, None)
                    if _is_size(value) and field.type not in (float, "float"):
                        origin = f"{type(config).__name__}.{field.name}"
                        sizes.setdefault(field.name, (field.name, int(value), origin))
        for name in self._integers:
            if _is_size(arguments[name]):
                sizes[name] = name, int(arguments[name]), None
        return sizes

    def _as_called(self, message: str, args: Sequence[object]) -> str:
        """Names the layer that the user made, and not the private base that has the method."""
        owner, kind = self.name.partition(".")[0], type(args[0]) if args else object
        if owner.startswith("_") and any(base.__name__ == owner for base in kind.__mro__):
            return re.sub(rf"\b{re.escape(owner)}\b", lambda _: kind.__name__, message)
        return message

    @cached_property
    def _validators(self) -> list[tuple[str, str, Validator]]:
        validators = []
        for name, parameter in self.signature.parameters.items():
            hint = self.hints[name]
            if hint is Any:
                continue
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                is_tuple = parameter.kind is parameter.VAR_POSITIONAL
                if typing.get_origin(hint) is typing.Unpack:
                    continue
                hint = tuple[hint, ...] if is_tuple else dict[str, hint]  # type: ignore[valid-type]
            validators.append((name, f'argument "{name}" of {self.name}', validator_of(hint)))
        return validators

    @cached_property
    def _result(self) -> Validator:
        is_deferred = inspect.iscoroutinefunction(self.function)
        return validator_of(Any if is_deferred else self.hints["return"])

    @cached_property
    def _integers(self) -> frozenset[str]:
        return frozenset(name for name in self.signature.parameters if may_be_int(self.hints[name]))

    @cached_property
    def _names(self) -> list[str]:
        """The names that the shape strings mention."""
        hints = (found for hint in self.hints.values() for found in array_hints(hint))
        sizes = (size for hint in hints for size in annotation_of(hint).pattern.shape.sizes)
        return sorted({name for size in sizes for name in size.names})

    def _given(self, arguments: dict[str, Any], names: list[str]) -> tuple[Given, ...]:
        module_sizes = self._module_sizes(arguments)
        given = []
        for name in names:
            if name in self._integers and _is_size(arguments[name]):
                given.append(Given(name, int(arguments[name])))
            elif name in module_sizes:
                _, value, origin = module_sizes[name]
                given.append(Given(name, value, origin or f"{self.name.partition('.')[0]}.{name}"))
            elif name.startswith("{"):
                given += _look_up(name, arguments, module_sizes)
        return tuple(given)

    def _module_sizes(self, arguments: dict[str, Any]) -> RecordedSizes:
        receiver = arguments[self._positional[0]] if self._positional else None
        if INIT_SIZES not in getattr(receiver, "__dict__", ()):
            return {}
        owner = getattr(self.function, "__qualname__", "").rpartition(".")[0]
        bases = (base for base in type(receiver).__mro__ if base.__qualname__ == owner)
        return recorded_sizes(receiver, next(bases, object))


def _look_up(name: str, arguments: dict[str, Any], module_sizes: RecordedSizes) -> list[Given]:
    """The value of a name in braces, such as `{self.d}`. None stands for any size."""
    root, steps = brace_path(name)
    if root not in arguments and root not in module_sizes:
        raise ShapeError(f"cannot bind {name}: there is no parameter {root!r}")
    try:
        value = follow(arguments[root] if root in arguments else module_sizes[root][1], steps)
    except ShapeError as error:
        raise ShapeError(f"cannot bind {name}: {error}") from None
    if value is not None and not isinstance(value, numbers.Integral):
        raise ShapeError(f"cannot bind {name}: it is a {type(value).__name__}, not an int")
    return [] if value is None else [Given(name, int(value))]


@lru_cache(maxsize=4096)
def _verify_result(
    result: Observation, observations: tuple[Observation, ...], given: tuple[Given, ...]
) -> None:
    """Each tensor gets its own copy of the bindings, since a name that is free matches any size."""
    bind_names(observations, given).copy().check([result.claim()])


def _is_size(value: object) -> typing.TypeGuard[typing.SupportsInt]:
    return isinstance(value, int | numbers.Integral) and not isinstance(value, bool)


def _as_type_check_error(error: Exception, message: str) -> TypeCheckError:
    kinds: dict[type, type[TypeCheckError]] = {
        ShapeError: ShapeTypeCheckError,
        DTypeError: DTypeCheckError,
    }
    return kinds.get(type(error), TypeCheckError)(message)
