"""`jit`, which records a function's kernels once for each signature and then replays them."""

import functools
import inspect
import itertools
import pkgutil
import threading
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import MethodType
from typing import Any, ClassVar, Final, SupportsIndex, TypeAlias, TypeVar, cast

from hesper_typed.contracts.checked import checked
from hesper_typed.graph.node import is_retaining
from hesper_typed.module.base import JITTED_CALL, Module
from hesper_typed.runtime import backend, nan_check, options
from hesper_typed.runtime.executor import CompiledGraph
from hesper_typed.runtime.log import logger
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.handle import is_inlining
from hesper_typed.transforms.jit.cache_key import Snapshot
from hesper_typed.transforms.jit.replay import Recording
from hesper_typed.transforms.jit.tracer import is_tracing, trace_call

F = TypeVar("F", bound=Callable[..., object])

MANY_TRACES: Final = 10
MOST_ENTRIES: Final = 128
# Other decorators, such as jaxtyping's, read these.
_FUNCTION_ATTRIBUTES: Final = ("__globals__", "__code__", "__defaults__", "__kwdefaults__")


class RetraceWarning(UserWarning):
    """A jitted function keeps meeting new signatures, and so gains little from `jit`."""


def jit(function: F) -> F:
    """Traces `function` once for each signature, and from then on replays its kernels.

    The signature is the shapes and dtypes of the tensors, and every other value, in the arguments
    and in the modules and variables that the function uses. So pass what changes on each call,
    such as a position, as a tensor. Results, writes to tensors and modules, and random draws are
    as without `jit`. Other effects, such as printing, happen only while tracing, when no tensor's
    value can be read.

    A module gives a module that has the very same attributes, and whose calls are replayed.
    """
    if isinstance(function, staticmethod | classmethod):
        return cast(F, type(function)(jit(function.__func__)))
    if isinstance(function, Module):
        is_jitted = isinstance(function, _JittedModule)
        return function if is_jitted else cast(F, _alias(function, _jitted_class(type(function))))
    if not callable(function):
        raise TypeError(f"jit takes a function or a module, not a {type(function).__name__}")
    return cast(F, _Jitted(function))


@dataclass(eq=False, slots=True)
class _Entry:
    """What follows from a signature: a replay, or else more objects that decide which one."""

    captured: Sequence[object] = ()
    replay: Callable[[list[Any]], object] | None = None
    last_use: int = 0


_Key: TypeAlias = tuple[object, Hashable]
"""The entry before, or at first the options of lowering, and the next part of the signature."""


