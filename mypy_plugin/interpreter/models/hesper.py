"""Models of hesper-typed's higher-order and scope-dependent functions, which no rule describes."""

from functools import partial

from mypy import nodes

from hesper_typed.shapes.binding import Annotation, Claim, meet
from hesper_typed.shapes.dtypes import ANY_DTYPE, FLOATING, INTEGER
from hesper_typed.shapes.errors import RULE_ERRORS
from hesper_typed.shapes.pattern import parse
from hesper_typed.shapes.rule import RULES
from hesper_typed.shapes.shape import Batch, Shape
from hesper_typed.shapes.size import UNKNOWN, Size
from hesper_typed.shapes.values import ANY_TENSOR, OPAQUE, TensorType

from ...domain import fullnames
from ...domain.join import item_of, join
from ...domain.sequences import list_of
from ...domain.traversal import erased, one_of_many, under, without_contents
from ...domain.unknowns import Kind
from ...domain.values import (
    FLOAT,
    Instance,
    Run,
    Series,
    Table,
    Untyped,
    Value,
    Wrapped,
    as_tensor,
    new_identity,
)
from ...syntax import mypy_types
from ..calls.batching import call_mapped
from ..calls.gradients import differentiated, in_float32
from ..machine.frame import Arguments, Frame
from ..operations.attributes import in_braces, module_sizes
from ..operations.containers import items, layers_of
from ..operations.matching import Matcher
from ..operations.rules import apply_rule
from .registry import ANY_NUMBER, model


@model("hesper_typed.jit", "hesper_typed.remat", "hesper_typed.checked", "functools.cache")
def _same_function(frame: Frame, values: list[Value], _: Arguments) -> Value:
    return values[0]


@model(fullnames.GRAD)
def _gradient(frame: Frame, values: list[Value], arguments: Arguments) -> Value:
    return Wrapped(fullnames.GRAD, values[0], Series(()), arguments.keywords)


@model(fullnames.VALUE_AND_GRAD)
def _value_and_gradient(frame: Frame, values: list[Value], arguments: Arguments) -> Value:
    return Wrapped(fullnames.VALUE_AND_GRAD, values[0], Series(()), arguments.keywords)


@model(fullnames.VMAP, takes=range(1, 4))
def _vmap(frame: Frame, values: list[Value], arguments: Arguments) -> Value:
    options = dict(zip(("in_axes", "out_axes"), values[1:], strict=False), **arguments.keywords)
    unknown = {"**": OPAQUE} if arguments.is_open else {}
    return Wrapped(fullnames.VMAP, values[0], Series(()), options | unknown)


@model("hesper_typed.map", takes=ANY_NUMBER[2:])
def _map(frame: Frame, values: list[Value], arguments: Arguments) -> Value:
    """The rule gives the shape, and the function, called on scalars, the dtype."""
    result = apply_rule(frame, RULES["map"], arguments)
    scalars = tuple(x.with_shape(Shape()) if isinstance(x, TensorType) else x for x in values[1:])
    scalar = frame.call(values[0], Arguments(scalars))
    if not isinstance(result, TensorType):
        return ANY_TENSOR
    return TensorType(result.shape, scalar.dtypes) if isinstance(scalar, TensorType) else result


@model("hesper_typed.load_adapter", takes=range(2, 3))
def _adapted(frame: Frame, values: list[Value], _: Arguments) -> Value:
    return values[1]


@model("hesper_typed.accumulate", takes=range(3, 4))
def _accumulate(frame: Frame, values: list[Value], _: Arguments) -> Value:
    """One call stands for all, on what the batches have in common."""
    function, module, batches = values
    match batch := item_of(items(frame, batches)):
        case Series(parts, identity) if not identity:
            arguments = Arguments((module, *parts))
        case TensorType() | Table():
            arguments = Arguments((module, batch))
        case _:
            arguments = Arguments((module, Run(OPAQUE)))
    return in_float32(frame.call(function, arguments))


def call_wrapped(frame: Frame, wrapped: Wrapped, arguments: Arguments) -> Value:
    if wrapped.wrapper == fullnames.PARTIAL:
        positional = (*wrapped.positional.parts, *arguments.positional)
        keywords = {**wrapped.keywords, **arguments.keywords}
        return frame.call(wrapped.function, Arguments(positional, keywords, arguments.is_open))
    if wrapped.wrapper == fullnames.VMAP:
        return call_mapped(
            frame, wrapped.keywords, arguments, partial(frame.call, wrapped.function)
        )
    result = frame.call(wrapped.function, arguments)
    return differentiated(frame, wrapped.wrapper, wrapped.keywords, arguments, result)


