"""Finds the tensors and layers below a module, with their dotted paths."""

import inspect
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

from hesper_typed.contracts.observations import INIT_SIZES
from hesper_typed.shapes.dtypes import FLOATING
from hesper_typed.tensor import Tensor
from hesper_typed.tree import children, flatten


class Stateful:
    """The part of `Module` that a traversal reads. Every instance is a `Module`."""

    __slots__ = ()

    _frozen_names: frozenset[str] = frozenset()
    _statistics: ClassVar[tuple[str, ...]] = ()
    """The attributes that are saved with the weights, but never trained."""


class Entry(NamedTuple):
    """A tensor or layer: at `path` from the root, and at `name` in its `owner`, the layer above."""

    path: str
    owner: Stateful
    name: str
    value: Tensor | Stateful
    is_private: bool

    @property
    def is_statistic(self) -> bool:
        return self.name in self.owner._statistics

    @property
    def is_fixed(self) -> bool:
        return self.name in self.owner._frozen_names or self.is_statistic


class Contents(NamedTuple):
    """All that is below a layer, parents first, once for each path that has no cycle in it."""

    entries: list[Entry]
    opaque: dict[str, object]
    """By path, the public objects that are neither layers nor containers, and were not entered."""


def contents_of(root: Stateful) -> Contents:
    contents = Contents([], {})
    _visit(root, root, "", "", False, contents, set())
    return contents


def walk(root: Stateful) -> list[Entry]:
    return contents_of(root).entries


def _visit(
    value: object,
    owner: Stateful,
    path: str,
    name: str,
    is_private: bool,
    contents: Contents,
    ancestors: set[int],
) -> None:
    items: list[tuple[Any, object]] | None
    if isinstance(value, Stateful):
        owner, name = value, ""
        items = [item for item in vars(value).items() if item[0] != INIT_SIZES]
    else:
        items = children(value)
        if isinstance(value, set | frozenset) and any(isinstance(each, Stateful) for each in value):
            raise TypeError(
                "a set has no order to name its layers by; keep them in a list or a dict"
            )
        if items is None:
            contents.opaque.update({} if is_private else {path[:-1]: value})
            return
        if not is_private and getattr(value, "__dict__", None):
            # Such as what a dataclass's `__post_init__` sets besides its fields.
            named = {id(child) for _, child in items}
            for key, other in vars(value).items():
                if id(other) not in named and not key.startswith("_"):
                    contents.opaque[f"{path}{key}"] = other
    ancestors.add(id(value))
    for key, child in items:
        if callable(child) and not isinstance(child, Stateful):
            child = inspect.unwrap(child, stop=inspect.ismethod)  # A module under a decorator.
        if child is None or isinstance(child, int | float | str) or id(child) in ancestors:
            continue
        hides = is_private or (str(key).startswith("_") and not isinstance(value, dict))
        if isinstance(child, Tensor | Stateful):
            contents.entries.append(Entry(f"{path}{key}", owner, f"{name}{key}", child, hides))
        if not isinstance(child, Tensor):
            _visit(child, owner, f"{path}{key}.", f"{name}{key}.", hides, contents, ancestors)
    ancestors.remove(id(value))


def public_tensors(root: Stateful, entries: list[Entry]) -> dict[str, Tensor]:
    """The tensors of the state dict themselves. `entries` is the walk of `root`."""
    tensors: dict[str, Tensor] = {}
    for path, _, _, value, is_private in entries:
        if is_private or isinstance(value, Stateful):
            continue
        if tensors.setdefault(path, value) is not value:
            raise ValueError(f"two tensors of {type(root).__name__} are both named {path!r}")
    return tensors


def trainable_tensors(root: Stateful, entries: list[Entry]) -> dict[str, Tensor]:
    seen = {id(entry.value) for entry in entries if entry.is_fixed}
    parameters = {}
    for path, tensor in public_tensors(root, entries).items():
        if tensor.dtype in FLOATING and id(tensor) not in seen:
            seen.add(id(tensor))
            parameters[path] = tensor
    return parameters


def trained_names(root: Stateful) -> list[str]:
    """The state dict's names but for the frozen weights'. Statistics and counters still change."""
    entries = walk(root)
    frozen = {id(entry.value) for entry in entries if entry.is_fixed and not entry.is_statistic}
    tensors = public_tensors(root, entries).items()
    return [name for name, x in tensors if id(x) not in frozen or x.dtype not in FLOATING]


def tensors_in(tree: object) -> Iterator[Tensor]:
    """Every tensor in a tree of tensors and modules, the frozen and the private too."""
    for leaf in flatten(tree, (Stateful,))[0]:
        values = [entry.value for entry in walk(leaf)] if isinstance(leaf, Stateful) else [leaf]
        yield from (value for value in values if isinstance(value, Tensor))
