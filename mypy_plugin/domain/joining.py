"""What alternatives share: the values of two branches, two passes or two items."""

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from typing import Final

from hesper_typed.shapes.facts import weakened
from hesper_typed.shapes.shape import Batch
from hesper_typed.shapes.size import UNKNOWN, Size, total
from hesper_typed.shapes.values import OPAQUE, Slice, TensorType

from .rewriting import map_children
from .values import (
    FLOAT,
    Condition,
    Instance,
    Method,
    OneOf,
    Part,
    Run,
    Series,
    Table,
    Value,
    options_of,
)

# Past this many kinds a value is opaque, which bounds the work of every later join.
MAX_OPTIONS: Final = 8


def join(left: Value, right: Value) -> Value:
    if left is right:
        return left
    if left is OPAQUE or right is OPAQUE:
        return OPAQUE
    options = list(options_of(left))
    for new in options_of(right):
        for index, old in enumerate(options):
            if _kind(old) == _kind(new):
                options[index] = _join_alike(old, new)
                break
        else:
            options.append(new)
    if len(options) > MAX_OPTIONS or OPAQUE in options:
        return OPAQUE
    if len(options) == 1:
        return options[0]
    return OneOf(tuple(options), _presence(left, right))


def join_all(values: Iterable[Value]) -> Value:
    """Opaque if there are none."""
    found = list(values)
    return reduce(join, found) if found else OPAQUE


def item_of(parts: Iterable[Part]) -> Value:
    """What the items of a series share."""
    return join_all(
        part.item if isinstance(part, Run) else UNKNOWN if isinstance(part, Batch) else part
        for part in parts
    )


def length_of(parts: Iterable[Part]) -> Size:
    return total(
        part.length if isinstance(part, Run) else UNKNOWN if isinstance(part, Batch) else Size.of(1)
        for part in parts
    )


def values_of(table: Table) -> tuple[Part, ...]:
    return (*table.entries.values(), *filter(None, [table.others]))


def limited(value: Value, depth: int) -> Value:
    """Cuts off what is nested deeper, so that a value which grows in a loop stops changing."""
    return map_children(value, lambda child: limited(child, depth - 1)) if depth else OPAQUE


def _kind(value: Value) -> object:
    match value:
        case bool() | Condition():
            return bool
        case Instance(class_name):
            return class_name
        case Method(receiver, name, owner):
            return (_kind(receiver), name, owner)
        case TensorType() | Size() | frozenset() | Slice() | float() | Series() | Table():
            return type(value)
    return value


def _join_alike(left: Value, right: Value) -> Value:
    match left, right:
        case (TensorType(), TensorType()):
            return left if left == right else left.common(right)
        case (Size(), Size()):
            return left.common(right)
        case (float(), float()) if left != right:
            return FLOAT
        case (frozenset(), frozenset()):
            return left | right
        case (Series(), Series()):
            return Series(_join_parts(left.parts, right.parts), left.identity | right.identity)
        case (Table(), Table()):
            return _join_tables(left, right)
        case (Instance(class_name, ours), Instance(_, theirs)):
            shared = {name: join(ours[name], theirs[name]) for name in ours if name in theirs}
            return Instance(class_name, shared)
        case (Method(), Method()):
            return replace(left, receiver=join(left.receiver, right.receiver))
        case (Slice(), Slice()) if left != right:
            return Slice(UNKNOWN, UNKNOWN, UNKNOWN)
        case (bool() | Condition(), bool() | Condition()) if left != right:
            return _join_conditions(left, right)
    return left


def _join_conditions(left: bool | Condition, right: bool | Condition) -> Condition:
    """An outcome that only one side can have establishes what it does on that side."""
    if isinstance(left, Condition) and isinstance(right, Condition):
        return Condition(
            weakened(left.when_true + right.when_true), weakened(left.when_false + right.when_false)
        )
    for condition, constant in [(left, right), (right, left)]:
        if isinstance(condition, Condition) and constant is True:
            return Condition(weakened(condition.when_true), condition.when_false)
        if isinstance(condition, Condition):
            return Condition(condition.when_true, weakened(condition.when_false))
    return Condition()


def _presence(left: Value, right: Value) -> Condition:
    sides = [
        value.presence if isinstance(value, OneOf) else value is not None for value in (left, right)
    ]
    is_same = isinstance(sides[0], Condition) and sides[0] == sides[1]
    return sides[0] if is_same and isinstance(sides[0], Condition) else _join_conditions(*sides)


def _join_parts(left: tuple[Part, ...], right: tuple[Part, ...]) -> tuple[Part, ...]:
    """Items are joined pairwise as far as they line up, and the rest become one run."""
    pairs = [_join_pair(a, b) for a, b in zip(left, right, strict=False)]
    if len(left) == len(right) and all(pairs):
        return tuple(pair[0] for pair in pairs)
    shared: list[Part] = []
    for pair in pairs:
        if not pair or isinstance(pair[0], Run):
            break
        shared += pair
    rests = left[len(shared) :], right[len(shared) :]
    length = length_of(rests[0]).common(length_of(rests[1]))
    return (*shared, Run(item_of(rests[0] + rests[1]), length))


def _join_pair(left: Part, right: Part) -> tuple[Part, ...]:
    """Empty if the two do not line up."""
    if isinstance(left, Run) and isinstance(right, Run):
        return (Run(join(left.item, right.item), left.length.common(right.length)),)
    if isinstance(left, Batch) and isinstance(right, Batch):
        return (left if left == right else Batch(),)
    if isinstance(left, Run | Batch) or isinstance(right, Run | Batch):
        return ()
    return (join(left, right),)


def _join_tables(left: Table, right: Table) -> Table:
    entries = {k: join(v, right.entries[k]) for k, v in left.entries.items() if k in right.entries}
    rest: list[Part] = [run for run in (left.others, right.others) if run]
    rest += [v for table in (left, right) for k, v in table.entries.items() if k not in entries]
    return Table(entries, Run(item_of(rest)) if rest else None, left.identity | right.identity)
