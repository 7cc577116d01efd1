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
from typing import Any, ClassVar, Final, NamedTuple, SupportsIndex, TypeVar, cast

from hesper_typed.contracts.checked import checked
from hesper_typed.graph.node import is_retaining
from hesper_typed.module.base import JITTED_CALL, Module
from hesper_typed.runtime import backend, nan_check, options
from hesper_typed.runtime.errors import TracingError
from hesper_typed.runtime.executor import CompiledGraph
from hesper_typed.runtime.log import logger
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.handle import is_inlining, own_node
from hesper_typed.transforms.jit.bookkeeping import Ledger
from hesper_typed.transforms.jit.fingerprint import Fingerprint
from hesper_typed.transforms.jit.guards import Guard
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

    The signature is the shapes and dtypes of the tensors, and every other value, that the call is
    observed to read: arguments, attributes, globals and closures, in whatever code it runs. So pass
    what changes on each call, such as a position, as a tensor. Results, writes to tensors, objects
    and variables, and `ht.random` are as without `jit`. Printing, and counters and logs that the
    call does not read, happen only while tracing.

    Args:
        function: A function, a method, any other callable, or a module.

    Returns:
        A callable like `function`. A module gives a module that has the very same attributes.

    Raises:
        TracingError: From a call, if it reads a tensor's value, as `x.item()` and `if x > 0` do.

    Example:
        >>> settings, traces = {"scale": 2.0}, []
        >>> @ht.jit
        ... def scaled(x):
        ...     traces.append(x.shape)
        ...     return x * settings["scale"]
        >>> [scaled(ht.asarray(x)).item() for x in (1.0, 2.0, 3.0)], len(traces)
        ([2.0, 4.0, 6.0], 1)
        >>> settings["scale"] = 10.0
        >>> scaled(ht.asarray(1.0)).item(), len(traces)
        (10.0, 2)
    """
    if isinstance(function, staticmethod | classmethod):
        return cast(F, type(function)(jit(function.__func__)))
    if isinstance(function, Module):
        is_jitted = isinstance(function, _JittedModule)
        return function if is_jitted else cast(F, _alias(function, _jitted_class(type(function))))
    if not callable(function):
        raise TypeError(f"jit takes a function or a module, not a {type(function).__name__}")
    return cast(F, _Jitted(function))


def unjitted(module: Module) -> Module:
    """Undoes `jit`: a module with the very same attributes, whose calls are not replayed."""
    return _alias(module, module._plain_class) if isinstance(module, _JittedModule) else module


@dataclass(eq=False, slots=True)
class _Entry:
    """A recording, and when it applies."""

    guard: Guard
    recording: Recording
    program: CompiledGraph
    ledger: Ledger
    last_use: int
    fingerprint: Fingerprint | None
    """What `HESPER_CHECK=jit` compares with each later trace."""


class _Jitted:
    def __init__(self, function: Callable[..., object]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__ = function
        self._entries: dict[Hashable, tuple[_Entry, ...]] = {}
        """By the options and an outline of the arguments, with the most recently used first."""
        self._clock = itertools.count()
        self._lock = threading.Lock()
        self._ledger: Ledger | None = None
        self._trace_count = 0
        self._last_arguments: dict[str, str] = {}

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        if _is_bypassed():
            return self.__wrapped__(*args, **kwargs)
        key = _key_of(args, kwargs)
        if found := self._find(key, (*args, *kwargs.values()) if kwargs else args):
            entry, values = found
            if entry.fingerprint is not None:
                with self._lock:
                    self._check(entry.fingerprint, values, args, kwargs)
        else:
            with self._lock:
                entry, values = self._record(key, args, kwargs)
        return entry.recording.replay(entry.program, values)

    def _find(self, key: Hashable, arguments: Sequence[object]) -> tuple[_Entry, list[Any]] | None:
        entries = self._entries.get(key, ())
        for entry in entries:
            if not entry.ledger.is_void and (values := entry.guard.match(arguments)) is not None:
                entry.last_use, entry.ledger.has_skipped = next(self._clock), True
                if entry is not entries[0]:
                    self._put_first(key, entry)
                return entry, values
        return None

    def _record(
        self, key: Hashable, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> tuple[_Entry, list[Any]]:
        traced = trace_call(self.__wrapped__, args, kwargs)
        self._ledger = traced.ledger  # Kept even if the recording is not.
        traced.ledger.enter()
        is_checked = options.checks() == "jit"
        fingerprint = Fingerprint.of(traced, traced.values) if is_checked else None
        recording = Recording(traced)
        graph = recording.graph
        program = backend.executor().compile(graph.inputs, graph.outputs, recording.returned)
        self._note_trace(args, kwargs, traced.obstacle)
        entry = _Entry(
            traced.guard, recording, program, traced.ledger, next(self._clock), fingerprint
        )
        # A later trace reads a cached tensor where this one computed it, which is no difference.
        if traced.obstacle is None and not (is_checked and traced.has_cached):
            self._entries[key] = entry, *self._entries.get(key, ())
            self._evict()
        return entry, traced.values

    def _put_first(self, key: Hashable, entry: _Entry) -> None:
        if self._lock.acquire(blocking=False):  # The order only saves time, so it waits for no one.
            try:
                if entry in (entries := self._entries.get(key, ())):
                    self._entries[key] = entry, *(each for each in entries if each is not entry)
            finally:
                self._lock.release()

    def _evict(self) -> None:
        table = self._entries
        if sum(map(len, table.values())) > MOST_ENTRIES:
            key = min(table, key=lambda key: table[key][-1].last_use)
            table[key] = table[key][:-1]
            if not table[key]:
                del table[key]

    def _check(
        self,
        recorded: Fingerprint,
        values: list[Any],
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> None:
        traced = trace_call(self.__wrapped__, args, kwargs)
        try:
            now = Fingerprint.of(traced, values)
        finally:
            traced.undo_bookkeeping()
        if difference := traced.obstacle or recorded.difference(now):
            raise TracingError(
                f"`{self._name}` would not do now what jit recorded: {difference}. It depends on "
                "something that jit cannot see, such as the clock, a file or NumPy's random "
                "numbers; pass that as an argument (HESPER_CHECK=jit)"
            )

    @property
    def _name(self) -> str:
        return getattr(self, "__qualname__", type(self.__wrapped__).__name__)

    def _note_trace(
        self, args: Sequence[object], kwargs: Mapping[str, object], obstacle: str | None
    ) -> None:
        before, now = self._last_arguments, _describe_arguments(self.__wrapped__, args, kwargs)
        self._last_arguments = now
        self._trace_count += 1
        causes = (
            f"`{name}` changed from {before[name]} to {text}"
            for name, text in now.items()
            if before.get(name, text) != text
        )
        unknown = "something in a container, a module or a captured variable changed"
        name, cause = self._name, obstacle or next(causes, unknown)
        logger.info("traced %s%s", name, f" again: {cause}" if self._trace_count > 1 else "")
        if self._trace_count == MANY_TRACES:
            advice = (
                "do that outside the function"
                if obstacle
                else "pass a number that changes as a tensor, and pad tensors to a few shapes"
            )
            message = (
                f"jit has traced `{name}` {MANY_TRACES} times, this time because {cause}; to avoid "
                f"a retrace, {advice}"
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


class Replay(NamedTuple):
    """A recording that applies to a call, and the call's objects."""

    recording: Recording
    program: CompiledGraph
    objects: list[Any]
    still_applies: Callable[[], bool]
    """Quickly, and apart from writes to tensors. If not, `find_replay` may yet find the same."""


