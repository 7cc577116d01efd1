"""The `@operation` decorator: checks a call against its shape and dtype rule, with a cache."""

import operator
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from functools import lru_cache, wraps
from inspect import Parameter
from types import EllipsisType, NoneType
from typing import Any, Final, SupportsIndex, TypeAlias, TypeVar, cast

import numpy as np

import hesper_typed.shapes.rules  # noqa: F401
from hesper_typed.runtime import nan_check
from hesper_typed.shapes.dtypes import DType, exactly
from hesper_typed.shapes.errors import RULE_ERRORS
from hesper_typed.shapes.readers import (
    Reader,
    read_operand,
    read_spread_tensors,
    read_tensor,
    read_tensors,
)
from hesper_typed.shapes.rule import RULES, Rule
from hesper_typed.shapes.shape import Shape
from hesper_typed.shapes.size import Size
from hesper_typed.shapes.values import OPAQUE, Many, Opaque, Slice, TensorType, Value
from hesper_typed.tensor.handle import Handle, node_of

F = TypeVar("F", bound=Callable[..., object])

# A model has a few hundred distinct calls, and a growing KV cache adds some dozens with each token.
_RULE_CACHE_SIZE: Final = 8192
_SELF_KEYED_TYPES: Final = frozenset({int, str, DType, NoneType, EllipsisType})


class ArgumentError(TypeError):
    """An argument is of a type that the operation does not take."""


_USER_ERRORS: Final = (*RULE_ERRORS, ArgumentError)

Pause: TypeAlias = Callable[[tuple[object, ...]], Callable[[], None] | None]
pause_hook: ContextVar[Pause | None] = ContextVar("pause_hook", default=None)
"""Takes an operation's arguments. It may stop `jit` watching calls, and gives what resumes that."""


def operation(function: F) -> F:
    """Makes `function` apply its rule first, so that its body may trust the arguments."""
    name, function = function.__qualname__, nan_check.as_one_operation(function)

    @wraps(function)
    def checked(*arguments: object, **keywords: object) -> object:
        resume = (pause := pause_hook.get()) and pause((*arguments, *keywords.values()))
        try:
            _apply(name, _key(arguments), _key(tuple(keywords.items())) if keywords else None)
            return function(*arguments, **keywords)
        except _USER_ERRORS as error:
            error.__traceback__ = None
            raise
        finally:
            if resume:
                resume()

    return cast(F, checked)


def trim_traceback(function: F) -> F:
    """Trims the traceback of a user's error, so that it ends at the call of `function`."""
    function = nan_check.as_one_operation(function)

    @wraps(function)
    def trimmed(*arguments: object, **keywords: object) -> object:
        resume = (pause := pause_hook.get()) and pause((*arguments, *keywords.values()))
        try:
            return function(*arguments, **keywords)
        except _USER_ERRORS as error:
            # A bare `raise`, unlike `raise error`, does not add this frame again.
            error.__traceback__ = None
            raise
        finally:
            if resume:
                resume()

    return cast(F, trimmed)


def check(name: str, /, *arguments: object, **keywords: object) -> None:
    """Applies the rule of the operation `name`."""
    _apply(name, _key(arguments), _key(tuple(keywords.items())) if keywords else None)


def _key(argument: object) -> Hashable:
    """The cache key of an argument: just the properties that a rule can depend on."""
    if type(argument) in _SELF_KEYED_TYPES:
        return argument
    if isinstance(argument, Handle):
        node = node_of(argument)
        return Handle, node.shape, node.dtype
    if isinstance(argument, (tuple, list, range)):
        return tuple, *map(_key, argument)
    if isinstance(argument, float | np.floating):
        return (float,)
    if isinstance(argument, bool | np.bool_):
        return bool, bool(argument)
    if isinstance(argument, int | np.integer):
        return int(argument)
    if isinstance(argument, slice):
        return slice, *map(_bound, (argument.start, argument.stop, argument.step))
    if isinstance(argument, str):
        return str(argument)
    return _key(tuple(argument)) if isinstance(argument, Sequence) else (object, type(argument))


