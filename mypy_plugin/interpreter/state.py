"""What is known at one point of a function."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Final

from hesper_typed.shapes.facts import Doubt, Fact, Facts, Spelling, weakened
from hesper_typed.shapes.size import Size

from ..domain.joining import join
from ..domain.rewriting import under
from ..domain.values import Condition, Instance, OneOf, Value, options_of
from ..syntax.statements import Path

_EVIDENCE: Final = "<evidence>"
"""A hidden argument of an object: what held on the one branch that made an object of its class."""


@dataclass
class State:
    variables: dict[Path, Value] = field(default_factory=dict)
    assumed: tuple[Fact, ...] = ()
    """What the way here has established, in order. `facts` is the same, solved."""
    facts: Facts = field(default_factory=Facts)
    is_reachable: bool = True
    has_failed: bool = False
    """Whether the way here passes a mistake, so that a loop should not learn from its values."""
    building: str | None = None
    """In an `__init__`, its `self`: there, an attribute exists only once it is assigned."""

    def copy(self) -> "State":
        return State(**{**vars(self), "variables": dict(self.variables)})

    def assume(self, facts: Iterable[Fact]) -> None:
        if new := tuple(facts):
            self.assumed += new
            self.facts = self.facts.assuming(new)

    def doubt_checks(self, start: "State", end: "State") -> None:
        """Puts in doubt what was checked between two states, in code that may not have run."""
        checked = (
            fact for fact in end.assumed[len(start.assumed) :] if not isinstance(fact, Spelling)
        )
        solved = Facts().assuming(checked).sizes
        self.assume(Doubt(Size.named(name)) for name in solved if name not in self.facts.sizes)

    def assign(self, path: Path, value: Value) -> None:
        """Also forgets the attributes of what was there before."""
        for stale in [p for p in self.variables if len(p) > len(path) and p[: len(path)] == path]:
            del self.variables[stale]
        self.variables[path] = value

    def is_definition(self, path: Path) -> bool:
        """Whether a value outlives a join with a branch that lacks it."""
        return len(path) == 1 or (len(path) == 2 and path[0] == self.building)


def merge(states: Iterable[State]) -> State:
    """The state where paths meet. A single reachable one is returned as it is."""
    found = list(states)
    reachable = [state for state in found if state.is_reachable]
    return reduce(_merge_two, [s for s in reachable if not s.has_failed] or reachable or found[:1])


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


def _shared_facts(left: State, right: State) -> tuple[Fact, ...]:
    pairs = enumerate(zip(left.assumed, right.assumed, strict=False))
    count = next((i for i, (a, b) in pairs if a != b), min(len(left.assumed), len(right.assumed)))
    return left.assumed[:count]


def _merge_two(left: State, right: State) -> State:
    shared = _shared_facts(left, right)
    which = Condition(left.assumed[len(shared) :], right.assumed[len(shared) :])
    merged = State(
        {},
        shared,
        left.facts.common(right.facts),
        has_failed=left.has_failed,
        building=left.building,
    )
    for path, value in {**right.variables, **left.variables}.items():
        if path not in left.variables or path not in right.variables:
            if left.is_definition(path):
                merged.variables[path] = value
        elif value is (other := right.variables[path]):
            merged.variables[path] = value
        else:
            joined = _reconcile(value, left.facts, other, right.facts)
            merged.variables[path] = _correlate(joined, value, other, which)
    return merged


def _reconcile(left: Value, left_facts: Facts, right: Value, right_facts: Facts) -> Value:
    """After `if t == 1`, a tensor that is `b 1` on one side and `b t` on the other is `b t`."""
    for special, facts, general in [(left, left_facts, right), (right, right_facts, left)]:
        if solved := facts.without_doubts():
            narrowed = under(solved, general)
            if join(narrowed, under(solved, special)) == narrowed:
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
