"""Escape analysis: the objects that outlive a traced call, and whether a replay can remake them."""

import enum
import gc
import threading
from collections.abc import Callable, Iterable
from types import FrameType, FunctionType, MethodType, ModuleType, TracebackType
from typing import Any

from hesper_typed.transforms.jit.kinds import (
    Role,
    has_value,
    is_constant,
    is_mutable_class,
    kind_of,
    slots_of,
)
from hesper_typed.transforms.jit.packages import Trust, trust_in
from hesper_typed.tree import attributes_of


def reachable(roots: Iterable[object], is_earlier: Callable[[object], bool]) -> list[Any]:
    """All that `roots` hold, down to constants and objects from before the call, each once."""
    found: dict[int, object] = {}
    pending = list(roots)
    for value in pending:
        if id(value) not in found:
            found[id(value)] = value
            if not is_constant(value) and not is_earlier(value):
                pending += parts_of(value)
    return list(found.values())


def can_remake(value: Any) -> bool:
    """Whether a replay can give its caller an equivalent of a new object, given its parts."""
    kind = type(value)
    role, read, fill, attributes = kind_of(kind)
    if is_constant(value) or role is Role.TENSOR:
        return True
    if role is Role.TUPLE:
        return kind in (tuple, MethodType) or (issubclass(kind, tuple) and is_mutable_class(kind))
    if role is Role.BUFFER:
        is_copied_whole = trust_in(kind.__module__) is not Trust.NONE or not _has_attributes(value)
        return kind is not memoryview and is_copied_whole
    if role is Role.OPAQUE:
        return is_stateless(value)
    if read is not None:
        is_own_namespace = attributes != "none" and getattr(value, "__dict__", None) is value
        return fill is not None and not is_own_namespace
    return not issubclass(kind, threading.local) and trust_in(kind.__module__) is not Trust.EFFECT


def _has_attributes(value: object) -> bool:
    return bool(getattr(value, "__dict__", None) or slots_of(type(value)))


def is_stateless(value: object) -> bool:
    """Whether all calls can share an opaque object that one of them made."""
    if type(value) is FunctionType:
        return not (value.__closure__ or value.__defaults__ or value.__kwdefaults__ or vars(value))
    if issubclass(type(value), type | ModuleType | enum.Enum):
        return True
    return has_value(type(value)) and not getattr(value, "__dict__", None)


def parts_of(value: Any) -> list[object]:
    """All that an object holds, as far as that can be seen."""
    kind = type(value)
    role, read, _, attributes = kind_of(kind)
    if kind is FunctionType:
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
    if role is Role.OPAQUE:
        is_ours = trust_in(kind.__module__) in (Trust.PURE, Trust.EFFECT)
        is_world = issubclass(kind, type | ModuleType | enum.Enum | FrameType | TracebackType)
        return [] if is_ours or is_world else gc.get_referents(value)
    parts = list(read(value)) if read else []
    if attributes != "none" and trust_in(kind.__module__) is not Trust.EFFECT:
        names, values = attributes_of(kind).read(value)
        parts += names, *values
    return parts
