"""Models of the builtins and standard functions through which sizes and tensors pass."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Final, TypeAlias

from hesper_typed.shapes.facts import weakened
from hesper_typed.shapes.shape import Batch
from hesper_typed.shapes.size import UNKNOWN, Size
from hesper_typed.shapes.values import OPAQUE, Slice, TensorType

from ..domain.joining import item_of, join, length_of
from ..domain.rewriting import erased, map_children
from ..domain.series import (
    MAX_ITEMS,
    as_shape,
    backwards,
    exact_items,
    list_of,
    sliced,
    tuple_of,
    zipped,
)
from ..domain.values import (
    FLOAT,
    Condition,
    Instance,
    Part,
    Run,
    Series,
    Table,
    Value,
    Wrapped,
    new_identity,
)
from . import containers, operators
from .containers import items
from .frame import Arguments, Frame
from .objects import fields_of

Model: TypeAlias = Callable[[Frame, list[Value], Arguments], Value]
"""Takes the positional arguments, and all of them. Raises `NotModelledError` for the unusual."""

MODELS: Final[dict[str, Model]] = {}
"""By `names.public`."""


class NotModelledError(Exception):
    """The call is left to the function's signature."""


def model(*functions: str, takes: range = range(1, 2)) -> Callable[[Model], Model]:
    """Registers a model for calls with that many positional arguments."""

    def register(function: Model) -> Model:
        def guarded(frame: Frame, values: list[Value], arguments: Arguments) -> Value:
            if len(values) not in takes:
                raise NotModelledError
            return function(frame, values, arguments)

        MODELS.update({name if "." in name else f"builtins.{name}": guarded for name in functions})
        return function

    return register


ANY_NUMBER: Final = range(MAX_ITEMS)


@model("len")
def _length(frame: Frame, values: list[Value], _: Arguments) -> Value:
    return containers.length(frame, values[0])


@model("int", "round", "math.ceil", "math.floor", "operator.index")
def _integer(frame: Frame, values: list[Value], _: Arguments) -> Value:
    if isinstance(values[0], TensorType):
        frame.call_method(values[0], "__int__")
    return values[0] if isinstance(values[0], Size) else UNKNOWN


@model("float")
def _float(frame: Frame, values: list[Value], _: Arguments) -> Value:
    if isinstance(values[0], TensorType):
        frame.call_method(values[0], "__float__")
    return FLOAT


@model("bool")
def _truth(frame: Frame, values: list[Value], _: Arguments) -> Value:
    return operators.truth(frame, values[0])


@model("abs")
def _absolute(frame: Frame, values: list[Value], _: Arguments) -> Value:
    value = values[0]
    if isinstance(value, Size):
        return value.maximum(-value) if value.sign is None else value * value.sign
    return value if isinstance(value, float) else frame.call_method(value, "__abs__")


@model("divmod", takes=range(2, 3))
def _divide(frame: Frame, values: list[Value], _: Arguments) -> Value:
    return Series(tuple(operators.binary(frame, sign, *values) for sign in ("//", "%")))


@model("pow", takes=range(2, 3))
def _power(frame: Frame, values: list[Value], _: Arguments) -> Value:
    return operators.binary(frame, "**", *values)


@model(
    *(f"numpy.{name}" for name in ["cos", "exp", "log", "log10", "log2", "power", "sin", "sqrt"]),
    takes=range(1, 3),
)
def _numpy_scalar(frame: Frame, values: list[Value], _: Arguments) -> Value:
    return FLOAT if all(isinstance(value, Size | float) for value in values) else OPAQUE


@model("math.isqrt")
def _square_root(frame: Frame, values: list[Value], _: Arguments) -> Value:
    number = values[0].value if isinstance(values[0], Size) else None
    return Size.of(math.isqrt(number)) if number is not None and number >= 0 else UNKNOWN


