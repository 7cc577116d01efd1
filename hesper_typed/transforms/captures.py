"""What a function can reach without being passed it."""

import dis
import functools
import inspect
from collections import Counter
from collections.abc import Collection, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import NamedTuple

from hesper_typed.transforms.containers import Global, form_of, is_users


class Capture(NamedTuple):
    value: object
    is_operand: bool = False
    """A variable whose number the code does more with than count."""


class _Uses(NamedTuple):
    """How often some code loads and stores each name, as a `GLOBAL`, `DEREF` or `ATTR`."""

    loads: Counter[tuple[str, str]]
    stores: Counter[tuple[str, str]]

    def names(self, scope: str) -> list[str]:
        return [name for each, name in self.loads + self.stores if each == scope]


def captured_by(function: object, *, is_traced: bool = False) -> Iterator[Capture]:
    """The parts of a callable. A library's variables are left out, unless it is the traced one."""
    if isinstance(function, MethodType):
        yield from map(Capture, (function.__self__, function.__func__))
    elif isinstance(function, functools.partial):
        yield from map(Capture, (function.func, function.args, function.keywords))
    elif callable(function) and "__wrapped__" in getattr(function, "__dict__", ()):
        yield Capture(vars(function)["__wrapped__"])
    if not isinstance(function, FunctionType):
        return
    if is_traced or _is_users_function(function):
        yield from _variables(function)
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        yield from (Capture(each) for each in defaults if callable(each) or form_of(type(each)))
    else:
        # What a library made of one of the program's functions, as `grad` does.
        values = map(_value_of, function.__closure__ or ())
        yield from (Capture(value) for value in values if callable(value))


def attribute_names(function: object) -> list[str]:
    """Those that one of the program's functions uses, on whatever object."""
    if isinstance(function, FunctionType) and _is_users_function(function):
        return _count_uses(function.__code__).names("ATTR")
    return []


def methods(kind: type, names: Collection[str]) -> Iterator[object]:
    """What is behind these attributes of a class, in its bases too: `super()` reaches those."""
    for base in kind.__mro__:
        for member in (member for name, member in vars(base).items() if name in names):
            if isinstance(member, staticmethod | classmethod):
                yield member.__func__
            elif isinstance(member, property):
                yield member.fget
            elif inspect.isfunction(member) or "__wrapped__" in getattr(member, "__dict__", ()):
                yield member


def _is_users_function(function: FunctionType) -> bool:
    return is_users(function.__globals__.get("__name__"))


def _variables(function: FunctionType) -> Iterator[Capture]:
    code, namespace = function.__code__, function.__globals__
    uses = _count_uses(code)
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    variables: list[tuple[str, str, object]] = [("DEREF", name, cell) for name, cell in cells]
    variables += _globals(namespace, "GLOBAL", uses)
    visited: set[ModuleType] = set()
    for scope, name, variable in variables:
        value = _value_of(variable)
        # Imports and classes are taken as fixed, which saves looking at them on every call.
        if isinstance(value, ModuleType):
            if value not in visited and is_users(value.__name__):
                visited.add(value)
                variables += _globals(vars(value), "ATTR", uses)
        elif isinstance(value, type):
            if is_users(value.__module__):
                yield from map(Capture, methods(value, ["__init__", *uses.names("ATTR")]))
        else:
            is_read = uses.loads[scope, name] > uses.stores[scope, name]
            yield Capture(variable, is_read and isinstance(value, int | float))


def _globals(
    namespace: dict[str, object], scope: str, uses: _Uses
) -> Iterator[tuple[str, str, Global]]:
    for name in uses.names(scope):
        if name in namespace or (scope == "GLOBAL" and uses.stores[scope, name]):
            yield scope, name, Global(namespace, name)


def _value_of(variable: object) -> object:
    form = form_of(type(variable))
    assert form is not None
    return next(iter(form.read(variable)[1]), None)


@functools.lru_cache(1024)
def _count_uses(code: CodeType) -> _Uses:
    """Those of the functions within the code count too."""
    uses = _Uses(Counter(), Counter())
    codes = [code]
    for each in codes:
        codes += (constant for constant in each.co_consts if isinstance(constant, CodeType))
        for instruction in dis.get_instructions(each):
            action, _, scope = instruction.opname.replace("_METHOD", "_ATTR").partition("_")
            if scope in ("GLOBAL", "DEREF", "ATTR"):
                counts = uses.loads if action == "LOAD" else uses.stores
                counts[scope, instruction.argval] += 1
    return uses
