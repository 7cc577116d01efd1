"""Replays a function's checks at a call, so that the caller learns what they establish."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Final

from hesper_typed.shapes.errors import MISTAKES
from hesper_typed.shapes.facts import Fact, weakened
from hesper_typed.shapes.shape import Batch, Shape
from hesper_typed.shapes.size import Size
from hesper_typed.shapes.values import OPAQUE, TensorType

from ..domain.checks import Check, Step, Term
from ..domain.joining import item_of, values_of
from ..domain.series import as_shape, tuple_of
from ..domain.values import Condition, Instance, OneOf, Part, Series, Table, Value
from . import containers, operators
from .conditions import doubts_about
from .frame import Arguments, Frame
from .objects import is_dataclass, value_of

# How many calls one call's checks may lead to, and how many items of a loop. Both bound the time.
MAX_REPLAYS: Final = 32
MAX_ALTERNATIVES: Final = 64


def assume_passed(frame: Frame, checks: Sequence[Check], arguments: Mapping[str, Value]) -> None:
    """A mistake inside the function is reported there, and not again here."""
    if not checks:
        return
    is_outermost = frame.replays == 0
    frame.replays += 1
    if frame.replays > MAX_REPLAYS:
        frame.state.assume(_doubts_about(_shapes(Series(tuple(arguments.values())))))
        return
    for check in checks:
        outer, frame.state = frame.state, frame.state.copy()
        with frame.withholding(), frame.doubting(), suppress(*MISTAKES):
            _alternatives(frame, check.term, arguments)
        learned, frame.state = frame.state.assumed[len(outer.assumed) :], outer
        outer.assume(learned if check.is_certain else weakened(learned))
    if is_outermost:
        frame.replays = 0


def assume_compared(frame: Frame, arguments: Sequence[Part]) -> None:
    """For a check whose body is not read. It can have settled only sizes that differ."""
    shapes = [shape for argument in arguments for shape in _shapes(argument)]
    if len(set(shapes)) > 1:
        frame.state.assume(_doubts_about(shapes))
    for argument in arguments:
        if isinstance(argument, Condition):
            frame.state.assume(weakened(argument.when_true + argument.when_false))


def _shapes(value: Part) -> list[Shape]:
    """Those of the tensors in a value, and those that its integers spell."""
    match value:
        case Size() | Batch():
            return [Shape([value])]
        case TensorType(shape):
            return [shape]
        case Series() if value.parts and (spelled := as_shape(value)):
            return [spelled]
        case Series(parts) | OneOf(parts):
            return [shape for part in parts for shape in _shapes(item_of([part]))]
        case Table():
            return _shapes(Series(values_of(value)))
    return []


def _doubts_about(shapes: Iterable[Shape]) -> list[Fact]:
    return [fact for shape in shapes for axis in shape for fact in doubts_about(axis)]


def _alternatives(frame: Frame, term: Term | Value, arguments: Mapping[str, Value]) -> list[Value]:
    """Several, where the term depends on a loop's variable."""
    if not isinstance(term, Term):
        return [term]
    if term.step is Step.PARAMETER:
        return [arguments.get(str(term.operands[0]), OPAQUE)]
    parts = [_alternatives(frame, p, arguments) for p in term.parts]
    if term.step is Step.EACH:
        return [item_of([item]) for whole in parts[0] for item in containers.items(frame, whole)]
    count = len(term.operands)
    return [
        _apply(frame, term.step, row[:count], dict(zip(term.keywords, row[count:], strict=True)))
        for row in itertools.islice(itertools.product(*parts), MAX_ALTERNATIVES)
    ]


def _apply(frame: Frame, step: Step, operands: Sequence[Value], named: dict[str, Value]) -> Value:
    match step, operands:
        case Step.GLOBAL, [str(name)]:
            return value_of(frame, frame.symbols.node(name))
        case Step.ATTRIBUTE, [owner, str(name)]:
            return _attribute(frame, owner, name)
        case Step.INDEX, [container, index]:
            return containers.subscript(frame, container, index)
        case Step.SLICE, _:
            return operators.slice_of(*operands)
        case Step.TUPLE, _:
            return tuple_of(operands)
        case Step.ARITHMETIC, [str(sign), left, right]:
            return operators.binary(frame, sign, left, right)
        case Step.CALL, [callee, *positional]:
            return frame.call(callee, Arguments(tuple(positional), named))
        case Step.COMPARE, [str(sign), left, right]:
            return operators.compare(frame, sign, left, right)
        case Step.ASSUME, [Condition(when_true, when_false), holds]:
            frame.state.assume(when_true if holds else when_false)
        case Step.DOUBT, _:
            frame.state.assume(fact for value in operands for fact in doubts_about(value))
        case Step.UNREAD, _:
            assume_compared(frame, operands)
    return OPAQUE


def _attribute(frame: Frame, owner: Value, name: str) -> Value:
    """An object that is being built has what has been assigned so far."""
    variables, building = frame.state.variables, frame.state.building or ""
    if (building, name) in variables and variables.get((building,)) == owner:
        return variables[building, name]
    if isinstance(owner, Instance) and name in owner.arguments and is_dataclass(frame, owner):
        return owner.arguments[name]
    return frame.attribute(owner, name)
