"""A function seen from inside: its parameters on entry, and what it returns and yields."""

from enum import Enum, auto
from typing import Final

from mypy import nodes

from hesper_typed.shapes.binding import Annotation
from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.facts import Doubt, Fact, Spelling
from hesper_typed.shapes.shape import ANY_SHAPE, Batch, Shape
from hesper_typed.shapes.size import UNKNOWN, Size
from hesper_typed.shapes.values import TensorType

from ..domain import names
from ..domain.declared import (
    Declared,
    InstanceOf,
    Parameter,
    Plain,
    SeriesOf,
    Signature,
    TupleOf,
    UnionOf,
    may_be_int,
    patterns_in,
    without_none,
)
from ..domain.joining import item_of
from ..domain.rewriting import erased, without_contents
from ..domain.series import exact_items
from ..domain.summaries import filled_with
from ..domain.values import Condition, Instance, OneOf, Series, Value
from ..syntax.statements import statements_in
from .calls import whole
from .frame import Frame
from .matching import Matcher, refine
from .objects import is_dataclass, matcher_for

# A config in a config in a module's arguments is the deepest that a summary follows.
MAX_PATH: Final = 3


class Naming(Enum):
    """How the sizes in parameters are named."""

    WRITTEN = auto()
    """As the user did, to check the function. What has no name of its own is `_`."""
    PATHS = auto()
    """By the way to them, to summarise the function."""


def symbolic_arguments(
    frame: Frame, signature: Signature, naming: Naming, prefix: str = "", is_module: bool = False
) -> dict[str, Value]:
    """Values that stand for any arguments. Tensors are left to `enter`, unless named by paths."""
    arguments: dict[str, Value] = {}
    taken = {p.name for p in signature.parameters if may_be_int(p.declared)}
    for parameter in signature.parameters:
        name, declared = parameter.name, whole(parameter)
        if naming is Naming.PATHS:
            arguments[name] = _by_path(frame, declared, prefix + name)
        elif without_none(declared) is Plain.INT:
            arguments[name] = _optional(declared, Size.named(name), [Doubt(Size.named(name))])
        elif is_module and isinstance(config := without_none(declared), InstanceOf):
            arguments[name] = _optional(declared, _config(frame, config.class_name, taken), [])
    return arguments


def symbolic_instance(frame: Frame, class_name: str, naming: Naming, prefix: str = "") -> Instance:
    summary = frame.symbols.class_summary(class_name)
    is_module = frame.symbols.is_subclass(class_name, names.MODULE)
    if summary is None or (naming is Naming.WRITTEN and not is_module):
        return Instance(class_name)
    signature = summary.constructor.overloads[0]
    return Instance(class_name, symbolic_arguments(frame, signature, naming, prefix, is_module))


def enter(frame: Frame, arguments: dict[str, Value], receiver: Value, naming: Naming) -> None:
    """Assigns the parameters, and binds each free name in their annotations to itself."""
    signature = frame.signature
    mentioned = Signature(signature.parameters, TupleOf((signature.result, *_annotations(frame))))
    matcher = matcher_for(frame, mentioned, arguments, receiver, receiver)
    bindings = matcher.bindings
    for parameter in signature.parameters:
        if (
            may_be_int(parameter.declared)
            and not parameter.kind.is_star()
            and naming is Naming.WRITTEN
        ):
            bindings.sizes[parameter.name] = Size.named(parameter.name)
    bindings.sizes = {**frame.names.sizes, **bindings.sizes}
    bindings.batches = dict(frame.names.batches)
    frame.given = {**frame.given, **{name: bindings.sizes[name] for name in matcher.given}}
    matcher.given = frame.given
    for axis in _binders(*(parameter.declared for parameter in signature.parameters)):
        if isinstance(axis, Batch):
            bindings.batches.setdefault(
                axis.name or "", Shape([axis]) if naming is Naming.WRITTEN else ANY_SHAPE
            )
        else:
            bindings.sizes.setdefault(
                axis.name or "", axis if naming is Naming.WRITTEN else UNKNOWN
            )
    frame.names = bindings
    if frame.receiver:
        frame.state.assign((frame.receiver,), receiver)
    for parameter in signature.parameters:
        value = (
            arguments[parameter.name]
            if parameter.name in arguments
            else _parameter(matcher, signature, parameter)
        )
        frame.state.assign((parameter.name,), value)
    if isinstance(receiver, Instance) and not frame.state.building:
        _assume_asserts(frame, receiver, naming)


