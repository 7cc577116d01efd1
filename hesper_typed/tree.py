"""The table of containers, and the functions that take nested ones apart and put them together.

A tree is made of tuples, named tuples, lists, deques, dicts, dataclasses and `SimpleNamespace`s,
and their subclasses. `state_dict`, `grad`, the optimisers and `jit` all look a type up in
`form_of`. `flatten` and `rebuild` make a new tree with other leaves, and a `MutableForm` changes a
container in place, so that two names for one list stay two names for one list.
"""

import copy
import dataclasses
import functools
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, Final, NamedTuple, TypeAlias

Contents: TypeAlias = tuple[Hashable, Collection[object]]
"""The keys, or the length of a sequence, and the values."""


class Structure(NamedTuple):
    """A tree without its leaves. A leaf has no `kind`."""

    kind: type[Any] | None = None
    keys: tuple[Hashable, ...] = ()
    branches: tuple["Structure", ...] = ()
    maxlen: int | None = None
    """The length limit of a deque."""


class Form(ABC):
    """How to read and build one kind of container."""

    def read(self, container: Any) -> Contents:
        """Everything that it holds, without copying. This is fast enough for `jit`'s guards."""
        return len(container), container

    def children(self, container: Any) -> list[tuple[Any, object]]:
        """Its branches in a tree, under their positions, keys or field names."""
        return list(enumerate(container))

    @abstractmethod
    def build(self, structure: Structure, values: list[object]) -> object:
        """A new container that has these children."""


class MutableForm(Form):
    """A kind of container that can also be changed in place."""

    @abstractmethod
    def fill(self, container: Any, keys: Any, values: Sequence[object]) -> None:
        """Replaces all that it holds. `keys` and `values` are as `read` gives them."""

    def factory(self, container: Any) -> Callable[[], object]:
        """What makes empty containers like it, with its default factory or its length limit."""
        prototype = copy.copy(container)
        prototype.clear()
        return functools.partial(copy.copy, prototype)


class _Tuple(Form):
    def build(self, structure: Structure, values: list[object]) -> object:
        return _kind(structure)(values)


class _NamedTuple(Form):
    def children(self, container: Any) -> list[tuple[Any, object]]:
        return list(zip(container._fields, container, strict=True))

    def build(self, structure: Structure, values: list[object]) -> object:
        return _kind(structure)(*values)


class _List(MutableForm):
    def build(self, structure: Structure, values: list[object]) -> object:
        return _kind(structure)(values)

    def fill(self, container: Any, keys: Any, values: Sequence[object]) -> None:
        container.clear()
        container.extend(values)


class _Deque(_List):
    def build(self, structure: Structure, values: list[object]) -> object:
        queue: deque[object] = deque.__new__(_kind(structure))
        deque.__init__(queue, values, structure.maxlen)
        return queue


class _Dict(MutableForm):
    def read(self, container: Any) -> Contents:
        return tuple(container), container.values()

    def children(self, container: Any) -> list[tuple[Any, object]]:
        return list(container.items())

    def build(self, structure: Structure, values: list[object]) -> object:
        kind, items = _kind(structure), dict(zip(structure.keys, values, strict=True))
        return items if issubclass(kind, defaultdict) else kind(items)

    def fill(self, container: Any, keys: Any, values: Sequence[object]) -> None:
        container.clear()
        for key, value in zip(keys, values, strict=True):
            container[key] = value


