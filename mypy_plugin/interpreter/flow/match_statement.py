"""The `match` statement."""

from collections.abc import Sequence

from mypy import nodes, patterns
from mypy.server.subexpr import get_subexpressions

from hesper_typed.shapes.size import Size
from hesper_typed.shapes.values import OPAQUE, TensorType

from ...domain.join import join_all
from ...domain.sequences import exact_items, unpacked
from ...domain.values import Condition, Series, Value, options_of, present
from ...syntax.walk import path_of
from ..machine.frame import Frame
from ..machine.state import havocs_for, merge
from ..operations import containers, operators
from .assignment import assign
from .conditions import split
from .narrowing import instances_among


def run_match(frame: Frame, statement: nodes.MatchStmt) -> None:
    subject = frame.evaluate(statement.subject)
    # A pattern may pin down a rank or a size that the subject was only computed from.
    tested = [frame.latest.get(part, OPAQUE) for part in get_subexpressions(statement.subject)]
    before, path = frame.state, path_of(statement.subject)
    ends, is_undecided = [], False
    cases = zip(statement.patterns, statement.guards, statement.bodies, strict=True)
    for pattern, guard, body in cases:
        frame.state = before.copy()
        frame.state.assume(
            f for value in tested if isinstance(value, TensorType) for f in havocs_for(value)
        )
        options, is_certain = _match(frame, pattern, subject)
        if not options:
            continue
        if (
            path
            and not isinstance(subject, Size)
            and frame.state.variables.get(path) is before.variables.get(path)
        ):
            frame.state.variables[path] = join_all(options)
        is_certain &= guard is None
        is_undecided |= not is_certain
        start = split(frame, guard).if_true if guard else frame.state
        entry = start.copy()
        ends.append((entry, frame.branch(start, body, is_undecided)))
        if is_certain:
            before.is_reachable = False
            break
        if _is_none(pattern):
            subject = present(subject)
    frame.state = merge([*(end for _, end in ends), before])
    for entry, end in ends:
        if end.is_reachable and end is not frame.state:
            frame.state.havoc_checks(entry, end)


def _is_none(pattern: patterns.Pattern) -> bool:
    return isinstance(pattern, patterns.SingletonPattern) and pattern.value is None


def _match(frame: Frame, pattern: patterns.Pattern, value: Value) -> tuple[list[Value], bool]:
    """Binds the captures. Gives the options of the value that may match, and whether it must."""
    options: list[Value] = list(options_of(value))
    match pattern:
        case patterns.AsPattern(pattern=inner, name=name):
            options, is_certain = _match(frame, inner, value) if inner else (options, True)
            if name:
                assign(frame, name, join_all(options))
            return options, is_certain
        case patterns.OrPattern(patterns=alternatives):
            return _match_any(frame, alternatives, value)
        case patterns.ValuePattern(expr=expression):
            equal = operators.compare(frame, "==", value, frame.evaluate(expression))
            frame.state.assume(equal.when_true if isinstance(equal, Condition) else ())
            return ([] if equal is False else options), equal is True
        case patterns.SingletonPattern(value=None):
            return ([None] if None in options or value is OPAQUE else []), value is None
        case patterns.SequencePattern(patterns=items):
            options = [o for o in options if o is not None and not isinstance(o, Size | TensorType)]
            return _match_sequence(frame, items, options)
        case patterns.MappingPattern(keys=keys, values=items, rest=rest):
            for key, item in zip(keys, items, strict=True):
                _match(frame, item, containers.subscript(frame, value, frame.evaluate(key)))
            if rest:
                assign(frame, rest, OPAQUE)
        case patterns.ClassPattern():
            return _match_class(frame, pattern, value)
    return options, False


def _match_any(
    frame: Frame, alternatives: Sequence[patterns.Pattern], value: Value
) -> tuple[list[Value], bool]:
    before, ends = frame.state, []
    options: list[Value] = []
    is_certain = False
    for alternative in alternatives:
        frame.state = before.copy()
        matching, must_match = _match(frame, alternative, value)
        frame.state.is_reachable = bool(matching)
        ends.append(frame.state)
        options, is_certain = options + matching, is_certain or must_match
    frame.state = merge(ends)
    return options, is_certain


def _match_sequence(
    frame: Frame, items: Sequence[patterns.Pattern], options: list[Value]
) -> tuple[list[Value], bool]:
    value = join_all(options)
    stars = (i for i, item in enumerate(items) if isinstance(item, patterns.StarredPattern))
    star, parts = next(stars, None), containers.items(frame, value)
    is_exact = exact_items(parts) is not None and isinstance(value, Series)
    fits = len(parts) == len(items) if star is None else len(parts) >= len(items) - 1
    if is_exact and not fits:
        return [], False
    is_possible, is_certain = True, is_exact
    for item, part in zip(items, unpacked(parts, len(items), star), strict=True):
        if isinstance(item, patterns.StarredPattern):
            item = patterns.AsPattern(None, item.capture)
        matching, must_match = _match(frame, item, part)
        is_possible, is_certain = is_possible and bool(matching), is_certain and must_match
    return (options if is_possible else []), is_certain


def _match_class(
    frame: Frame, pattern: patterns.ClassPattern, value: Value
) -> tuple[list[Value], bool]:
    passing, failing = instances_among(frame, value, frame.evaluate(pattern.class_ref))
    matched = join_all(passing)
    # `int(n)` captures the value itself. The order of a class's fields is not followed.
    is_builtin = frame.full_name(pattern.class_ref).startswith("builtins.")
    for item in pattern.positionals:
        _match(frame, item, matched if is_builtin else OPAQUE)
    for name, item in zip(pattern.keyword_keys, pattern.keyword_values, strict=True):
        _match(frame, item, frame.attribute(matched, name))
    return passing, not (failing or pattern.positionals or pattern.keyword_keys)
