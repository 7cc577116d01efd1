"""`x.expect("n 784")` at run time, with the names bound as mypy binds them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Final

from hesper_typed.shapes.binding import Annotation, Bindings, Claim
from hesper_typed.shapes.dtypes import ANY_DTYPE, DType, exactly
from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.pattern import Pattern, brace_path, parse
from hesper_typed.shapes.shape import Shape
from hesper_typed.shapes.size import Size
from hesper_typed.shapes.values import TensorType
from hesper_typed.tensor.braces import follow

# A frame takes no weak reference, so its record lives among its locals, under no valid name.
_RECORD: Final = "<expected sizes>"
_WRAPPING_PACKAGES: Final = ("hesper_typed.tensor", "hesper_typed.runtime")


@dataclass
class _Record:
    """What the names stood for after each `expect` in one call of a function, by its position."""

    code: CodeType
    after: dict[int, Bindings] = field(default_factory=dict)


_running: ContextVar[tuple[CodeType, Bindings] | None] = ContextVar("running", default=None)


@contextmanager
def names_bound(code: CodeType, bindings: Bindings) -> Iterator[None]:
    """Meanwhile, `expect` in the function with this code knows what its signature has bound."""
    token = _running.set((code, bindings))
    try:
        yield
    finally:
        _running.reset(token)


def check_shape(shape: tuple[int, ...], dtype: DType, text: str) -> None:
    caller = sys._getframe()
    while caller.f_back and caller.f_globals.get("__package__") in _WRAPPING_PACKAGES:
        caller = caller.f_back
    pattern, variables = parse(text), caller.f_locals
    record = variables.get(_RECORD)
    if not isinstance(record, _Record) or record.code is not caller.f_code:
        record = variables[_RECORD] = _Record(caller.f_code)
    # Forget what later lines bound, so that each iteration of a loop binds its names afresh.
    record.after = {at: bound for at, bound in record.after.items() if at < caller.f_lasti}
    earlier = record.after[max(record.after)] if record.after else _bound_on_entry(caller)
    bindings = earlier.copy()
    bindings.sizes |= _given_sizes(pattern, caller)
    tensor = TensorType(Shape(shape), exactly(dtype))
    bindings.check([Claim("expect", Annotation(pattern, ANY_DTYPE), tensor)])
    record.after[caller.f_lasti] = bindings


def _bound_on_entry(caller: FrameType) -> Bindings:
    running = _running.get()
    return running[1] if running and running[0] is caller.f_code else Bindings()


def _given_sizes(pattern: Pattern, caller: FrameType) -> dict[str, Size]:
    """The values of the names that are `int` parameters of the caller, or are in braces."""
    code, variables = caller.f_code, caller.f_locals
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    sizes = {}
    for name in (name for size in pattern.shape.sizes for name in size.names):
        if name.startswith("{"):
            root, steps = brace_path(name)
            problem = f"expect: {name} in {pattern} is not an integer"
            try:
                value = follow(variables.get(root, caller.f_globals.get(root)), steps)
            except ShapeError as error:
                raise ShapeError(f"{problem}: {error}") from None
            if not isinstance(value, int):
                raise ShapeError(problem)
            sizes[name] = Size.of(value)
        elif name in parameters and type(variables.get(name)) is int:
            sizes[name] = Size.of(variables[name])
    return sizes
