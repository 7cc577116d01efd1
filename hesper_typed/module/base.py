"""`Module`, the base of every layer and model."""

import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, Final, NamedTuple, Self, TypeAlias

from numpy.typing import NDArray

from hesper_typed.contracts.checked import check_methods, record_sizes
from hesper_typed.contracts.observations import INIT_SIZES
from hesper_typed.module.state_dict import load_state, suggestion
from hesper_typed.shapes.dtypes import FLOATING, DType
from hesper_typed.shapes.errors import DTypeError
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.handle import assign, node_of
from hesper_typed.tree import children, flatten

JITTED_CALL: Final = "_jitted_call"
"""The slot in which a module that `jit` returned keeps its recordings."""


class Module:
    """Holds tensors and other modules as attributes, alone or in lists, tuples and dicts.

    A subclass defines `__call__`, and need not call `super().__init__()`. Its annotated methods
    are checked at run time. Two attributes that hold the same tensor are tied.
    """

    training: bool = True
    """Whether dropout and batch norm behave as in training. `train` and `eval` set it."""
    _frozen_names: frozenset[str] = frozenset()
    _statistics: ClassVar[tuple[str, ...]] = ()
    """The attributes that are saved with the weights, but never trained."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if {*vars(cls).get("__slots__", ())} - {"__weakref__", JITTED_CALL}:
            raise TypeError(
                f"{cls.__name__} cannot have slots: a module's tensors are found in its `__dict__`"
            )
        check_methods(cls)

    if not TYPE_CHECKING:

        def __new__(cls, *args, **kwargs):
            # Not in `__init_subclass__`, which runs before `@dataclass` has written `__init__`.
            for base in cls.__mro__:
                if base is not Module and issubclass(base, Module):
                    record_sizes(base)
            return super().__new__(cls)

    def __init__(self) -> None:
        super().__init__()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        hint = "; rename `forward` to `__call__`" if hasattr(self, "forward") else ""
        raise NotImplementedError(f"{type(self).__name__} does not define `__call__`{hint}")

    def state_dict(self) -> dict[str, Tensor]:
        """The present values of the tensors whose names do not start with `_`, by dotted path."""
        tensors = _public_tensors(self)
        snapshots = {id(tensor): Tensor(node_of(tensor)) for tensor in tensors.values()}
        return {path: snapshots[id(tensor)] for path, tensor in tensors.items()}

    def parameters(self) -> dict[str, Tensor]:
        """The floating, unfrozen tensors themselves. A tied one is listed under its first name."""
        seen = {id(entry.value) for entry in walk(self) if entry.is_fixed}
        parameters = {}
        for path, tensor in _public_tensors(self).items():
            if tensor.dtype in FLOATING and id(tensor) not in seen:
                seen.add(id(tensor))
                parameters[path] = tensor
        return parameters

    def load_state_dict(
        self, state: Mapping[str, Tensor | NDArray[Any]], strict: bool = True
    ) -> Self:
        """Takes the values in `state`: all of them, or none if any does not fit.

        Floating values are converted to the module's dtype, and one name of a tied tensor is
        enough. Missing and unexpected names are errors unless `strict` is false.
        """
        load_state(type(self).__name__, _public_tensors(self), state, strict=strict)
        return self

    def freeze(self, *names: str) -> Self:
        """Leaves tensors out of `parameters()`: those at or under the dotted `names`, or all."""
        for entry in _select(self, names):
            vars(entry.owner)["_frozen_names"] = entry.owner._frozen_names | {entry.name}
        return self

    def unfreeze(self, *names: str) -> Self:
        """Undoes `freeze`."""
        thawed = {id(entry.value) for entry in _select(self, names)}
        for entry in walk(self):
            if id(entry.value) in thawed:
                vars(entry.owner)["_frozen_names"] = entry.owner._frozen_names - {entry.name}
        return self

    def train(self, mode: bool = True) -> Self:
        """Sets `training`, here and in every module below. Modules start out training."""
        for module in (self, *(entry.value for entry in walk(self))):
            if isinstance(module, Module):
                object.__setattr__(module, "training", mode)
        return self

    def eval(self) -> Self:
        """Turns dropout off, and has batch norm use its running statistics."""
        return self.train(False)

    def astype(self, dtype: DType) -> Self:
        """Converts every floating tensor, private ones too."""
        if dtype not in FLOATING:
            raise DTypeError(f"a module converts to float32 or float16, not to {dtype!r}")
        for entry in walk(self):
            if isinstance(entry.value, Tensor) and entry.value.dtype in FLOATING - {dtype}:
                assign(entry.value, node_of(entry.value.astype(dtype)))
        return self

    def summary(self, *args: object, **kwargs: object) -> str:
        """A table of the layers, with their parameter counts and their outputs for these inputs.

        It computes nothing and leaves the module as it was.
        """
        from hesper_typed.module.summary import summarize

        return summarize(self, args, kwargs)

    def __repr__(self) -> str:
        from hesper_typed.module.summary import outline

        return outline(self)


class Entry(NamedTuple):
    """A tensor or module: at `path` from the root, and at `name` in the nearest module above."""

    path: str
    owner: Module
    name: str
    value: Tensor | Module
    is_private: bool

    @property
    def is_fixed(self) -> bool:
        return self.name in self.owner._frozen_names or self.name in self.owner._statistics


def walk(root: Module) -> Iterator[Entry]:
    """Everything below `root`, parents first, once for each path that has no cycle in it."""
    ancestors: set[int] = set()

    def visit(
        value: object, owner: Module, path: str, name: str, is_private: bool
    ) -> Iterator[Entry]:
        if isinstance(value, Module):
            owner, name = value, ""
            items = [item for item in vars(value).items() if item[0] != INIT_SIZES]
        else:
            items = _items_of(value)
        ancestors.add(id(value))
        for key, child in items:
            if callable(child) and not isinstance(child, Module):
                child = inspect.unwrap(child)  # A module under a decorator.
            if child is None or isinstance(child, int | float | str) or id(child) in ancestors:
                continue
            hides = is_private or (str(key).startswith("_") and not isinstance(value, dict))
            if isinstance(child, Tensor | Module):
                yield Entry(f"{path}{key}", owner, f"{name}{key}", child, hides)
            if not isinstance(child, Tensor):
                yield from visit(child, owner, f"{path}{key}.", f"{name}{key}.", hides)
        ancestors.remove(id(value))

    return visit(root, root, "", "", False)


def tensors_in(tree: object) -> Iterator[Tensor]:
    """Every tensor in a tree of tensors and modules, the frozen and the private too."""
    for leaf in flatten(tree, (Module,))[0]:
        values = [entry.value for entry in walk(leaf)] if isinstance(leaf, Module) else [leaf]
        yield from (value for value in values if isinstance(value, Tensor))


def _items_of(value: object) -> list[tuple[Any, object]]:
    if isinstance(value, set | frozenset) and any(isinstance(each, Module) for each in value):
        raise TypeError("a set has no order to name its layers by; keep them in a list or a dict")
    return children(value) or []


def _public_tensors(module: Module) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for path, _, _, value, is_private in walk(module):
        if is_private or isinstance(value, Module):
            continue
        if tensors.setdefault(path, value) is not value:
            raise ValueError(f"two tensors of {type(module).__name__} are both named {path!r}")
    return tensors


def _select(module: Module, names: tuple[str, ...]) -> list[Entry]:
    """The tensors at or under `names`, or all of them if there are none."""
    entries = list(walk(module))
    selected = [] if names else entries
    for name in names:
        found = [entry for entry in entries if f"{entry.path}.".startswith(f"{name}.")]
        if not found:
            hint = suggestion(name, [entry.path for entry in entries])
            raise ValueError(f"{type(module).__name__} has no tensor or layer {name!r}{hint}")
        selected += found
    return [entry for entry in selected if isinstance(entry.value, Tensor)]


Watcher: TypeAlias = Callable[[Module, str], None]

_watchers: ContextVar[tuple[Watcher, ...]] = ContextVar("watchers", default=())
_ACCESSORS: Final = ("__getattribute__", "__setattr__", "__delattr__")
_watch_lock: Final = threading.Lock()
_watch_count = 0


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Calls `watcher` before each read, write or deletion of a module's attribute in this context.

    The hooks exist only meanwhile, since they make every access several times slower.
    """
    _count_watchers(+1)
    token = _watchers.set((*_watchers.get(), watcher))
    try:
        yield
    finally:
        _watchers.reset(token)
        _count_watchers(-1)


def _count_watchers(change: int) -> None:
    global _watch_count
    with _watch_lock:
        _watch_count += change
        for accessor in _ACCESSORS:
            if not _watch_count:
                delattr(Module, accessor)
            elif accessor not in vars(Module):
                setattr(Module, accessor, _reporting(getattr(object, accessor)))


def _reporting(access: Callable[..., object]) -> Callable[..., object]:
    def report(module: Module, name: str, *value: object) -> object:
        if watchers := _watchers.get():
            token = _watchers.set(())
            try:
                for watcher in watchers:
                    watcher(module, name)
            finally:
                _watchers.reset(token)
        return access(module, name, *value)

    return report
