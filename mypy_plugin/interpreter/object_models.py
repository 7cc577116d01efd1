"""Models of the builtins and standard functions that read, change, copy or wrap objects."""

from hesper_typed.shapes.values import OPAQUE

from ..domain.rewriting import erased, renewed
from ..domain.values import Instance, Series, Value, Wrapped
from .frame import Arguments, Frame
from .modelling import ANY_NUMBER, model
from .objects import fields_of


@model("getattr", takes=range(2, 3))
def _attribute(frame: Frame, values: list[Value], _: Arguments) -> Value:
    return frame.attribute(values[0], values[1]) if isinstance(values[1], str) else OPAQUE


@model("setattr", takes=range(3, 4))
def _set_attribute(frame: Frame, values: list[Value], _: Arguments) -> Value:
    """Once it is built, an object is no longer what it was built as, whichever field changes."""
    owner, name, assigned = values
    variables, building = frame.state.variables, frame.state.building
    if building is None or owner != variables.get((building,)):
        frame.forget_object(owner)
    elif isinstance(name, str):
        frame.state.assign((building, name), assigned)
    return None


@model("copy.copy", "copy.deepcopy")
def _copy(frame: Frame, values: list[Value], _: Arguments) -> Value:
    return renewed(values[0])


@model("dataclasses.replace")
def replace_fields(frame: Frame, values: list[Value], arguments: Arguments) -> Value:
    record = values[0]
    if not isinstance(record, Instance) or arguments.is_open:
        return erased(record)
    kept = {name: frame.attribute(record, name) for name in fields_of(frame, record)}
    return frame.construct(record.class_name, Arguments((), {**kept, **arguments.keywords}))


@model("functools.partial", takes=ANY_NUMBER[1:])
def _partial(frame: Frame, values: list[Value], arguments: Arguments) -> Value:
    if arguments.is_open:
        return OPAQUE
    return Wrapped("functools.partial", values[0], Series(tuple(values[1:])), arguments.keywords)