def check_names(frame: Frame) -> None:
    """Every name in a parameter's or the result's arithmetic must be bound by something."""
    signature = frame.signature
    everything = (*(parameter.declared for parameter in signature.parameters), signature.result)
    parameters = {frame.receiver, *(parameter.name for parameter in signature.parameters)}
    bound = {*frame.names.sizes, *(axis.name for axis in _binders(signature.result))}
    for pattern in (pattern for declared in everything for pattern in patterns_in(declared)):
        for name in (name for size in pattern.shape.sizes for name in size.names):
            root = name.strip("{}").partition(".")[0]
            if name.startswith("{") and root not in parameters and root not in frame.names.sizes:
                raise ShapeError(f"cannot bind {name} in {pattern}: there is no parameter {root!r}")
            if name not in bound:
                raise ShapeError(
                    f"cannot bind {name} in {pattern}",
                    hint="a name in arithmetic must also be an axis of its own, or an `int` parameter",
                )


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


def _check_result(frame: Frame, noun: str, declared: Declared, value: Value) -> None:
    """Each item of a tuple is checked by itself, since a name that is free matches any size."""
    subjects = [(f"{noun} of {frame.title}", declared, value)]
    items = exact_items(value.parts) if isinstance(value, Series) else None
    if isinstance(declared, TupleOf) and items and len(items) == len(declared.items):
        rows = enumerate(zip(declared.items, items, strict=True))
        subjects = [(f"item {i} of {subjects[0][0]}", *row) for i, row in rows]
    for subject in subjects:
        Matcher(frame, frame.bindings(), frame.given).check(subject)


def _annotations(frame: Frame) -> list[Declared]:
    """Those of the function's locals, whose names may also be the module's."""
    body = statements_in(frame.function.body.body) if frame.function else ()
    written = (s.unanalyzed_type for s in body if isinstance(s, nodes.AssignmentStmt))
    return [frame.file.annotations.read(hint, frame.scope) for hint in written if hint]


def _binders(*types: Declared) -> list[Size | Batch]:
    """The axes that are a name and nothing more."""
    axes = (
        axis for declared in types for pattern in patterns_in(declared) for axis in pattern.shape
    )
    return [axis for axis in axes if axis.name and not axis.name.startswith("{")]


def _parameter(matcher: Matcher, signature: Signature, parameter: Parameter) -> Value:
    """Where an optional tensor is None, the names that only it binds are free."""
    value = matcher.describe(whole(parameter))
    if not isinstance(value, OneOf) or None not in value.options:
        return value
    others = _binders(
        *(p.declared for p in signature.parameters if not isinstance(p.declared, UnionOf))
    )
    own = [
        a for a in _binders(parameter.declared) if a not in others and a.name not in matcher.given
    ]
    doubts = [Doubt(a) if isinstance(a, Size) else Spelling(a.name or "", ANY_SHAPE) for a in own]
    return OneOf(value.options, Condition((), tuple(doubts)))


def _optional(declared: Declared, value: Value, when_absent: list[Fact]) -> Value:
    if isinstance(declared, UnionOf):
        return OneOf((value, None), Condition((), tuple(when_absent)))
    return value


def _config(frame: Frame, class_name: str, taken: set[str]) -> Instance:
    """A dataclass whose `int` fields go by their own names, unless something else has them."""
    summary = frame.symbols.class_summary(class_name)
    if summary is None or not is_dataclass(frame, Instance(class_name)):
        return Instance(class_name)
    fields = symbolic_arguments(frame, summary.constructor.overloads[0], Naming.WRITTEN)
    named = {name: value for name, value in fields.items() if name not in taken}
    taken.update(named)
    return Instance(class_name, named)


def _by_path(frame: Frame, declared: Declared, path: str) -> Value:
    match without_none(declared):
        case Plain.INT:
            return _optional(declared, Size.named(path), [])
        case InstanceOf(class_name, _) if path.count(".") < MAX_PATH:
            return _optional(
                declared, symbolic_instance(frame, class_name, Naming.PATHS, f"{path}."), []
            )
        case TupleOf(items):
            parts = (_by_path(frame, item, f"{path}.{i}") for i, item in enumerate(items))
            return _optional(declared, Series(tuple(parts)), [])
        case Annotation(pattern, dtypes) if pattern.shape.rank is not None:
            sizes = enumerate(pattern.shape.sizes)
            shape = Shape(Size.named(f"{path}.{i}") if s.value is None else s for i, s in sizes)
            return _optional(declared, TensorType(shape, dtypes), [])
    return Matcher(frame).describe(declared)


def _assume_asserts(frame: Frame, receiver: Instance, naming: Naming) -> None:
    """What `__init__` asserted of the module, and of its configs, holds in every method."""
    for instance in (receiver, *receiver.arguments.values()):
        if isinstance(instance, Instance) and naming is Naming.WRITTEN:
            summary = frame.symbols.class_summary(instance.class_name)
            for requirement in summary.constructor.requirements if summary else ():
                frame.state.assume(
                    [requirement.rewritten(filled_with(instance.arguments)).comparison]
                )
