"""What a function can reach without being passed it."""

import dis
import functools
import inspect
from collections.abc import Collection, Iterable, Iterator, Sequence
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Final, NamedTuple

from hesper_typed.transforms.jit.containers import Global, form_of, is_users

_ADVANCING: Final = frozenset({("GLOBAL", "next"), ("ATTR", "__next__"), ("ATTR", "send")})
_UNIMPORTANT: Final = ("EXTENDED_ARG", "SWAP")
_LOGGING_METHODS: Final = ("append", "appendleft", "extend", "update")


class Capture(NamedTuple):
    value: object
    is_operand: bool = False
    """Whether the code does more with it than count, or add to a log."""


class _Uses(NamedTuple):
    """The names in some code, each with its scope: `GLOBAL`, `DEREF` or `ATTR`."""

    mentioned: list[tuple[str, str]]
    stored: set[tuple[str, str]]
    operands: set[tuple[str, str]]

    def names(self, scope: str) -> list[str]:
        return [name for each, name in dict.fromkeys(self.mentioned) if each == scope]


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
        yield from (Capture(x, True) for x in defaults if callable(x) or form_of(type(x)))
    else:
        # What a library made of one of the program's functions, as `grad` does.
        values = map(_value_of, function.__closure__ or ())
        yield from (Capture(value) for value in values if callable(value))


def attribute_names(function: object) -> list[str]:
    """Those that one of the program's functions uses, on whatever object."""
    if isinstance(function, FunctionType) and _is_users_function(function):
        return _uses_in(function.__code__).names("ATTR")
    return []


def calls_next(function: object) -> bool:
    """Whether one of the program's functions may advance an iterator."""
    if isinstance(function, FunctionType) and _is_users_function(function):
        return not _ADVANCING.isdisjoint(_uses_in(function.__code__).mentioned)
    return False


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


def class_variables(kind: type, names: Iterable[str]) -> Iterator[Global]:
    """Those of these attributes that one of the program's classes holds as plain values."""
    for name in names:
        owner = next((base for base in kind.__mro__ if name in vars(base)), None)
        if owner and is_users(owner.__module__) and not hasattr(vars(owner)[name], "__get__"):
            yield Global(owner, name)
            if owner is not kind:  # It may come to have one of its own.
                yield Global(kind, name)


def _is_users_function(function: FunctionType) -> bool:
    return is_users(function.__globals__.get("__name__"))


def _variables(function: FunctionType) -> Iterator[Capture]:
    code, namespace = function.__code__, function.__globals__
    uses = _uses_in(code)
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    variables: list[tuple[str, str, object]] = [("DEREF", name, cell) for name, cell in cells]
    variables += _globals(namespace, "GLOBAL", uses)
    visited: set[object] = set()
    for scope, name, variable in variables:
        value = _value_of(variable)
        # Imports and classes are taken as fixed, which saves looking at them on every call.
        if isinstance(value, ModuleType):
            if value not in visited and is_users(value.__name__):
                visited.add(value)
                variables += _globals(vars(value), "ATTR", uses)
        elif isinstance(value, type):
            if value not in visited and is_users(value.__module__):
                visited.add(value)
                yield from map(Capture, methods(value, ["__init__", *uses.names("ATTR")]))
                found = class_variables(value, uses.names("ATTR"))
                variables += [("ATTR", each.name, each) for each in found]
        else:
            yield Capture(variable, (scope, name) in uses.operands)


def _globals(
    namespace: dict[str, object], scope: str, uses: _Uses
) -> Iterator[tuple[str, str, Global]]:
    for name in uses.names(scope):
        if name in namespace or (scope == "GLOBAL" and (scope, name) in uses.stored):
            yield scope, name, Global(namespace, name)


def _value_of(variable: object) -> object:
    form = form_of(type(variable))
    assert form is not None
    return next(iter(form.read(variable)[1]), None)


@functools.lru_cache(1024)
def _uses_in(code: CodeType) -> _Uses:
    """Those of the functions within the code count too."""
    uses = _Uses([], set(), set())
    codes = [code]
    for each in codes:
        codes += (constant for constant in each.co_consts if isinstance(constant, CodeType))
        instructions = [x for x in dis.get_instructions(each) if x.opname not in _UNIMPORTANT]
        for position, instruction in enumerate(instructions):
            action, _, scope = instruction.opname.replace("_METHOD", "_ATTR").partition("_")
            if scope not in ("GLOBAL", "DEREF", "ATTR"):
                continue
            key = scope, instruction.argval
            uses.mentioned.append(key)
            if action != "LOAD":
                uses.stored.add(key)
            elif not _is_bookkeeping(key[1], instructions[position + 1 : position + 4]):
                uses.operands.add(key)
    return uses


def _is_bookkeeping(name: str, after: Sequence[dis.Instruction]) -> bool:
    """Whether what follows a load of `name` is `.append(`, ` += 1`, `[key] += ` or `[key] = `."""
    if len(after) < 3 or not after[0].opname.startswith("LOAD_"):
        return False
    first, second, third = after
    if first.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return first.argval in _LOGGING_METHODS
    if second.opname == "BINARY_OP":
        return third.opname.startswith("STORE_") and third.argval == name
    return second.opname == "STORE_SUBSCR" or (second.opname, second.argval) == ("COPY", 2)
