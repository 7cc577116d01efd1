"""What is known at one point of a function."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Final, TypeAlias

from hesper_typed.shapes.facts import Assumption, Doubt, Fact, Facts, Spelling, weakened
from hesper_typed.shapes.shape import ANY_SHAPE, Batch
from hesper_typed.shapes.size import UNKNOWN, Size
from hesper_typed.shapes.values import OPAQUE, TensorType

from ...domain.heap import ANY_ATTRIBUTE, Heap
from ...domain.join import join
from ...domain.traversal import identities_in, under
from ...domain.values import (
    Condition,
    Instance,
    OneOf,
    Part,
    Run,
    Series,
    Value,
    options_of,
    present,
)
from ...syntax.walk import Path

Chooser: TypeAlias = Callable[[str, Value, Value], Size | None]
"""Gives a variable that is one of two sizes a symbol of its own."""

_EVIDENCE: Final = "<evidence>"
"""A hidden argument of an object: what held on the one branch that made an object of its class."""


@dataclass
class State:
    variables: dict[Path, Value] = field(default_factory=dict)
    """Also the attributes that a test has narrowed, and those of objects that are not known."""
    assumed: tuple[Fact, ...] = ()
    """What the way here has established, in order. `facts` is the same, solved."""
    facts: Facts = field(default_factory=Facts)
    is_reachable: bool = True
    has_failed: bool = False
    """Whether the way here passes a mistake, so that a loop should not learn from its values."""
    heap: Heap = field(default_factory=Heap)

    def copy(self) -> "State":
        return State(
            dict(self.variables),
            self.assumed,
            self.facts,
            self.is_reachable,
            self.has_failed,
            self.heap,
        )

    def refresh(self, news: Heap) -> None:
        """Brings the variables up to date with these changes to the heap."""
        assigned = {name for _, name in news.changes} | news.clobbered.keys()
        for path, value in list(self.variables.items()):
            if len(path) > 1 and (ANY_ATTRIBUTE in assigned or not assigned.isdisjoint(path[1:])):
                del self.variables[path]
            else:
                self.variables[path] = news.refreshed(value)

    def commit(self, since: int) -> None:
        """Writes the changes to the objects made after `since` into the variables."""
        if (older := self.heap.before(since)) is not self.heap:
            self.variables = {k: self.heap.committed(v, since) for k, v in self.variables.items()}
            self.heap = older

    def assume(self, facts: Iterable[Fact]) -> None:
        if new := tuple(facts):
            self.assumed += new
            self.facts = self.facts.assuming(new)

    def doubt_checks(self, start: "State", end: "State") -> None:
        """Puts in doubt what was checked between two states, in code that may not have run."""
        checked = (
            fact
            for fact in end.assumed[len(start.assumed) :]
            if not isinstance(fact, Spelling | Assumption)
        )
        solved = Facts().assuming(checked).sizes
        self.assume(Doubt(Size.named(name)) for name in solved if name not in self.facts.sizes)

    def assign(self, path: Path, value: Value) -> None:
        """Also forgets the attributes of what was there before."""
        for stale in [p for p in self.variables if len(p) > len(path) and p[: len(path)] == path]:
            del self.variables[stale]
        self.variables[path] = value


def merge(states: Iterable[State], choose: Chooser | None = None) -> State:
    """The state where paths meet. A single reachable one is returned as it is."""
    found = list(states)
    reachable = [state for state in found if state.is_reachable]
    kept = [state for state in reachable if not state.has_failed] or reachable or found[:1]
    return reduce(lambda left, right: _merge_two(left, right, choose), kept)


def either(left: State, right: State) -> State:
    """Like `merge` for the two ways that `a or b` can hold: what each solves is in doubt."""
    merged = merge([left, right])
    if left.is_reachable and right.is_reachable:
        for side in (left, right):
            merged.assume(weakened(side.assumed[len(_shared_facts(left, right)) :]))
    return merged


def evidence_of(options: Sequence[Value]) -> tuple[Fact, ...]:
    """What follows from a value being one of these options."""
    found = (option.arguments.get(_EVIDENCE) for option in options if isinstance(option, Instance))
    facts = tuple(fact for each in found if isinstance(each, Condition) for fact in each.when_true)
    return facts if len(options) == 1 else weakened(facts)


def doubts_about(value: Part) -> list[Fact]:
    """For a value that is tested in a way that the checker does not follow."""
    match value:
        case Size():
            return [Doubt(value)]
        case Batch(name) if name:
            return [Spelling(name, ANY_SHAPE)]
        case TensorType(shape):
            return [f for axis in shape if isinstance(axis, Batch) for f in doubts_about(axis)]
        case Run(item):
            return doubts_about(item)
        case Series(parts):
            return [fact for part in parts for fact in doubts_about(part)]
    return []


def _shared_facts(left: State, right: State) -> tuple[Fact, ...]:
    if left.assumed is right.assumed:
        return left.assumed
    pairs = enumerate(zip(left.assumed, right.assumed, strict=False))
    count = next((i for i, (a, b) in pairs if a != b), min(len(left.assumed), len(right.assumed)))
    return left.assumed[:count]


def _merge_two(left: State, right: State, choose: Chooser | None) -> State:
    shared = _shared_facts(left, right)
    which = Condition(left.assumed[len(shared) :], right.assumed[len(shared) :])
    merged_pairs: dict[tuple[int, int], Value] = {}

    def merged(label: str, ours: Value, theirs: Value) -> Value:
        """`self.d = d = ...` on both paths leaves two names for one size."""
        if (pair := (id(ours), id(theirs))) not in merged_pairs:
            joined = _reconcile(ours, left.facts, theirs, right.facts)
            is_lost = joined is OPAQUE or present(joined) == UNKNOWN
            if is_lost and choose and (symbol := choose(label, ours, theirs)):
                joined = join(symbol, None) if None in options_of(joined) else symbol
            merged_pairs[pair] = _correlate(joined, ours, theirs, which)
        return merged_pairs[pair]

    variables: dict[Path, Value] = {}
    for path, value in {**right.variables, **left.variables}.items():
        if path not in left.variables or path not in right.variables:
            if len(path) == 1:
                variables[path] = value
        elif value is (other := right.variables[path]):
            variables[path] = value
        else:
            variables[path] = merged(path[-1], value, other)
    heap = left.heap.merged(right.heap, merged)
    return State(variables, shared, left.facts.common(right.facts), True, left.has_failed, heap)


def _reconcile(left: Value, left_facts: Facts, right: Value, right_facts: Facts) -> Value:
    """After `if t == 1`, a tensor that is `b 1` on one side and `b t` on the other is `b t`."""
    for special, facts, general in [(left, left_facts, right), (right, right_facts, left)]:
        if left_facts is not right_facts and (solved := facts.without_doubts()):
            narrowed = under(solved, general)
            if not identities_in(general) and join(narrowed, under(solved, special)) == narrowed:
                return general
    return join(left, right)


def _correlate(joined: Value, left: Value, right: Value, which: Condition) -> Value:
    """A flag, None or class that tells which branch ran brings back what it established."""
    if isinstance(left, bool) and isinstance(right, bool) and left != right:
        return which if left else which.negated()
    if isinstance(joined, OneOf):
        if right is None and None not in options_of(left):
            return OneOf(joined.options, which)
        if left is None and None not in options_of(right):
            return OneOf(joined.options, which.negated())
        options = (_with_evidence(option, left, right, which) for option in joined.options)
        return OneOf(tuple(options), joined.presence)
    return joined


def _with_evidence(option: Value, left: Value, right: Value, which: Condition) -> Value:
    if isinstance(option, Instance) and _EVIDENCE not in option.arguments:
        for other, facts in [(right, which.when_true), (left, which.when_false)]:
            classes = (o.class_name for o in options_of(other) if isinstance(o, Instance))
            if option.class_name not in classes and Facts().assuming(facts):
                return replace(option, arguments={**option.arguments, _EVIDENCE: Condition(facts)})
    return option
