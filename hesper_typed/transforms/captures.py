"""What a function can reach without being passed it."""

import dis
import functools
from collections import Counter
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import NamedTuple

from hesper_typed.transforms.containers import Global, form_of, is_users


class Capture(NamedTuple):
    value: object
    is_operand: bool = False
    """A variable whose number the code does more with than count."""


def captured_by(function: object, *, is_traced: bool = False) -> Iterator[Capture]:
    """The parts of a callable. A library's variables are left out, unless it is the traced one."""
    if isinstance(function, MethodType):
        yield from map(Capture, (function.__self__, function.__func__))
    elif isinstance(function, functools.partial):
        yield from map(Capture, (function.func, function.args, function.keywords))
    elif callable(function) and "__wrapped__" in getattr(function, "__dict__", ()):
        yield Capture(vars(function)["__wrapped__"])
    if isinstance(function, FunctionType) and (
        is_traced or is_users(function.__globals__.get("__name__"))
    ):
        yield from _variables(function)


def _variables(function: FunctionType) -> Iterator[Capture]:
    code, namespace = function.__code__, function.__globals__
    uses = _count_uses(code)
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    variables: dict[tuple[str, str], object] = {("DEREF", name): cell for name, cell in cells}
    for operation, name in uses:
        if operation == "STORE_GLOBAL" or (operation == "LOAD_GLOBAL" and name in namespace):
            variables["GLOBAL", name] = Global(namespace, name)
    for (scope, name), variable in variables.items():
        form = form_of(type(variable))
        assert form is not None
        value = next(iter(form.read(variable)[1]), None)
        # Imports and classes are taken as fixed, which saves looking at them on every call.
        if not isinstance(value, ModuleType | type):
            is_read = uses[f"LOAD_{scope}", name] > uses[f"STORE_{scope}", name]
            yield Capture(variable, is_read and isinstance(value, int | float))


@functools.lru_cache(1024)
def _count_uses(code: CodeType) -> Counter[tuple[str, str]]:
    """How often the code and the functions within it load and store each outer variable."""
    uses: Counter[tuple[str, str]] = Counter()
    codes = [code]
    for each in codes:
        codes += (constant for constant in each.co_consts if isinstance(constant, CodeType))
        for instruction in dis.get_instructions(each):
            if instruction.opname.endswith(("_GLOBAL", "_DEREF")):
                uses[instruction.opname, instruction.argval] += 1
    return uses
