"""Applies the rule of an operation: the interpreter's values to the rules' and back."""

import inspect
from collections.abc import Callable, Sequence
from typing import Final

from hesper_typed.shapes import findings, rules  # noqa: F401  (importing the rules registers them)
from hesper_typed.shapes import values as plain
from hesper_typed.shapes.errors import MISTAKES
from hesper_typed.shapes.rule import RULES, Rule
from hesper_typed.shapes.shape import Batch
from hesper_typed.shapes.size import Size
from hesper_typed.shapes.values import OPAQUE, Layer, Many, TensorType

from ..domain import names
from ..domain.joining import item_of, join, join_all, length_of
from ..domain.series import tuple_of
from ..domain.values import (
    FLOAT,
    Closure,
    Condition,
    Instance,
    Method,
    OneOf,
    Part,
    Reference,
    Run,
    Series,
    Table,
    Typed,
    Value,
    Wrapped,
    options_of,
    present,
)
from .frame import Arguments, Frame

# To a rule, one float stands for all.
_ANY_FLOAT: Final = 0.5


def rule_of(fullname: str, is_method: bool = False) -> Rule | None:
    if not fullname.startswith(names.WITH_RULES):
        return None
    return RULES.get(".".join(fullname.split(".")[-1 - is_method :]))


def apply_rule(frame: Frame, rule: Rule, arguments: Arguments) -> Value:
    """Tries each kind that an argument may have. It is a mistake only if they all fail."""
    positional, keywords = arguments.positional, arguments.keywords
    if arguments.is_open or not _can_spread(rule, positional):
        return OPAQUE

    def apply(choose: Callable[[Value], Value]) -> Value:
        listed = [_plain_part(p if isinstance(p, Run | Batch) else choose(p)) for p in positional]
        named = {name: _plain(choose(value)) for name, value in keywords.items()}
        return _interpreted(rule.apply(listed, named))

    unions = [value for value in (*positional, *keywords.values()) if isinstance(value, OneOf)]
    mixed = next((value for value in unions if isinstance(present(value), OneOf)), None)
    with findings.collecting() as found:
        if mixed is None:
            result = apply(present)
        else:
            result = first_success(
                options_of(present(mixed)),
                lambda option: apply(lambda value: option if value is mixed else present(value)),
            )
    for finding in found:
        frame.report(finding.code, finding.message)
    if any(None in union.options for union in unions):
        try:
            return join(result, apply(lambda v: None if None in options_of(v) else v))
        except MISTAKES:
            pass  # mypy reports a None that is not allowed.
    return result


def first_success(options: Sequence[Value], attempt: Callable[[Value], Value]) -> Value:
    """What the options give that pass. If none does, raises the first one's mistake."""
    results, mistakes = [], []
    for option in options:
        try:
            results.append(attempt(option))
        except MISTAKES as mistake:
            mistakes.append(mistake)
    if mistakes and not results:
        raise mistakes[0]
    return join_all(results)


def _can_spread(rule: Rule, positional: Sequence[Part]) -> bool:
    """Whether arguments of unknown number fall into the rule's `*parameter`."""
    kinds = [parameter.kind for parameter in rule.signature.parameters.values()]
    spreads = [index for index, part in enumerate(positional) if isinstance(part, Run | Batch)]
    return not spreads or inspect.Parameter.VAR_POSITIONAL in kinds[: spreads[0] + 1]


def _plain_part(part: Part) -> plain.Value:
    if isinstance(part, Run):
        return Batch()
    return part if isinstance(part, Batch) else _plain(part)


def _plain(value: Value) -> plain.Value:
    match value:
        case TensorType() | Size():
            return value
        case Series(parts):
            items = [part.item for part in parts if isinstance(part, Run)]
            if items and (len(parts) == 1 or not isinstance(item_of(parts), Size)):
                return Many(_plain(present(item_of(parts))), length_of(parts))
            return tuple(map(_plain_part, parts))
        case Instance(class_name, arguments) if class_name.startswith(names.LAYERS):
            return Layer({name: _plain(argument) for name, argument in arguments.items()})
        case float():
            return _ANY_FLOAT
        case Instance() | Condition() | Table() | OneOf():
            return OPAQUE
        case Reference() | Method() | Typed() | Closure() | Wrapped():
            return OPAQUE
    return value


def _interpreted(value: plain.Value) -> Value:
    match value:
        case TensorType() | Size():
            return value
        case tuple():
            parts = (item if isinstance(item, Batch) else _interpreted(item) for item in value)
            return Series(tuple_of(parts).parts, is_computed=True)
        case Many(item, length):
            return tuple_of([Run(_interpreted(item), length)])
        case bool():
            return Condition()
        case float():
            return FLOAT
        case Batch() | Layer():
            return OPAQUE
    return value