@model("math.prod", "numpy.prod")
def _product(frame: Frame, values: list[Value], arguments: Arguments) -> Value:
    shape = as_shape(Series(items(frame, values[0])))
    return OPAQUE if shape is None or arguments.keywords else shape.count


@model("sum", takes=range(1, 3))
def _sum(frame: Frame, values: list[Value], arguments: Arguments) -> Value:
    total = values[1] if len(values) > 1 else arguments.keywords.get("start", Size.of(0))
    for part in items(frame, values[0]):
        total = operators.binary(frame, "+", total, item_of([part]))
        if isinstance(part, Run | Batch) and isinstance(total, Size):
            total = UNKNOWN
    return total


def _extreme(choose: Callable[[Size, Size], Size]) -> Model:
    def extreme(frame: Frame, values: list[Value], arguments: Arguments) -> Value:
        parts = items(frame, values[0]) if len(values) == 1 else values
        sizes = [part for part in parts if isinstance(part, Size)]
        if sizes and len(sizes) == len(parts) and not arguments.keywords:
            return reduce(choose, sizes)
        if all(isinstance(part, Size | float) for part in parts) and FLOAT in parts:
            return FLOAT
        default = [arguments.keywords["default"]] if "default" in arguments.keywords else []
        return item_of([*parts, *default])

    return extreme


model("min", takes=ANY_NUMBER[1:])(_extreme(Size.minimum))
model("max", takes=ANY_NUMBER[1:])(_extreme(Size.maximum))


@model("slice", takes=range(1, 4))
def _slice(frame: Frame, values: list[Value], _: Arguments) -> Value:
    return operators.slice_of(*([None, *values] if len(values) == 1 else values))


@model("range", "tqdm.trange", takes=range(1, 4))
def _range(frame: Frame, values: list[Value], _: Arguments) -> Value:
    sizes = [value if isinstance(value, Size) else UNKNOWN for value in values]
    numbers = [size.value for size in sizes if size.value is not None]
    start, stop, step = (*([Size.of(0)] * (len(sizes) == 1)), *sizes, Size.of(1))[:3]
    if len(numbers) == len(sizes) and step.value and not range(*numbers)[MAX_ITEMS:]:
        return Series(tuple(map(Size.of, range(*numbers))))
    count = {1: stop - start, -1: start - stop}.get(step.value or 0, UNKNOWN)
    return Series((Run(UNKNOWN, count),))


@model("tuple", takes=range(2))
def _tuple(frame: Frame, values: list[Value], _: Arguments) -> Value:
    return tuple_of(items(frame, values[0]) if values else ())


@model("list", "iter", "tqdm.tqdm", takes=range(2))
def _list(frame: Frame, values: list[Value], _: Arguments) -> Value:
    return list_of(items(frame, values[0]) if values else ())


@model("sorted", "itertools.cycle", "itertools.islice", takes=range(1, 5))
def _some(frame: Frame, values: list[Value], _: Arguments) -> Value:
    return list_of([Run(item_of(items(frame, values[0])))])


@model("reversed")
def _reversed(frame: Frame, values: list[Value], _: Arguments) -> Value:
    return list_of(backwards(items(frame, values[0])))


@model("next", takes=range(1, 3))
def _next(frame: Frame, values: list[Value], _: Arguments) -> Value:
    containers.delete(frame, values[0])
    return item_of([*items(frame, values[0]), *values[1:]])


@model("zip", takes=ANY_NUMBER[1:])
def _zip(frame: Frame, values: list[Value], _: Arguments) -> Value:
    return list_of(zipped([items(frame, value) for value in values]))


@model("enumerate", takes=range(1, 3))
def _enumerate(frame: Frame, values: list[Value], arguments: Arguments) -> Value:
    parts = items(frame, values[0])
    start = values[1] if len(values) > 1 else arguments.keywords.get("start", Size.of(0))
    if exact_items(parts) is None or not isinstance(start, Size):
        return list_of([Run(Series((UNKNOWN, item_of(parts))), length_of(parts))])
    return list_of(zipped([tuple(start + i for i in range(len(parts))), parts]))


