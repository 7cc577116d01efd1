"""The Python objects that `jit` looks inside, and how to read, refill and remake each kind.

These are changed in place and keep their identity: two names for one list stay two names for one
list. `tree.py` is for the other job, making a new value that has other leaves.
"""

import argparse
import copy
import dataclasses
import functools
import sys
from collections import deque
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from pathlib import PurePath
from types import CellType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any, Final, NamedTuple, TypeAlias

from hesper_typed.module.base import Module
from hesper_typed.tensor import Tensor

Contents: TypeAlias = tuple[Hashable, Collection[object]]
"""The keys or the length, and the values."""


class Form(NamedTuple):
    read: Callable[[Any], Contents]
    fill: Callable[[Any, Any, Sequence[object]], None]
    factory: Callable[[Any], Callable[[], object]]
    """Given a container, what makes empty ones like it."""


@dataclasses.dataclass(frozen=True, eq=False)
class Global:
    """A variable of a Python module or a class, as a container like the cell of a closure."""

    namespace: dict[str, object] | type
    name: str


def is_tuple(kind: type) -> bool:
    return kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_fields"))


def _find_form(kind: type) -> Form | None:
    """How to look inside a mutable container, or None for any other object."""
    if kind in (CellType, Global):
        return _CELL if kind is CellType else _GLOBAL
    if issubclass(kind, list | deque):
        return _SEQUENCE
    if issubclass(kind, dict):
        return _MAPPING
    if issubclass(kind, Module):
        return _ATTRIBUTES
    is_record = issubclass(kind, SimpleNamespace | argparse.Namespace) or dataclasses.is_dataclass(
        kind
    )
    if is_record or (kind.__new__ is object.__new__ and is_users(kind.__module__)):
        members = (member for base in kind.__mro__ for member in vars(base).values())
        slots = [each.__name__ for each in members if isinstance(each, MemberDescriptorType)]
        return _slotted(slots) if slots and slots != ["__dict__"] else _ATTRIBUTES
    return None


form_of: Final[Callable[[type], Form | None]] = functools.lru_cache(1024)(_find_form)


def is_users(module_name: str | None) -> bool:
    """Whether a Python module is part of the program, rather than of a library that it uses.

    One that is written with tensors is, so that a package works the same once it is installed.
    """
    package = (module_name or "").partition(".")[0]
    if package == "hesper_typed" or package in sys.stdlib_module_names:
        return False
    namespace = getattr(sys.modules.get(module_name or ""), "__dict__", {})
    folders = PurePath(namespace.get("__file__") or "").parts
    is_installed = "site-packages" in folders or "dist-packages" in folders
    return not is_installed or any(map(_is_ours, list(namespace.values())))


def _is_ours(value: object) -> bool:
    if type(value) is ModuleType:
        return value.__name__.partition(".")[0] == "hesper_typed"
    return value is Tensor or value is Module


def _fill_sequence(sequence: list[object], _: int, values: Sequence[object]) -> None:
    sequence.clear()
    sequence.extend(values)


def _fill_mapping(
    mapping: dict[Any, object], keys: Sequence[Any], values: Sequence[object]
) -> None:
    mapping.clear()
    for key, value in zip(keys, values, strict=True):
        mapping[key] = value


def _copies(container: list[object] | dict[object, object]) -> Callable[[], object]:
    """Copying keeps a `defaultdict`'s factory and a `deque`'s length limit."""
    prototype = copy.copy(container)
    prototype.clear()
    return functools.partial(copy.copy, prototype)


def _instances(instance: object) -> Callable[[], object]:
    """Not through `__init__`, which has already had its effect on the attributes."""
    kind = type(instance)
    create = SimpleNamespace.__new__ if isinstance(instance, SimpleNamespace) else object.__new__
    return functools.partial(create, kind)


def _read_attributes(instance: object) -> Contents:
    attributes = getattr(instance, "__dict__", _NO_ATTRIBUTES)
    return tuple(attributes), attributes.values()


def _fill_attributes(instance: object, names: Sequence[str], values: Sequence[object]) -> None:
    _fill_mapping(getattr(instance, "__dict__", {}), names, values)


def _slotted(slots: Sequence[str]) -> Form:
    def read(instance: object) -> Contents:
        filled = {name: getattr(instance, name) for name in slots if hasattr(instance, name)}
        filled |= getattr(instance, "__dict__", _NO_ATTRIBUTES)
        return tuple(filled), filled.values()

    def fill(instance: object, names: Sequence[str], values: Sequence[object]) -> None:
        _fill_attributes(instance, (), ())
        for name in slots:
            with suppress(AttributeError):
                object.__delattr__(instance, name)
        for name, value in zip(names, values, strict=True):
            object.__setattr__(instance, name, value)

    return Form(read, fill, _instances)


def _read_cell(cell: CellType) -> Contents:
    try:
        return 1, (cell.cell_contents,)
    except ValueError:
        return 0, ()


def _fill_cell(cell: CellType, _: int, values: Sequence[object]) -> None:
    if values:
        cell.cell_contents = values[0]
    else:
        del cell.cell_contents


def _read_global(variable: Global) -> Contents:
    namespace = variable.namespace
    try:
        return 1, ((vars(namespace) if isinstance(namespace, type) else namespace)[variable.name],)
    except KeyError:
        return 0, ()


def _fill_global(variable: Global, _: int, values: Sequence[object]) -> None:
    namespace, name = variable.namespace, variable.name
    if isinstance(namespace, dict):
        if values:
            namespace[name] = values[0]
        else:
            namespace.pop(name, None)
    elif values:
        setattr(namespace, name, values[0])
    elif name in vars(namespace):
        delattr(namespace, name)


_NO_ATTRIBUTES: Final[dict[str, object]] = {}
_SEQUENCE: Final = Form(lambda sequence: (len(sequence), sequence), _fill_sequence, _copies)
_MAPPING: Final = Form(lambda mapping: (tuple(mapping), mapping.values()), _fill_mapping, _copies)
_ATTRIBUTES: Final = Form(_read_attributes, _fill_attributes, _instances)
_CELL: Final = Form(_read_cell, _fill_cell, lambda _: CellType)
_GLOBAL: Final = Form(_read_global, _fill_global, lambda variable: lambda: variable)
