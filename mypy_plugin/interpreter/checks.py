"""Replays a function's checks at a call, so that the caller learns what they establish."""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Final

from hesper_typed.shapes.errors import MISTAKES
from hesper_typed.shapes.facts import weakened
from hesper_typed.shapes.values import OPAQUE

from ..domain.checks import Check, Step, Term
from ..domain.joining import item_of
from ..domain.series import tuple_of
from ..domain.values import Condition, Value
from . import containers, operators
from .conditions import doubts_about
from .frame import Arguments, Frame
from .objects import value_of

# How far helpers that call helpers are followed, and how many items of a loop. Both bound the time.
MAX_DEPTH: Final = 4
MAX_ALTERNATIVES: Final = 64


def assume_passed(frame: Frame, checks: Sequence[Check], arguments: Mapping[str, Value]) -> None:
    """A mistake inside the function is reported there, and not again here."""
    if frame.check_depth >= MAX_DEPTH:
        return
    for check in checks:
        outer, frame.state = frame.state, frame.state.copy()
        frame.check_depth += 1
        with frame.withholding(), frame.doubting(), suppress(*MISTAKES):
            _alternatives(frame, check.term, arguments)
        frame.check_depth -= 1
        learned, frame.state = frame.state.assumed[len(outer.assumed) :], outer
        outer.assume(learned if check.is_certain else weakened(learned))


def _alternatives(frame: Frame, term: Term | Value, arguments: Mapping[str, Value]) -> list[Value]:
    """Several, where the term depends on a loop's variable."""
    if not isinstance(term, Term):
        return [term]
    if term.step is Step.PARAMETER:
        return [arguments.get(str(term.operands[0]), OPAQUE)]
    parts = [_alternatives(frame, p, arguments) for p in (*term.operands, *term.keywords.values())]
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
    return OPAQUE


def _attribute(frame: Frame, owner: Value, name: str) -> Value:
    """An object that is being built has what has been assigned so far."""
    variables, building = frame.state.variables, frame.state.building or ""
    if (building, name) in variables and variables.get((building,)) == owner:
        return variables[building, name]
    return frame.attribute(owner, name)