class _Attributes(MutableForm):
    """An object's `__dict__` and slots. Instances are made without `__init__`, which has already
    had its effect on the attributes."""

    def __init__(self, kind: type[Any]) -> None:
        members = (item for base in kind.__mro__ for item in vars(base).items())
        self._slots = [
            name
            for name, member in members
            if isinstance(member, MemberDescriptorType) and name != "__dict__"
        ]
        create = SimpleNamespace.__new__ if issubclass(kind, SimpleNamespace) else object.__new__
        self._create: Callable[[], object] = functools.partial(create, kind)

    def read(self, container: Any) -> Contents:
        attributes = getattr(container, "__dict__", _NO_ATTRIBUTES)
        if self._slots:
            filled = (name for name in self._slots if hasattr(container, name))
            attributes = {name: getattr(container, name) for name in filled} | attributes
        return tuple(attributes), attributes.values()

    def children(self, container: Any) -> list[tuple[Any, object]]:
        names: Any
        names, values = self.read(container)
        return list(zip(names, values, strict=True))

    def build(self, structure: Structure, values: list[object]) -> object:
        instance = self._create()
        for name, value in zip(structure.keys, values, strict=True):
            object.__setattr__(instance, str(name), value)
        return instance

    def fill(self, container: Any, keys: Any, values: Sequence[object]) -> None:
        attributes = getattr(container, "__dict__", {})
        attributes.clear()
        for name in self._slots:
            with suppress(AttributeError):
                object.__delattr__(container, name)
        for name, value in zip(keys, values, strict=True):
            if name in self._slots:
                object.__setattr__(container, name, value)
            else:
                attributes[name] = value

    def factory(self, container: Any) -> Callable[[], object]:
        return self._create


class _Dataclass(_Attributes):
    """Only its fields are branches of a tree, though `read` and `fill` cover every attribute."""

    def children(self, container: Any) -> list[tuple[Any, object]]:
        names = (field.name for field in dataclasses.fields(container))
        return [(name, getattr(container, name)) for name in names if hasattr(container, name)]


_NO_ATTRIBUTES: Final[dict[str, object]] = {}
_LEAF: Final = Structure()
_NAMED_TUPLE: Final = _NamedTuple()
_COLLECTIONS: Final[dict[type, Form]] = {
    tuple: _Tuple(),
    list: _List(),
    deque: _Deque(),
    dict: _Dict(),
}


def _find_form(kind: type) -> Form | None:
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return _NAMED_TUPLE
    for base, form in _COLLECTIONS.items():
        if issubclass(kind, base):
            return form
    if issubclass(kind, SimpleNamespace):
        return _Attributes(kind)
    return _Dataclass(kind) if dataclasses.is_dataclass(kind) else None


form_of: Final[Callable[[type], Form | None]] = functools.lru_cache(1024)(_find_form)
"""The form of a type of container, and None for the type of a leaf."""

attributes_of: Final[Callable[[type], MutableForm]] = functools.lru_cache(1024)(_Attributes)
"""A form for the attributes of any other class, such as a module's, which trees leave whole."""


def children(value: object) -> list[tuple[Any, object]] | None:
    """A container's items under their positions, keys or field names, and None for a leaf."""
    form = form_of(type(value))
    return None if form is None else form.children(value)


def flatten(tree: object, leaf_types: tuple[type, ...] = ()) -> tuple[list[object], Structure]:
    """The leaves in order, and what `rebuild` needs. Instances of `leaf_types` are kept whole."""
    leaves: list[object] = []
    return leaves, _flatten(tree, leaf_types, leaves, set())


# A recursive closure would be a reference cycle, and keep the leaves' device memory.
def _flatten(
    value: object, leaf_types: tuple[type, ...], leaves: list[object], ancestors: set[int]
) -> Structure:
    items = None if isinstance(value, leaf_types) else children(value)
    if items is None:
        leaves.append(value)
        return _LEAF
    if id(value) in ancestors:
        raise ValueError(f"cannot walk a {type(value).__name__} that contains itself")
    ancestors.add(id(value))
    branches = tuple(_flatten(child, leaf_types, leaves, ancestors) for _, child in items)
    ancestors.remove(id(value))
    maxlen = value.maxlen if isinstance(value, deque) else None
    return Structure(type(value), tuple(key for key, _ in items), branches, maxlen)


def rebuild(structure: Structure, leaves: Iterable[object]) -> Any:
    """The tree of that structure with these leaves."""
    return _rebuild(structure, iter(leaves))


def _rebuild(structure: Structure, leaves: Iterator[object]) -> object:
    if structure.kind is None:
        return next(leaves)
    form = form_of(structure.kind)
    assert form is not None
    return form.build(structure, [_rebuild(branch, leaves) for branch in structure.branches])


def _kind(structure: Structure) -> type[Any]:
    assert structure.kind is not None
    return structure.kind
