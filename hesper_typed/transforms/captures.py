"""What a function can reach without being passed it."""

import dis
import functools
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType

from hesper_typed.transforms.containers import Global, form_of, is_users


def captured_by(function: object, *, is_traced: bool = False) -> Iterator[object]:
    """The parts of a callable. A library's variables are left out, unless it is the traced one."""
    if isinstance(function, MethodType):
        yield from (function.__self__, function.__func__)
    elif isinstance(function, functools.partial):
        yield from (function.func, function.args, function.keywords)
    elif callable(function) and "__wrapped__" in getattr(function, "__dict__", ()):
        yield vars(function)["__wrapped__"]
    if isinstance(function, FunctionType):
        is_own = is_traced or is_users(function.__globals__.get("__name__"))
        yield from filter(_may_change, _variables(function) if is_own else ())


def _variables(function: FunctionType) -> Iterator[object]:
    yield from function.__closure__ or ()
    for name, is_stored in _global_names(function.__code__).items():
        if is_stored or name in function.__globals__:
            yield Global(function.__globals__, name)


def _may_change(variable: object) -> bool:
    """Imports and classes are taken as fixed, which saves looking at them on every call."""
    form = form_of(type(variable))
    assert form is not None
    return not any(isinstance(value, ModuleType | type) for value in form.read(variable)[1])


@functools.lru_cache(1024)
def _global_names(code: CodeType) -> dict[str, bool]:
    """Those that the code or a function within it uses, and whether it assigns to each."""
    names: dict[str, bool] = {}
    codes = [code]
    for each in codes:
        codes += (constant for constant in each.co_consts if isinstance(constant, CodeType))
        for instruction in dis.get_instructions(each):
            if instruction.opname in ("LOAD_GLOBAL", "STORE_GLOBAL"):
                is_stored = instruction.opname == "STORE_GLOBAL"
                names[instruction.argval] = is_stored or names.get(instruction.argval, False)
    return names