class _Jitted:
    def __init__(self, function: Callable[..., object]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__ = function
        self._entries: dict[_Key, _Entry] = {}
        self._clock = itertools.count()
        self._lock = threading.Lock()
        self._trace_count = 0
        self._last_arguments: dict[str, str] = {}

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        # An enclosing transformation, or the check of each operation, has to see inside.
        if is_tracing() or is_retaining() or is_inlining() or nan_check.is_enabled:
            return self.__wrapped__(*args, **kwargs)
        snapshot = Snapshot()
        known = [args, tuple(kwargs), *kwargs.values()]
        key: _Key = options.current(), snapshot.add(known)
        while entry := self._entries.get(key):
            entry.last_use = next(self._clock)
            if entry.replay:
                return entry.replay(snapshot.objects)
            known += entry.captured
            key = entry, snapshot.add(entry.captured)
        with self._lock:
            replay = self._record(args, kwargs, known, snapshot, key)
        return replay(snapshot.objects)

    def _record(
        self,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        known: Sequence[object],
        snapshot: Snapshot,
        key: _Key,
    ) -> Callable[[list[Any]], object]:
        traced = trace_call(self.__wrapped__, args, kwargs, known)
        if traced.captured:
            key = self._remember(key, _Entry(traced.captured)), snapshot.add(traced.captured)
        recording = Recording(traced, snapshot)
        graph = recording.graph
        program: CompiledGraph = backend.executor().compile(
            graph.inputs, graph.outputs, recording.returned
        )
        for change in traced.changes:
            if id(change.container) not in snapshot.positions:
                change.restore()  # The program's own bookkeeping happens once, as it traces.
        self._note_trace(args, kwargs)
        replay = functools.partial(recording.replay, program)
        if traced.is_repeatable:
            self._remember(key, _Entry(replay=replay))
        return replay

    def _remember(self, key: _Key, entry: _Entry) -> _Entry:
        entries = self._entries
        entry.last_use = next(self._clock)
        entries[key] = entry
        if len(entries) > MOST_ENTRIES:
            del entries[min(entries, key=lambda key: entries[key].last_use)]
        return entry

    def _note_trace(self, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        before, now = self._last_arguments, _describe_arguments(self.__wrapped__, args, kwargs)
        self._last_arguments = now
        self._trace_count += 1
        causes = (
            f"`{name}` changed from {before[name]} to {text}"
            for name, text in now.items()
            if before.get(name, text) != text
        )
        cause = next(causes, "something in a container, a module or a captured variable changed")
        name = getattr(self, "__qualname__", type(self.__wrapped__).__name__)
        logger.info("traced %s%s", name, f" again: {cause}" if self._trace_count > 1 else "")
        if self._trace_count == MANY_TRACES:
            message = (
                f"jit has traced `{name}` {MANY_TRACES} times, this time because {cause}; to avoid "
                "a retrace, pass a number that changes as a tensor, and pad tensors to a few shapes"
            )
            warnings.warn(message, RetraceWarning, stacklevel=4)

    def __get__(self, instance: object, owner: type | None = None) -> object:
        is_method = instance is not None and inspect.isfunction(inspect.unwrap(self))
        return MethodType(self, instance) if is_method else self

    def __set_name__(self, owner: type, name: str) -> None:
        if issubclass(owner, Module) and inspect.isfunction(self.__wrapped__):
            self.__wrapped__ = checked(self.__wrapped__)

    def __getattr__(self, name: str) -> object:
        """A jitted object still has its attributes, and a function its namespace."""
        if name.startswith("__") and name not in _FUNCTION_ATTRIBUTES:
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> str | tuple[object, ...]:
        """Recordings are left behind. A function that can be imported goes by its name."""
        with suppress(AttributeError, ImportError, ValueError):
            name = f"{self.__module__}:{vars(self).get('__qualname__')}"
            if self.__module__ != "__main__" and pkgutil.resolve_name(name) is self:
                return name.partition(":")[2]
        return jit, (self.__wrapped__,)

    def __repr__(self) -> str:
        return f"jit({self.__wrapped__!r})"


class _JittedModule:
    """Comes before a module's own class, so that all but calling works as it did."""

    __slots__ = ()
    _plain_class: ClassVar[type[Module]]

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        if (call := getattr(self, JITTED_CALL, None)) is None:
            call = _Jitted(self._plain_class.__call__)
            object.__setattr__(self, JITTED_CALL, call)
        return call(self, *args, **kwargs)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        """Recordings are left behind."""
        kind = self._plain_class
        return _blank_jitted, (kind,), _alias(self, kind).__getstate__()


def _make_jitted_class(kind: type[Module]) -> type[Module]:
    namespace = {"__slots__": (JITTED_CALL,), "__module__": kind.__module__, "_plain_class": kind}
    return type(kind.__name__, (_JittedModule, kind), namespace)


_jitted_class: Final[Callable[[type], type[Module]]] = functools.lru_cache(1024)(_make_jitted_class)


def _blank_jitted(kind: type[Module]) -> Module:
    return object.__new__(_jitted_class(kind))


def _alias(module: object, kind: type[Module]) -> Module:
    """An instance of `kind` that shares the module's `__dict__`."""
    alias = object.__new__(kind)
    object.__setattr__(alias, "__dict__", vars(module))
    return alias


def _describe_arguments(
    function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
) -> dict[str, str]:
    try:
        arguments = inspect.signature(function).bind(*args, **kwargs).arguments
    except (TypeError, ValueError):
        return {}
    return {
        name: f"{value.dtype} {value.shape}" if isinstance(value, Tensor) else repr(value)
        for name, value in arguments.items()
        if isinstance(value, Tensor | int | float | str | None)
    }