@model("itertools.pairwise")
def _pairwise(frame: Frame, values: list[Value], _: Arguments) -> Value:
    parts = items(frame, values[0])
    return list_of(zipped([parts, sliced(parts, Slice(Size.of(1)))]))


@model("itertools.chain", takes=ANY_NUMBER)
def _chain(frame: Frame, values: list[Value], _: Arguments) -> Value:
    return list_of(part for value in values for part in items(frame, value))


@model("map", takes=ANY_NUMBER[2:])
def _map(frame: Frame, values: list[Value], _: Arguments) -> Value:
    def applied(row: Part) -> Part:
        result = frame.call(values[0], Arguments(items(frame, item_of([row]))))
        return Run(result, row.length) if isinstance(row, Run) else result

    return list_of(map(applied, zipped([items(frame, value) for value in values[1:]])))


@model("functools.reduce", takes=range(2, 4))
def _reduce(frame: Frame, values: list[Value], _: Arguments) -> Value:
    parts = (*values[2:], *items(frame, values[1]))
    if known := exact_items(parts):
        return reduce(lambda left, right: frame.call(values[0], Arguments((left, right))), known)
    first, item = item_of(parts[:1]), item_of(parts[bool(values[2:]) :])
    once = frame.call(values[0], Arguments((first, item)))
    return first if once == first else join(erased(first), erased(once))


@model("dict", "collections.OrderedDict", takes=range(2))
def _dict(frame: Frame, values: list[Value], arguments: Arguments) -> Value:
    table = Table({}, Run(OPAQUE) if arguments.is_open else None, new_identity())
    for source in (*values, Table(arguments.keywords)):
        table = containers.updated(frame, table, source)
    return table


@model("all")
def _all(frame: Frame, values: list[Value], _: Arguments) -> Value:
    return _conjunction(_conditions_in(values[0]))


@model("any")
def _any(frame: Frame, values: list[Value], _: Arguments) -> Value:
    return _conjunction([each.negated() for each in _conditions_in(values[0])]).negated()


def _conditions_in(value: Value) -> list[Condition]:
    """A run may be empty, so what its items would establish is only in doubt."""
    found = []
    for part in value.parts if isinstance(value, Series) else ():
        if isinstance(part, Condition):
            found.append(part)
        elif isinstance(part, Run) and isinstance(item := part.item, Condition):
            found.append(Condition(weakened(item.when_true), weakened(item.when_false)))
    return found


def _conjunction(conditions: list[Condition]) -> Condition:
    return Condition(
        tuple(fact for each in conditions for fact in each.when_true),
        tuple(fact for each in conditions for fact in weakened(each.when_false)),
    )


@model("getattr", takes=range(2, 3))
def _attribute(frame: Frame, values: list[Value], _: Arguments) -> Value:
    return frame.attribute(values[0], values[1]) if isinstance(values[1], str) else OPAQUE


@model("setattr", takes=range(3, 4))
def _set_attribute(frame: Frame, values: list[Value], _: Arguments) -> Value:
    """Once it is built, an object is no longer what it was built as, whichever field changes."""
    owner, name, assigned = values
    variables, building = frame.state.variables, frame.state.building
    if building is None or owner != variables.get((building,)):
        variables.update({path: erased(held) for path, held in variables.items() if held == owner})
    elif isinstance(name, str):
        frame.state.assign((building, name), assigned)
    return None


@model("copy.copy", "copy.deepcopy")
def _copy(frame: Frame, values: list[Value], _: Arguments) -> Value:
    def copied(value: Value) -> Value:
        if isinstance(value, Series | Table) and value.identity:
            value = replace(value, identity=new_identity())
        return map_children(value, copied)

    return copied(values[0])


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