def build_plain(frame: Frame, info: nodes.TypeInfo, arguments: Arguments) -> Value:
    """A call of a `TypedDict`, or of a class such as `Tensor` or `deque` that is no `Instance`."""
    if info.typeddict_type is None:
        return without_contents(Matcher(frame).describe(mypy_types.of_class(info, ())))
    declared = frame.file.annotations.record(info)
    is_open = arguments.is_open or bool(arguments.positional)
    table = Table(arguments.keywords, Run(OPAQUE) if is_open else None, new_identity())
    Matcher(frame).check((info.name, declared, table))
    return table


def call_sequential(frame: Frame, sequential: Instance, x: Value) -> Value:
    """Where layers are known only by what they share, so is their result."""
    for position, layer in enumerate(layers_of(frame, sequential).parts):
        try:
            result = frame.call(item_of([layer]), Arguments((under(frame.state.facts, x),)))
        except RULE_ERRORS as mistake:
            raise type(mistake)(f"layer {position} of Sequential: {mistake}") from None
        result = ANY_TENSOR if result is OPAQUE else result
        x = _repeat(frame, layer.item, x, result) if isinstance(layer, Run) else result
    return x


def _repeat(frame: Frame, layer: Value, x: Value, result: Value) -> Value:
    """The result of any number of calls, none included."""
    x = under(frame.state.facts, as_tensor(x) if isinstance(x, Untyped) else x)
    while (joined := join(x, under(frame.state.facts, result))) != x and isinstance(
        joined, TensorType
    ):
        x = joined
        try:
            with frame.capturing():
                result = frame.call(layer, Arguments((x,)))
        except RULE_ERRORS:
            return ANY_TENSOR
    return joined if isinstance(joined, TensorType) else erased(x)


def check_chain(frame: Frame, sequential: Instance) -> None:
    """Neighbours that do not fit are a mistake whatever the input."""
    with frame.speculating():
        call_sequential(frame, sequential, ANY_TENSOR)


def expect(frame: Frame, tensor: TensorType, text: Value) -> Value:
    """`x.expect("n 784")`. A new name stays bound for the rest of the function."""
    if not isinstance(text, str):
        return tensor
    annotation = Annotation(parse(text), ANY_DTYPE)
    bindings = frame.bindings()
    mentioned = [name for size in annotation.pattern.shape.sizes for name in size.names]
    if isinstance(module := frame.state.variables.get((frame.receiver or "",)), Instance):
        for name, size, _ in module_sizes(frame, module, tuple(mentioned)):
            bindings.sizes.setdefault(name, frame.state.facts.of_size(size))
    for name in mentioned:
        if name.startswith("{"):
            roots = {
                path[0]: value for path, value in frame.state.variables.items() if not path[1:]
            }
            bindings.sizes[name] = in_braces(frame, name, roots)
    with frame.unifying([tensor.shape]):
        bindings.check([Claim("expect", annotation, tensor)])
    for axis in annotation.pattern.shape:
        if isinstance(axis, Batch) and axis.name:
            if not bindings.batches[axis.name].is_known:
                bindings.batches[axis.name] = Shape([axis])
            frame.remember(str(axis), TensorType(bindings.batches[axis.name]))
        elif axis.name and not axis.name.startswith("{"):
            if not bindings.sizes.get(axis.name, UNKNOWN).is_known:
                bindings.sizes[axis.name] = _new_size(frame, axis.name)
            frame.remember(axis.name, bindings.sizes[axis.name])
    return tensor.with_shape(meet(bindings.resolve(annotation).shape, tensor.shape))


def _new_size(frame: Frame, name: str) -> Size:
    """A variable of the same name is taken to be meant, and a parameter that is `_` stays so."""
    variable = under(frame.state.facts, frame.state.variables.get((name,)))
    if isinstance(variable, Size) and variable.is_known:
        return variable
    if not frame.is_checking:
        return frame.symbol(name, Kind.DATA)
    unknowns = frame.context.unknowns
    size = unknowns.named(name, Kind.SIGNATURE)
    names = (other for other, kind in unknowns.kinds.items() if kind is Kind.SIGNATURE)
    unknowns.assume_distinct(names, f"different names in {frame.title}", is_promised=True)
    return frame.state.facts.of_size(size)


def as_lists(tensor: TensorType) -> Value:
    """`tolist`."""
    if tensor.shape.rank is None:
        return OPAQUE
    value: Value = FLOAT if tensor.dtypes <= FLOATING else OPAQUE
    value = UNKNOWN if tensor.dtypes <= INTEGER else value
    for size in reversed(tensor.shape.sizes):
        value = list_of([Run(one_of_many(value, 0), size)])
    return value