def find_replay(jitted: object, args: Sequence[object]) -> Replay | None:
    """What `jitted(*args)` would replay. None if it would run Python."""
    assert isinstance(jitted, _Jitted)
    if _is_bypassed() or not (found := jitted._find(_key_of(args, {}), args)):
        return None
    (entry, values), settings = found, options.current()
    if entry.fingerprint is not None:
        return None
    is_unchanged = entry.guard.watch(values)

    def still_applies() -> bool:
        is_void = entry.ledger.is_void or _is_bypassed() or options.current() is not settings
        return not is_void and is_unchanged()

    return Replay(entry.recording, entry.program, values, still_applies)


def _is_bypassed() -> bool:
    """An enclosing transformation, or the check of each operation, has to see inside."""
    return is_tracing() or is_retaining() or is_inlining() or nan_check.is_enabled


def _key_of(args: Sequence[object], kwargs: Mapping[str, object]) -> Hashable:
    return options.current(), *map(_outline, (*args, *kwargs.values())), tuple(kwargs)


def _outline(argument: Any) -> Hashable:
    """Tells most calls apart at a glance, so that few guards have to be tried."""
    kind = type(argument)
    if kind is int or kind is str:
        return cast(Hashable, argument)
    if kind is tuple or kind is list or kind is dict:
        argument = next(iter(argument.values() if kind is dict else argument), None)
    return own_node(argument).shape if type(argument) is Tensor else None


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
