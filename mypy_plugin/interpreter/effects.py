"""What a call does to its caller's variables, beside giving a result."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from mypy import nodes

from hesper_typed.shapes.values import OPAQUE

from ..domain.declared import Plain, SeriesOf, Signature, TableOf, is_shaped, without_none
from ..domain.joining import join
from ..domain.rewriting import erased, without_arguments, without_contents
from ..domain.summaries import Effects
from ..domain.values import Series, Table, Value, options_of
from ..syntax.callees import Callees
from ..syntax.checks import checks_of
from ..syntax.writes import ANY_ATTRIBUTE
from .checks import assume_passed
from .frame import Arguments, File, Frame
from .matching import Matcher
from .objects import is_dataclass


def effects_of(file: File, function: nodes.FuncDef, captured: Iterable[str] = ()) -> Effects:
    """`captured` are the variables of the function that encloses this one."""
    signature, writes = file.annotations.signature(function), file.writes.by_function[function]
    callees = Callees(function, signature, file.symbols)
    called = (callees.summary(call.callee) for call in writes.calls)
    assigns = writes.other_attributes.union(*(summary.effects.assigns for summary in called))
    checks = checks_of(function, signature, callees, writes, captured)
    return Effects(checks, tuple(sorted(assigns)))


def apply_effects(frame: Frame, effects: Effects, arguments: Mapping[str, Value]) -> None:
    _forget_rebound_attributes(frame)
    _forget_assigned_attributes(frame, {*effects.assigns})
    if ANY_ATTRIBUTE in effects.assigns:
        configs = (value for value in frame.state.variables.values() if is_dataclass(frame, value))
        for value in (*arguments.values(), *configs):
            frame.forget_object(value)
    assume_passed(frame, effects.checks, arguments)


def call_unknown(frame: Frame, arguments: Arguments) -> Value:
    """It may change any list that it is given."""
    for value in arguments.parts:
        if isinstance(value, Series | Table) and value.identity:
            _forget(frame, value, erased(value))
    return OPAQUE


def release(matcher: Matcher, signature: Signature, bound: dict[str, Value]) -> None:
    """A function may put into a list or dict whatever its annotation allows."""
    for parameter in signature.parameters:
        declared = without_none(parameter.declared)
        is_mutable = isinstance(declared, SeriesOf | TableOf) and declared.is_mutable
        if parameter.kind.is_star() or not (is_mutable or declared is Plain.ANY):
            continue
        for value in options_of(bound.get(parameter.name)):
            if isinstance(value, Series | Table) and value.identity:
                allowed = matcher.describe(declared) if is_shaped(declared) else erased(value)
                _forget(matcher.frame, value, join(value, allowed))


def _forget(frame: Frame, container: Series | Table, contents: Value) -> None:
    if isinstance(contents, Series | Table):
        frame.mutate(container, replace(contents, identity=container.identity))


def _forget_rebound_attributes(frame: Frame) -> None:
    """What was just assigned to an attribute may not survive a call, if any method assigns it."""
    writes, variables = frame.file.writes, frame.state.variables
    for path in [path for path in variables if len(path) > 1]:
        is_rebound = path[-1] in writes.rebound_attributes
        if is_rebound and not frame.state.is_definition(path):
            del variables[path]
        elif is_rebound:
            variables[path] = erased(variables[path])
        elif f".{path[-1]}" in writes.top_level.mutated_within:
            variables[path] = without_contents(variables[path])


def _forget_assigned_attributes(frame: Frame, assigned: set[str]) -> None:
    """Those that this file assigns itself are unknown already."""
    if assigned := assigned - frame.file.writes.top_level.other_attributes - {ANY_ATTRIBUTE}:
        frame.assigned_by_calls |= assigned
        variables = frame.state.variables
        for path, value in variables.items():
            is_assigned = not assigned.isdisjoint(path[1:])
            variables[path] = erased(value) if is_assigned else without_arguments(value, assigned)
