"""Counters and logs, which change only while tracing. That is harmless only if nothing reads them.

The call that counts is one witness. The others are the branches that it did not take, and the
other recordings that are alive.
"""

import threading
from collections import Counter, defaultdict, deque
from collections.abc import Container, Hashable, Iterable
from types import CellType, FunctionType, MethodType
from typing import Final, TypeAlias

from hesper_typed.runtime.errors import TracingError
from hesper_typed.runtime.finalizers import WeakKeyMap
from hesper_typed.transforms.jit.bytecode import Use, names_in, nested_in
from hesper_typed.transforms.jit.escapes import parts_of
from hesper_typed.transforms.jit.footprint import Footprint
from hesper_typed.transforms.jit.kinds import ATOMS, Role, kind_of
from hesper_typed.transforms.jit.packages import Trust, trust_in
from hesper_typed.transforms.jit.variables import CELL, Variable

_Key: TypeAlias = tuple[int, Hashable]
"""A variable, as the `id` of its holder and its key."""

_SEALED_USES: Final[dict[type, Use]] = {
    **dict.fromkeys((int, float, str), Use.COUNT),
    **dict.fromkeys((list, deque), Use.APPEND | Use.COUNT_ITEM),
    **dict.fromkeys((dict, defaultdict), Use.COUNT_ITEM),
    Counter: Use.COUNT_ITEM | Use.UPDATE,
}
"""For each type, the uses that are known to let nothing of its value out."""


def candidates(footprint: Footprint) -> set[Variable]:
    """The variables that the call only counts or logs to, and that hold plain data now."""
    return {
        variable
        for variable in footprint.all_variables()
        if variable.uses in _SEALED_USES.get(type(variable.before[0]), Use(0))
        and id(variable.holder) not in footprint.contents
        and _is_plain_data(variable.before[0])
    }


def unread(logs: set[Variable], footprint: Footprint) -> set[Variable]:
    """Those that no recording reads, nor any function that the call names, run or not."""
    if not logs:
        return logs
    keys, attributes = _read_by(each.before[0] for each in footprint.all_variables())
    with _lock:
        ledgers = _ledgers.live_keys()
        keys.update(*(ledger.reads for ledger in ledgers))
        exposed = {key for ledger in ledgers for key in ledger.exposed}
    return {
        log
        for log in logs
        if _key(log) not in keys
        and not _is_attribute(log, attributes)
        and exposed.isdisjoint(map(id, _containers_of(log)))
    }


class Ledger:
    """The variables that one recording reads, and the counters and logs that it skips.

    An attribute counts as read only if it is among the `attributes` that the call's code names.
    A container counts as read if its contents are among what is `guarded`, by whatever route.
    """

    def __init__(
        self,
        footprint: Footprint,
        attributes: Container[Hashable],
        guarded: Iterable[int],
        skips: Iterable[Variable],
    ) -> None:
        named = (x for x in footprint.all_variables() if x.name or x.key in attributes)
        self.reads = frozenset(_key(variable) for variable in named if Use.READ in variable.uses)
        self._containers = footprint.contents.keys() & guarded
        """Their `id`s, which mean something only while the traced call's objects are alive."""
        self.exposed: dict[int, object] = {}
        """By `id`, those of them through which other recordings count or log."""
        self.skips = list(skips)
        self.has_skipped = False
        self.is_void = False
        """Whether another trace has since read what it skips."""

    def enter(self) -> None:
        """Voids the recordings that skip what this one reads, and raises if that is too late."""
        stale: list[Variable] = []
        with _lock:
            for ledger in _ledgers.live_keys():
                self._expose(ledger.exposed.values())
                read = [
                    log
                    for log in ledger.skips
                    if self._expose(_containers_of(log)) or _key(log) in self.reads
                ]
                if read and not ledger.is_void:
                    ledger.is_void = True
                    stale += read if ledger.has_skipped else ()
            self._containers.clear()
            _ledgers[self] = None
        if stale:
            name = min(str(log.name or log.key) for log in stale)
            raise TracingError(
                f"this call reads `{name}`, which is out of date: earlier jitted calls did "
                "nothing but add to it, and jit does that only while tracing; keep it in a "
                "tensor, or in an attribute of an object"
            )

    def _expose(self, containers: Iterable[object]) -> bool:
        """Notes those that this recording reads. False if there are none."""
        found = {id(each): each for each in containers if id(each) in self._containers}
        self.exposed |= found
        return bool(found)


_lock: Final = threading.Lock()
_ledgers: Final[WeakKeyMap[Ledger, None]] = WeakKeyMap()


def _key(variable: Variable) -> _Key:
    return id(variable.holder), variable.key


def _containers_of(log: Variable) -> tuple[object, ...]:
    """What gives its value away: its namespace, and what it held when traced and holds now."""
    return log.holder, *log.before, *log.read()


def _is_attribute(variable: Variable, attributes: set[str]) -> bool:
    return variable.name is None and variable.key in attributes


def _read_by(values: Iterable[object]) -> tuple[set[_Key], set[str]]:
    """The variables and attributes that the functions among `values` read, or those they name."""
    keys: set[_Key] = set()
    attributes: set[str] = set()
    pending, seen = list(values), {}
    for value in pending:
        if id(value) in seen or kind_of(type(value)).role not in (Role.OPAQUE, Role.TUPLE):
            continue
        seen[id(value)] = value
        if isinstance(value, staticmethod | classmethod | MethodType):
            pending.append(value.__func__)
        elif isinstance(value, property):
            pending.append(value.fget)
        elif callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):
            pending.append(vars(value)["__wrapped__"])
        if type(value) is not FunctionType or trust_in(value.__module__) is not Trust.NONE:
            continue
        codes, namespace = [value.__code__], value.__globals__
        for name, cell in zip(codes[0].co_freevars, value.__closure__ or (), strict=True):
            pending.append(CELL.get(cell, None, None))
            if Use.READ in names_in(codes[0]).cells.get(name, Use.READ):
                keys.add((id(cell), "cell_contents"))
        for code in codes:
            codes += nested_in(code)
            names = names_in(code)
            pending += map(namespace.get, names.globals)
            keys.update((id(namespace), x) for x, use in names.globals.items() if Use.READ in use)
            attributes.update(name for name, use in names.attributes.items() if Use.READ in use)
    return keys, attributes


def _is_plain_data(root: object) -> bool:
    """Whether it holds no tensor and no instance."""
    pending, seen = [root], {}
    for value in pending:
        if type(value) not in ATOMS and id(value) not in seen:
            seen[id(value)] = value
            role, read, _, _ = kind_of(type(value))
            if read is not None:
                pending += read(value)
            elif type(value) is FunctionType:
                pending += parts_of(value)
            elif role in (Role.TENSOR, Role.OBJECT) or type(value) is CellType:
                return False
    return True
