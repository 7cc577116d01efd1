"""Reports each read, write and deletion of an attribute, by hooks that exist only during a trace.

A hook on the class sees every route to an attribute: `getattr`, `vars`, `match`, format strings
and code in C as well as `x.name`.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType, ModuleType
from typing import Any, Final, TypeAlias

from hesper_typed.runtime.interrupts import interrupts

Watcher: TypeAlias = Callable[[Any, str, FrameType], None]
"""Takes the object, the attribute's name, and the frame that asks for it."""

ACCESSORS: Final = ("__getattribute__", "__setattr__", "__delattr__")

_watchers: ContextVar[tuple[Watcher, ...]] = ContextVar("watchers", default=())
_lock: Final = threading.RLock()
_watch_count = 0
_replaced: Final[dict[tuple[type, str], object]] = {}
"""For each hook, the class's own accessor that it stands in for, or None."""
_modules: Final[list[ModuleType]] = []


@contextmanager
def watching_attributes(watcher: Watcher) -> Iterator[None]:
    """Calls `watcher` for this context's accesses to whatever is given to `hook_*` meanwhile."""
    global _watch_count
    token = None
    try:
        with interrupts, _lock:
            _watch_count += 1
            token = _watchers.set((*_watchers.get(), watcher))
        yield
    finally:
        with interrupts, _lock:
            if token is not None:
                _watchers.reset(token)
                _watch_count -= 1
            if not _watch_count:
                _remove_hooks()


def hook_instances(kind: type) -> bool:
    """Reports accesses to instances of `kind` before they happen. False if the class refuses."""
    with _lock:
        for accessor in ACCESSORS:
            owner = next(base for base in kind.__mro__ if accessor in vars(base))
            if (owner, accessor) not in _replaced:
                own = _replaced[kind, accessor] = vars(kind).get(accessor)
                try:
                    type.__setattr__(kind, accessor, _hook(kind, accessor, own))
                except TypeError:
                    del _replaced[kind, accessor]
                    return False
    return True


def hook_module(module: ModuleType) -> None:
    """Reports accesses to a Python module's variables."""
    with _lock:
        if type(module) is ModuleType:
            _modules.append(module)
            module.__class__ = _HookedModule
        elif type(module) is not _HookedModule:
            hook_instances(type(module))


def _hook(kind: type[Any], accessor: str, own: Any) -> Callable[..., object]:
    def hook(instance: object, name: str, *value: object) -> object:
        for watcher in _watchers.get():
            watcher(instance, name, sys._getframe(1))
        if own is None:
            return getattr(super(kind, instance), accessor)(name, *value)
        return own.__get__(instance, kind)(name, *value)

    return hook


class _HookedModule(ModuleType):
    def __getattribute__(self, name: str) -> object:
        try:
            return super().__getattribute__(name)
        finally:  # Afterwards, since a package may load a name on its first use.
            for watcher in _watchers.get():
                watcher(self, name, sys._getframe(1))


for _accessor in ACCESSORS[1:]:
    setattr(_HookedModule, _accessor, _hook(_HookedModule, _accessor, None))


def _remove_hooks() -> None:
    while _replaced:
        (kind, accessor), own = _replaced.popitem()
        if own is not None:
            type.__setattr__(kind, accessor, own)
        elif accessor in vars(kind):
            type.__delattr__(kind, accessor)
    while _modules:
        module: Any = _modules.pop()
        if issubclass(type(module), _HookedModule):
            module.__class__ = ModuleType
