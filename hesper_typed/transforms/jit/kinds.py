"""How `jit` compares, reads and refills an object of each type."""

import array
import ctypes
import dataclasses
import enum
import functools
import io
import operator
import queue
import threading
import weakref
from collections import deque
from collections.abc import Callable, Collection, Hashable, Sequence
from contextvars import ContextVar
from types import (
    BuiltinFunctionType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, Final, Literal, NamedTuple, TypeAlias

import numpy as np

from hesper_typed.module.base import JITTED_CALL, Module
from hesper_typed.tensor import Tensor
from hesper_typed.transforms.jit.packages import Trust, trust_in
from hesper_typed.tree import MutableForm, form_of


class _Missing(enum.Enum):
    MISSING = enum.auto()


MISSING: Final = _Missing.MISSING
"""The value of a variable that is not set."""


class Role(enum.Enum):
    """What makes two objects interchangeable in a recording."""

    VALUE = enum.auto()
    """Equality."""
    TENSOR = enum.auto()
    """Shape, dtype and packing."""
    BUFFER = enum.auto()
    """The bytes."""
    TUPLE = enum.auto()
    """The parts, which never change."""
    OBJECT = enum.auto()
    """The parts, and those attributes that were used."""
    OPAQUE = enum.auto()
    """Identity, or `==` if it is hashable. It has state that cannot be read."""


_Attributes: TypeAlias = Literal["none", "hooked", "whole"]


class Kind(NamedTuple):
    """All that `jit` knows of a type."""

    role: Role
    read: Callable[[Any], Collection[object]] | None = None
    """Gives a container's parts. Those of a mapping are its keys and then its values."""
    fill: Callable[[Any, Sequence[object]], None] | None = None
    attributes: _Attributes = "none"
    """Whether they count one by one as they are used, or all at once."""


ATOMS: Final = frozenset({type(None), bool, int, float, complex, str, bytes, _Missing})
_VALUES: Final = (enum.Enum, np.generic, np.dtype, type(...), type(NotImplemented))
_C_DATA: Final = (ctypes._SimpleCData, ctypes.Array, ctypes.Structure)
_BUFFERS: Final = (np.ndarray, np.void, bytearray, memoryview, array.array, *_C_DATA)
_SEALED: Final = (type, ModuleType, FunctionType, BuiltinFunctionType, io.IOBase)
_VIEWS: Final = tuple(map(type, ({0: 0}.keys(), {0: 0}.values(), {0: 0}.items())))
_HEAP_TYPE: Final = 1 << 9
_IMMUTABLE_TYPE: Final = 1 << 8


def _referent(proxy: Any) -> list[object]:
    try:
        return [proxy.__repr__.__self__]
    except ReferenceError:
        return []


_FIXED_PARTS: Final[dict[type | tuple[type, ...], Callable[[Any], Collection[object]]]] = {
    (tuple, frozenset, *_VIEWS): tuple,
    slice: operator.attrgetter("start", "stop", "step"),
    MethodType: operator.attrgetter("__func__", "__self__"),
    functools.partial: operator.attrgetter("func", "args", "keywords"),
    weakref.ref: lambda reference: [reference()],
    weakref.ProxyTypes: _referent,
    MappingProxyType: lambda proxy: [*proxy, *proxy.values()],
}


def _find_kind(kind: type) -> Kind:
    if issubclass(kind, enum.Enum) and trust_in(kind.__module__) is Trust.NONE:
        return Kind(Role.OPAQUE, attributes="hooked")
    has_attributes = is_mutable_class(kind) and bool(kind.__dictoffset__ or slots_of(kind))
    attributes: _Attributes = "hooked" if has_attributes else "none"
    if issubclass(kind, _BUFFERS):
        return Kind(Role.BUFFER, attributes=attributes)
    if kind in ATOMS or issubclass(kind, _VALUES):
        return Kind(Role.VALUE)
    if issubclass(kind, Tensor):
        return Kind(Role.TENSOR)
    if issubclass(kind, _SEALED):
        return Kind(Role.OPAQUE)
    if kind is ContextVar:
        return Kind(Role.OPAQUE, lambda variable: [variable.get(MISSING)])
    if kind is queue.SimpleQueue:
        return Kind(Role.OPAQUE, lambda waiting: [None] * waiting.qsize())
    if issubclass(kind, SimpleNamespace | threading.local):
        return Kind(Role.OBJECT, attributes="whole")
    if issubclass(kind, set):
        return Kind(Role.OBJECT, tuple, _fill_set, attributes)
    # A container that is written in C may have a `__dict__`, but its class takes no hook.
    extras: _Attributes = "whole" if kind.__dictoffset__ and not has_attributes else attributes
    if issubclass(kind, dict | list | deque):
        return _collection(kind)._replace(attributes=extras)
    for bases, read in _FIXED_PARTS.items():
        if issubclass(kind, bases):
            return Kind(Role.OBJECT if has_attributes else Role.TUPLE, read, None, extras)
    if not issubclass(kind, Module) and not dataclasses.is_dataclass(kind):
        trust = trust_in(kind.__module__)
        if trust is Trust.PURE:
            return Kind(Role.OPAQUE)
        if trust is Trust.STANDARD and has_value(kind):
            return Kind(Role.VALUE)
    return Kind(Role.OBJECT if _is_plain(kind) else Role.OPAQUE, attributes=attributes)


kind_of: Final[Callable[[type], Kind]] = functools.lru_cache(1024)(_find_kind)


def _collection(kind: type) -> Kind:
    form = form_of(kind)
    assert isinstance(form, MutableForm)
    if not issubclass(kind, dict):
        return Kind(Role.OBJECT, tuple, lambda each, parts: form.fill(each, len(parts), parts))

    def read(mapping: object) -> Collection[object]:
        keys: Any
        keys, values = form.read(mapping)
        return *keys, *values

    def fill(mapping: object, parts: Sequence[object]) -> None:
        half = len(parts) // 2
        form.fill(mapping, parts[:half], parts[half:])

    return Kind(Role.OBJECT, read, fill)


def _fill_set(container: set[object], parts: Sequence[object]) -> None:
    container.clear()
    container.update(parts)


def _is_plain(kind: type) -> bool:
    """Whether an instance is nothing but its attributes, with no base that is written in C."""
    constructors = (vars(base).get("__new__") for base in kind.__mro__[:-1])
    return is_mutable_class(kind) and BuiltinFunctionType not in map(type, constructors)


def has_value(kind: type) -> bool:
    """Whether its instances are data that is hashed by value, and so taken never to change."""
    methods = {name: each for base in kind.__mro__[-2::-1] for name, each in vars(base).items()}
    return methods.get("__hash__") is not None and "__call__" not in methods


def is_mutable_class(kind: type) -> bool:
    return kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE


def _find_slots(kind: type) -> list[str]:
    members = (
        item for base in filter(is_mutable_class, kind.__mro__) for item in vars(base).items()
    )
    slots = (name for name, member in members if isinstance(member, MemberDescriptorType))
    return [name for name in slots if name != JITTED_CALL]


slots_of: Final[Callable[[type], list[str]]] = functools.lru_cache(1024)(_find_slots)


def is_constant(value: Any) -> bool:
    """Whether it is a value, or a tuple or the like of nothing but values."""
    if type(value) in ATOMS:
        return True
    role, read, _, _ = kind_of(type(value))
    if role is Role.TUPLE and read and issubclass(type(value), tuple | frozenset | slice):
        return all(map(is_constant, read(value)))
    return role is Role.VALUE


def is_same(one: Any, other: Any) -> bool:
    """Whether two constants or opaque objects are interchangeable.

    Unlike `==`, it tells `1` from `1.0`, `0.0` from `-0.0` and `Decimal("1")` from
    `Decimal("1.0")`, and a NaN is itself.
    """
    if one is other:
        return True
    kind = type(one)
    if kind is not type(other):
        return False
    if issubclass(kind, np.generic):
        return digest(one) == digest(other)
    if issubclass(kind, float | complex):
        return repr(one) == repr(other)
    if kind in ATOMS:
        return bool(one == other)
    role, read, _, _ = kind_of(kind)
    if read and issubclass(kind, tuple | frozenset | slice):
        ones, others = read(one), read(other)
        return len(ones) == len(others) and all(map(is_same, ones, others))
    try:
        if (kind is not dict and hash(one) != hash(other)) or not operator.eq(one, other):
            return False
    except TypeError:
        return False
    has_repr = role is Role.VALUE and any("__repr__" in vars(base) for base in kind.__mro__[:-1])
    return not has_repr or repr(one) == repr(other)


def digest(buffer: Any) -> Hashable:
    """Stands for the contents of an array, without keeping a copy."""
    if isinstance(buffer, np.ndarray | np.generic):
        return buffer.dtype, buffer.shape, hash(buffer.tobytes())
    return hash(bytes(buffer))