def _bound(bound: object) -> int | None:
    if bound is None or type(bound) is int:
        return bound
    if not isinstance(bound, SupportsIndex):
        raise ArgumentError(f"indexing: a slice cannot have {_describe(_key(bound))} as a bound")
    return operator.index(bound)


def _value(key: Any) -> Value:
    if not isinstance(key, tuple):
        if isinstance(key, DType):
            return exactly(key)
        return Size.of(key) if isinstance(key, int) else cast(Value, key)
    kind, *parts = key
    if kind is Handle:
        return TensorType(Shape(parts[0]), exactly(parts[1]))
    if kind is tuple:
        return tuple(map(_value, parts))
    if kind is slice:
        return Slice(*(None if part is None else Size.of(part) for part in parts))
    return bool(parts[0]) if kind is bool else 0.0 if kind is float else OPAQUE


@lru_cache(maxsize=_RULE_CACHE_SIZE)
def _apply(name: str, argument_keys: Any, keyword_keys: Any) -> None:
    rule = RULES[name]
    arguments = argument_keys[1:]
    keywords = {word: key for _, word, key in keyword_keys[1:]} if keyword_keys else {}
    _check_types(rule, arguments, keywords)
    rule.apply(list(map(_value, arguments)), {word: _value(key) for word, key in keywords.items()})


def _check_types(rule: Rule, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    """At run time every value is concrete, so an argument read as unknown has the wrong type."""
    try:
        bound = rule.signature.bind(*arguments, **keywords)
    except TypeError:
        return  # The call itself raises Python's usual error.
    for name, given in bound.arguments.items():
        reader, kind = rule.readers[name], rule.signature.parameters[name].kind
        if kind is Parameter.VAR_KEYWORD:
            for word, key in given.items():
                if not _is_known(reader(cast(Value, {word: _value(key)}))):
                    raise _wrong_type(rule, word, key)
            continue
        key = (tuple, *given) if kind is Parameter.VAR_POSITIONAL else given
        read = reader(_value(key))
        is_omitted = key is None and reader(OPAQUE) is not None
        if not _is_known(read) or (read is None and not is_omitted):
            raise _wrong_type(rule, name, key)


def _wrong_type(rule: Rule, name: str, key: Any) -> ArgumentError:
    hint = _hint(name, rule.readers.get(name), key)
    problem = f"{rule.name}: `{name}` cannot be {_describe(key)}"
    return ArgumentError(f"{problem}; {hint}" if hint else problem)


def _hint(name: str, reader: Reader | None, key: Any) -> str | None:
    if name == "dtype":
        return "a shape is one tuple" if isinstance(key, int) else "write `ht.float32` or the like"
    if key is None:
        return None
    if reader in (read_tensor, read_operand):
        return "make a tensor of data with `ht.asarray`"
    if reader is read_tensors:
        return "pass a list of tensors"
    if reader is read_spread_tensors:
        return "pass tensors one by one, or a list of them after `*`"
    return "read numbers from it with `.item()` or `.tolist()`" if _holds_array(key) else None


def _holds_array(key: Any) -> bool:
    return key in (Handle, np.ndarray) or (isinstance(key, tuple) and any(map(_holds_array, key)))


def _is_known(read: object) -> bool:
    if isinstance(read, tuple | dict):
        return all(map(_is_known, read.values() if isinstance(read, dict) else read))
    if isinstance(read, TensorType):
        return read.shape.is_known
    if isinstance(read, frozenset):
        return len(read) == 1
    return read.is_known if isinstance(read, Shape | Size) else not isinstance(read, Many | Opaque)


def _describe(key: Any) -> str:
    if not isinstance(key, tuple):
        return repr(key)
    kind, *parts = key
    if kind is tuple:
        return f"({', '.join(map(_describe, parts[:6]))}{', ...' * (len(parts) > 6)})"
    return "a Tensor" if kind is Handle else describe_type(parts[0] if kind is object else kind)


def describe_type(kind: type) -> str:
    """A type's name with its article. Another library's `Tensor` is qualified: `torch.Tensor`."""
    library = kind.__module__.partition(".")[0]
    name = f"{library}.Tensor" if kind.__name__ == "Tensor" else kind.__name__
    return f"{'an' if name.lower().startswith((*'aeiou', 'nd')) else 'a'} {name}"
