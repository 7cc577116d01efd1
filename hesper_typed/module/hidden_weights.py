"""Warns of weights that a module holds where no traversal finds them, such as in a plain object.

They cannot simply join the state dict: the checkpoints that were saved without them would no
longer load.
"""

import gc
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, Final

from hesper_typed.module.traversal import Contents, Entry, Stateful, walk
from hesper_typed.shapes.dtypes import FLOATING
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.call_site import CallSite

# The search runs at every training step, and a module may hold a data set or a logger.
_MOST_OBJECTS: Final = 256
_MOST_ITEMS: Final = 32
_NOT_ENTERED: Final = (type, ModuleType, FrameType, CodeType)


def warn_of_hidden_weights(root: Stateful, contents: Contents) -> None:
    holders = _class_attributes(root, contents.entries) | contents.opaque
    if not holders:
        return
    seen = {id(root), *(id(entry.value) for entry in contents.entries)}
    for path, holder in holders.items():
        for found in _search(holder, seen):
            if _has_weights(found, root, seen):
                what = f"a {type(found).__name__}"
                what = what if found is holder else f"a {type(holder).__name__} that holds {what}"
                CallSite.current().warn(
                    f"{type(root).__name__}.{path} is {what}, which is neither saved nor trained; "
                    "keep layers and weights in a module's instance attributes, or in lists, dicts "
                    "or dataclass fields there, or start the name with `_` if this is meant"
                )
                break


def _class_attributes(root: Stateful, entries: list[Entry]) -> dict[str, object]:
    """The layers that are public attributes of a class, and not of its instances."""
    paths = {type(entry.value): f"{entry.path}." for entry in entries if not entry.is_private}
    return {
        path + name: value
        for kind, path in (paths | {type(root): ""}).items()
        for base in kind.__mro__[:-1]
        if base.__module__.partition(".")[0] != "hesper_typed"
        for name, value in vars(base).items()
        if issubclass(type(value), Stateful) and not name.startswith("_")
    }


def _search(holder: object, seen: set[int]) -> Iterator[Stateful | Tensor]:
    """Breadth first, and without running any of the objects' own code.

    A layer counts wherever it is. A tensor does not in a closure or under a private name, where it
    is most likely a constant.
    """
    pending = deque([(holder, True)])
    for _ in range(_MOST_OBJECTS):
        if not pending:
            return
        value, counts_tensors = pending.popleft()
        kind = type(value)
        if id(value) in seen or issubclass(kind, _NOT_ENTERED):
            continue
        if issubclass(kind, Stateful | Tensor):
            if counts_tensors or issubclass(kind, Stateful):
                yield value  # type: ignore[misc]
            continue
        seen.add(id(value))
        counts_tensors &= not issubclass(kind, FunctionType | MethodType | partial)
        attributes = _attributes(value)
        private = {id(part) for name, part in attributes.items() if str(name).startswith("_")}
        parts = chain(attributes.values(), (x for x in _referents(value) if x is not attributes))
        pending += (
            (part, counts_tensors and id(part) not in private)
            for part in parts
            if gc.is_tracked(part)
        )


def _attributes(value: object) -> dict[str, object]:
    with suppress(AttributeError, TypeError):
        return {} if _is_ours(value) else object.__getattribute__(value, "__dict__")
    return {}


def _referents(value: Any) -> Iterable[object]:
    if _is_ours(value):
        return ()
    if type(value) is FunctionType:
        return *(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__
    for kind in (dict, list, tuple, deque, set, frozenset):
        if issubclass(type(value), kind):
            return islice(dict.values(value) if kind is dict else kind.__iter__(value), _MOST_ITEMS)
    return gc.get_referents(value)


def _is_ours(value: object) -> bool:
    module = (value if type(value) is FunctionType else type(value)).__module__
    return str(module).partition(".")[0] == "hesper_typed"


def _has_weights(found: Stateful | Tensor, root: Stateful, seen: set[int]) -> bool:
    """Whether it has a floating tensor that `root` lacks. A layer above `root` does not count."""
    values: list[object] = [found]
    if isinstance(found, Stateful):
        entries = walk(found)
        if any(entry.value is root for entry in entries):
            return False
        values = [entry.value for entry in entries if not entry.is_private]
    return any(isinstance(x, Tensor) and x.dtype in FLOATING and id(x) not in seen for x in values)
