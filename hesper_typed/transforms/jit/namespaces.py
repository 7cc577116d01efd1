"""The attributes of classes, functions and objects written in C, whose use Python cannot report.

One counts as soon as any function that runs uses its name as an attribute, on whatever object. All
but the dunders count once the call can compute a name, as with `vars` or `getattr(x, name)`.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from types import GetSetDescriptorType, ModuleType
from typing import NamedTuple

from hesper_typed.transforms.jit.attributes import ACCESSORS
from hesper_typed.transforms.jit.bytecode import Use
from hesper_typed.transforms.jit.footprint import Footprint
from hesper_typed.transforms.jit.kinds import MISSING
from hesper_typed.transforms.jit.packages import Trust, trust_in
from hesper_typed.transforms.jit.variables import CLASS_VARIABLE, ITEM, Access


class _Namespace(NamedTuple):
    access: Access
    holder: object
    view: Mapping[str, object]
    names: frozenset[str]
    """Those that it had when it came into sight."""
    is_observed: bool


class Namespaces:
    """Adds the attributes that count to a footprint."""

    def __init__(self, footprint: Footprint) -> None:
        self._footprint = footprint
        self._uses: dict[str, Use] = {}
        self._uses_all = False
        self._namespaces: list[_Namespace] = []
        self._by_name: dict[str, list[_Namespace]] = defaultdict(list)

    def add_class(self, kind: type, *, is_observed: bool) -> None:
        self._namespaces.append(self._add(CLASS_VARIABLE, kind, vars(kind), is_observed))

    def add_instance(self, instance: object) -> None:
        namespace = vars(instance)
        is_observed = trust_in(getattr(instance, "__module__", None)) is Trust.NONE
        self._namespaces.append(self._add(ITEM, namespace, namespace, is_observed))

    def add_library(self, module: ModuleType) -> None:
        """It is not hooked, since the names that a library gains are only those that it loads."""
        self._add(ITEM, vars(module), vars(module), False)

    def use(self, uses: Mapping[str, Use]) -> None:
        for name, use in uses.items():
            if use not in (known := self._uses.get(name, Use(0))):
                self._uses[name] = known | use
                for namespace in list(self._by_name.get(name, ())):
                    self._count(namespace, name)

    def use_all(self) -> None:
        if not self._uses_all:
            self._uses_all = True
            for namespace in list(self._namespaces):
                for name in namespace.names:
                    self._count(namespace, name)

    def conclude(self) -> None:
        """Counts the attributes that the call made, and the methods that operators call."""
        for namespace in self._namespaces:
            access, holder, view, _, _ = namespace
            for name, value in list(view.items()):
                if not _counts_by_name(access, name, value):
                    if callable(value) and name not in ACCESSORS:
                        self._footprint.add_unreached(access, holder, name, value)
                elif name not in namespace.names and self._use_of(namespace, name):
                    self._footprint.add_unreached(access, holder, name, MISSING)

    def read_names(self) -> set[str]:
        """Those that the call's code reads as attributes, of whatever object."""
        return {name for name, use in self._uses.items() if Use.READ in use}

    def views(self) -> list[Mapping[str, object]]:
        """The namespaces, which must gain no name that `relevance` accepts."""
        return [namespace.view for namespace in self._namespaces]

    def relevance(self) -> Callable[[str, object], bool]:
        """Whether an attribute, by name and value, could change the call. It holds no object."""
        used, uses_all = frozenset(self._uses), self._uses_all

        def is_relevant(name: str, value: object) -> bool:
            if _is_special(name):
                return name not in ACCESSORS and (name in used or callable(value))
            return uses_all or name in used

        return is_relevant

    def _add(
        self, access: Access, holder: object, view: Mapping[str, object], is_observed: bool
    ) -> _Namespace:
        names = frozenset(x for x, value in list(view.items()) if _counts_by_name(access, x, value))
        namespace = _Namespace(access, holder, view, names, is_observed)
        for name in names:
            self._by_name[name].append(namespace)
        for name in names if self._uses_all and is_observed else names & self._uses.keys():
            self._count(namespace, name)
        return namespace

    def _count(self, namespace: _Namespace, name: str) -> None:
        if use := self._use_of(namespace, name):
            self._footprint.add_variable(namespace.access, namespace.holder, name, use)

    def _use_of(self, namespace: _Namespace, name: str) -> Use | None:
        is_reflected = self._uses_all and namespace.is_observed and not _is_special(name)
        return Use.READ if is_reflected else self._uses.get(name)


def _counts_by_name(access: Access, name: str, value: object) -> bool:
    """False for a class's special methods, which operators call unnamed, and for its `__dict__`."""
    is_machinery = callable(value) or type(value) is GetSetDescriptorType
    return not (access is CLASS_VARIABLE and is_machinery and _is_special(name))


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")
