"""Finds, selects and replaces the layers below a module by their dotted names."""

import inspect
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from hesper_typed.module.state_dict import suggestion
from hesper_typed.module.traversal import Stateful, walk
from hesper_typed.tree import MutableForm, Structure, children, form_of


def layers_of(root: Stateful) -> dict[str, Stateful]:
    """The root, as `""`, and each public layer under each of its names, parents first."""
    public = (entry for entry in walk(root) if not entry.is_private)
    return {"": root} | {e.path: e.value for e in public if isinstance(e.value, Stateful)}


def selects(pattern: str, path: str) -> bool:
    """Whether `pattern` is a run of whole parts of `path`. With a leading dot, the first parts."""
    start = "" if pattern.startswith(".") else "*."
    return fnmatchcase(f".{path}.", f"{start}{pattern}.*")


def pattern_hint(pattern: str, paths: Iterable[str]) -> str:
    """Suggests the nearest run of parts, for a pattern that selects none of `paths`."""
    length = len(pattern.strip(".").split("."))
    split = [path.split(".") for path in paths]
    runs = {".".join(parts[i : i + length]) for parts in split for i in range(len(parts))}
    return suggestion(pattern, sorted(runs - {pattern}))


def find_layer(root: Stateful, name: str) -> Stateful:
    layers = layers_of(root)
    if name not in layers:
        raise _no_layer(root, name)
    return layers[name]


def replace_layer(root: Stateful, name: str, layer: object) -> None:
    if isinstance(layer, type):
        raise TypeError(f"expected a layer, not a class; write {layer.__name__}(...)")
    if not callable(layer):
        raise TypeError(f"expected a layer to put at {name!r}, got a {type(layer).__name__}")
    if not name:
        raise ValueError("a module cannot replace itself: name a layer below it")
    if not (route := _route(root, name)):
        raise _no_layer(root, name)
    for container, key in reversed(route):
        if (layer := _put(container, key, layer)) is container:
            return


def _no_layer(root: Stateful, name: str) -> ValueError:
    hint = suggestion(name, list(layers_of(root)))
    return ValueError(f"{type(root).__name__} has no layer {name!r}{hint}")


def _route(value: Any, path: str) -> list[tuple[Any, Any]]:
    """Each container and key on the way to the callable at `path`. A key may have dots in it."""
    if callable(value) and not isinstance(value, Stateful):
        value = inspect.unwrap(value, stop=inspect.ismethod)  # A module under a decorator.
    items = vars(value).items() if isinstance(value, Stateful) else children(value) or ()
    for key, child in items:
        if path == str(key) and callable(child):
            return [(value, key)]
        if path.startswith(f"{key}.") and (rest := _route(child, path.removeprefix(f"{key}."))):
            return [(value, key), *rest]
    return []


def _put(container: Any, key: Any, child: object) -> object:
    """The container with `child` at `key`: the same one, unless it is a tuple."""
    form = form_of(type(container))
    if isinstance(container, Stateful):
        vars(container)[key] = child
    elif not isinstance(form, MutableForm):
        assert form is not None
        values = [child if each == key else old for each, old in form.children(container)]
        return form.build(Structure(type(container)), values)
    elif isinstance(container, dict) or isinstance(key, int):
        container[key] = child
    else:
        object.__setattr__(container, key, child)
    return container
