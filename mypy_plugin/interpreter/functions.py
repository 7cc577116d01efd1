"""A function seen from inside: its parameters on entry, and what it returns and yields."""

from mypy import nodes

from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.facts import Doubt
from hesper_typed.shapes.shape import Batch, Shape
from hesper_typed.shapes.size import Size
from hesper_typed.shapes.values import OPAQUE

from ..domain.declared import (
    Declared,
    Plain,
    SeriesOf,
    Signature,
    TupleOf,
    binders_in,
    is_shaped,
    may_be_int,
    patterns_in,
)
from ..domain.joining import item_of
from ..domain.rewriting import erased, without_contents
from ..domain.series import exact_items
from ..domain.summaries import filled_with
from ..domain.values import Instance, Series, Typed, Value, present
from ..syntax.statements import statements_in
from .frame import Frame
from .matching import Matcher, refine
from .objects import matcher_for
from .parameters import written_parameter


def enter(frame: Frame, arguments: dict[str, Value], receiver: Value) -> None:
    """Assigns the parameters. Those that `arguments` lacks are what their annotations say."""
    signature = frame.signature
    everything = Signature(signature.parameters, TupleOf((signature.result, *_locals(frame))))
    matcher = matcher_for(frame, everything, arguments, receiver, receiver)
    frame.given = matcher.given = {**frame.given, **matcher.given}
    if frame.is_checking:
        _name_sizes(frame, matcher)
    frame.names = matcher.bindings
    if frame.receiver:
        frame.state.assign((frame.receiver,), receiver)
    for parameter in signature.parameters:
        if (value := arguments.get(parameter.name, OPAQUE)) is OPAQUE:
            value = written_parameter(matcher, signature, parameter)
        frame.state.assign((parameter.name,), value)
    if frame.is_checking:
        for value in (*arguments.values(), None if frame.state.building else receiver):
            _assume_asserts(frame, present(value))


def check_names(frame: Frame) -> None:
    """A name in a parameter's arithmetic must be bound, and one in braces be a parameter."""
    parameters = frame.signature.parameters
    roots = {frame.receiver, *frame.names.sizes, *(parameter.name for parameter in parameters)}
    given = [pattern for parameter in parameters for pattern in patterns_in(parameter.declared)]
    for pattern in (*given, *patterns_in(frame.signature.result)):
        for name in (name for size in pattern.shape.sizes for name in size.names):
            if name.startswith("{") and (root := name.strip("{}").partition(".")[0]) not in roots:
                raise ShapeError(f"cannot bind {name} in {pattern}: there is no parameter {root!r}")
            if name not in frame.names.sizes and pattern in given:
                raise ShapeError(
                    f"cannot bind {name} in {pattern}",
                    hint="a name in arithmetic must be an `int` parameter or an axis of its own",
                )


def check_defaults(frame: Frame, function: nodes.FuncDef) -> None:
    declared = {parameter.name: parameter.declared for parameter in frame.signature.parameters}
    for argument in function.arguments:
        name = argument.variable.name
        if argument.initializer and is_shaped(declared.get(name, Plain.ANY)):
            default = frame.evaluate(argument.initializer)
            with frame.reporting():
                Matcher(frame).check((f'the default of "{name}"', declared[name], default))


def give_back(frame: Frame, value: Value) -> None:
    frame.returns.append((value, frame.state.copy()))
    if frame.function and not frame.function.is_generator:
        with frame.reporting():
            _check_result(frame, "return value", frame.signature.result, value)


def check_yield(frame: Frame, values: Series) -> None:
    if isinstance(promised := frame.signature.result, SeriesOf):
        for value in exact_items(values.parts) or [item_of(values.parts)]:
            _check_result(frame, "yielded value", promised.item, value)


def cast(frame: Frame, written: nodes.Expression, value: Value) -> Value:
    """A cast to an annotation with a shape is believed, and any other changes nothing."""
    declared = frame.file.annotations.read_expression(written, frame.scope)
    described = Matcher(frame, frame.bindings(), frame.given).describe(declared)
    return described if any(patterns_in(declared)) else refine(described, value)


def as_value(frame: Frame, function: nodes.FuncDef) -> Typed:
    """A nested function, whose names are the enclosing one's unless its parameters bind them."""
    signature = frame.file.annotations.signature(function)
    own = {axis.name for axis in binders_in(*(p.declared for p in signature.parameters))}
    outer = {name: size for name, size in frame.bindings().sizes.items() if name not in own}
    return Typed(signature, frame.given | outer, function.name, function)


def capturable(frame: Frame) -> dict[str, Value]:
    """The variables as an inner function may find them, whenever it is called."""
    writes, captured = frame.writes, {}
    for (name, *attributes), value in frame.state.variables.items():
        if not attributes:
            is_stable = writes.is_stable(name) or name not in writes.counts
            is_mutated = name in writes.mutated or name in writes.mutated_within
            value = without_contents(value) if is_mutated else value
            captured[name] = value if is_stable else erased(value)
    return captured


def _name_sizes(frame: Frame, matcher: Matcher) -> None:
    """Each free name stands for itself, unless an enclosing function has bound it."""
    bindings, parameters = matcher.bindings, frame.signature.parameters
    for parameter in parameters:
        if may_be_int(parameter.whole):
            frame.given[parameter.name] = bindings.sizes[parameter.name] = Size.named(
                parameter.name
            )
    bindings.sizes = {**frame.names.sizes, **bindings.sizes}
    bindings.batches = dict(frame.names.batches)
    for axis in binders_in(*(parameter.declared for parameter in parameters)):
        if isinstance(axis, Batch):
            bindings.batches.setdefault(axis.name or "", Shape([axis]))
        else:
            bindings.sizes.setdefault(axis.name or "", axis)


def _check_result(frame: Frame, noun: str, declared: Declared, value: Value) -> None:
    matcher = Matcher(frame, frame.bindings(), frame.given)
    matcher.check_each(f"{noun} of {frame.title}", declared, value)


def _locals(frame: Frame) -> list[Declared]:
    """The annotations in the body, whose names may also be the module's."""
    if frame.function is None:
        return []
    body = frame.function.body
    hints = (
        s.unanalyzed_type for s in statements_in(body.body) if isinstance(s, nodes.AssignmentStmt)
    )
    return [frame.file.annotations.read(hint, frame.scope) for hint in hints if hint]


def _assume_asserts(frame: Frame, value: Value) -> None:
    """What `__init__` asserted of an object, and of the configs in it, still holds."""
    if isinstance(value, Instance) and (summary := frame.symbols.class_summary(value.class_name)):
        filled = filled_with(value.arguments)
        frame.state.assume(r.rewritten(filled).comparison for r in summary.constructor.requirements)
        frame.state.assume(Doubt(filled.of_size(size)) for size in summary.doubted)
        for argument in value.arguments.values():
            _assume_asserts(frame, present(argument))
