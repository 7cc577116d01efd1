"""Takes nested tuples, lists, dicts, NamedTuples and dataclasses apart, and puts them together."""

import dataclasses
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple


class Structure(NamedTuple):
    """A tree without its leaves. A leaf has no `kind`."""

    kind: type[Any] | None = None
    keys: tuple[Hashable, ...] = ()
    branches: tuple["Structure", ...] = ()


_LEAF = Structure()


def children(value: object) -> list[tuple[Any, object]] | None:
    """A container's items under their positions, keys or field names, and None for a leaf."""
    if isinstance(value, tuple | list):
        return list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if isinstance(value, dict):
        return list(value.items())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in dataclasses.fields(value))
        return [(name, getattr(value, name)) for name in names if hasattr(value, name)]
    return None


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
    return Structure(type(value), tuple(key for key, _ in items), branches)


def rebuild(structure: Structure, leaves: Iterable[object]) -> Any:
    """The tree of that structure with these leaves."""
    return _rebuild(structure, iter(leaves))


def _rebuild(structure: Structure, leaves: Iterator[object]) -> object:
    kind = structure.kind
    if kind is None:
        return next(leaves)
    values = [_rebuild(branch, leaves) for branch in structure.branches]
    if hasattr(kind, "_fields"):
        return kind(*values)
    if issubclass(kind, tuple | list):
        return kind(values)
    items = dict(zip(structure.keys, values, strict=True))
    if issubclass(kind, dict):
        return items if kind is defaultdict else kind(items)
    # Not through `__init__`, whose `__post_init__` has already had its effect on the fields.
    instance = object.__new__(kind)
    for name, value in items.items():
        object.__setattr__(instance, str(name), value)
    return instance
