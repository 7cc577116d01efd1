"""Pairs a tree of axes with a tree of values, and replaces the tensors in trees and modules."""

import copy
import operator
from collections import deque
from collections.abc import Callable
from typing import Any

from hesper_typed.module.base import Module
from hesper_typed.module.traversal import tensors_in
from hesper_typed.tensor.operation import describe_type
from hesper_typed.tree import Structure, children, flatten, form_of, rebuild


def along(
    axes: Any,
    tree: object,
    change: Callable[[object, int | None, str], object],
    path: str,
    name: str,
) -> object:
    """Changes each branch of `tree` at which `axes`, a tree that stops higher up, has a leaf."""
    if (entries := children(axes)) is None:
        return change(tree, None if axes is None else operator.index(axes), path)
    branches = None if isinstance(tree, Module) else children(tree)
    if branches is not None and isinstance(axes, tuple | list) and isinstance(tree, tuple | list):
        keys = [key for key, _ in branches]
        entries = list(zip(keys, axes, strict=True)) if len(axes) == len(keys) else [(None, None)]
    if branches is None or dict(entries).keys() != dict(branches).keys():
        found = describe_type(type(tree)) + (f" of {len(branches)}" if branches is not None else "")
        raise ValueError(f"vmap: `{name}` has {axes!r} for {path}, which is {found}")
    by_key = dict(entries)
    changed = [along(by_key[key], x, change, f"{path}[{key!r}]", name) for key, x in branches]
    return _with_branches(tree, changed)


def with_leaves(tree: object, change: Callable[[object], object]) -> object:
    """`tree` with its leaves changed, and with a copy of each module that has its tensors changed.

    It is `tree` itself if nothing changes.
    """
    leaves, structure = flatten(tree, (Module,))
    modules = [leaf for leaf in leaves if isinstance(leaf, Module)]
    tensors = {id(x): x for x in tensors_in(modules)}
    memo = {key: change(x) for key, x in tensors.items()}
    is_same = all(memo[key] is x for key, x in tensors.items())
    changed = [
        (leaf if is_same else copy.deepcopy(leaf, memo))
        if isinstance(leaf, Module)
        else change(leaf)
        for leaf in leaves
    ]
    return tree if all(map(operator.is_, leaves, changed)) else rebuild(structure, changed)


def _with_branches(container: object, branches: list[object]) -> object:
    """A container like this one with other children, or itself if they are the same."""
    items, form = children(container), form_of(type(container))
    assert items is not None and form is not None
    if all(old is new for (_, old), new in zip(items, branches, strict=True)):
        return container
    keys = tuple(key for key, _ in items)
    maxlen = container.maxlen if isinstance(container, deque) else None
    return form.build(Structure(type(container), keys, maxlen=maxlen), branches)
