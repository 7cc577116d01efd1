"""Loops and comprehensions.

A short series that is known item by item is unrolled. Any other loop is run until its state stops
changing. An earlier or unrolled pass sees more than holds in general, so what it finds is reported
only if no undecided condition stands before it.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Final

from mypy import nodes
from mypy.server.subexpr import get_subexpressions

from hesper_typed.shapes.size import UNKNOWN, Size
from hesper_typed.shapes.values import OPAQUE

from ..domain.joining import item_of, length_of, limited
from ..domain.rewriting import erased
from ..domain.series import exact_items
from ..domain.values import Part, Run, Series, Table, Value
from ..syntax.statements import Path, changed_container, path_of, statements_in, targets_of
from .assignment import assign
from .conditions import split
from .containers import items
from .frame import Diagnostic, Frame, Loop
from .state import State, merge

# How often one statement may be interpreted for unrolling, and after how many passes a value that
# still changes is given up. They bound the time that nested loops take.
MAX_UNROLLED: Final = 12
MAX_REPETITION: Final = 200
MAX_PASSES: Final = 6
MAX_NESTING: Final = 5
TYPICAL_PASSES: Final = 3


def run_for(frame: Frame, statement: nodes.ForStmt) -> None:
    parts = (Run(OPAQUE),) if statement.is_async else items(frame, frame.evaluate(statement.expr))

    def one_pass(item: Value) -> None:
        assign(frame, statement.index, item)
        frame.execute(statement.body.body)

    exact = exact_items(parts)
    if exact and frame.repetition * len(exact) <= MAX_UNROLLED:
        breaks = _unroll(frame, exact, one_pass)
    elif parts:
        entry, item = frame.state.copy(), item_of(parts)
        with frame.doubting(frame.doubts_loops and length_of(parts).value is None):
            breaks, first = _settle(frame, lambda: one_pass(item), length_of(parts))
        if not breaks:
            _count_appends(frame, statement.body, entry, first, length_of(parts))
    else:
        breaks = []
    _leave(frame, statement.else_body, breaks)


def run_while(frame: Frame, statement: nodes.WhileStmt) -> None:
    exits: list[State] = []

    def one_pass() -> None:
        condition = split(frame, statement.expr)
        exits[:] = [condition.if_false]
        frame.branch(
            condition.if_true, statement.body, frame.doubts_loops and condition.is_undecided
        )

    breaks, _ = _settle(frame, one_pass)
    frame.state = merge([exits[0], replace(frame.state, is_reachable=exits[0].is_reachable)])
    _leave(frame, statement.else_body, breaks)


def comprehend(
    frame: Frame,
    expression: nodes.GeneratorExpr | nodes.DictionaryComprehension,
    element: Callable[[], Value],
    level: int = 0,
) -> tuple[Part, ...]:
    """The elements that the `for` clauses from `level` on produce."""
    if level == len(expression.indices):
        return (element(),)
    parts = items(frame, frame.evaluate(expression.sequences[level]))
    # Each pass starts from the same state, which must hold for all of them.
    for name in _rebound_in(expression):
        frame.state.assign((name,), OPAQUE)
    outer = frame.state.copy()
    produced: list[Part] = []

    def one_pass(item: Value, count: Size | None = None) -> None:
        frame.state = outer.copy()
        assign(frame, expression.indices[level], item, is_declared=False)
        is_undecided = False
        for test in expression.condlists[level]:
            condition = split(frame, test)
            frame.state, is_undecided = condition.if_true, is_undecided or condition.is_undecided
        if frame.state.is_reachable:
            with frame.doubting(is_undecided):
                inner = comprehend(frame, expression, element, level + 1)
            if inner and (count or is_undecided):
                total = UNKNOWN if is_undecided or not count else count * length_of(inner)
                inner = (Run(item_of(inner), total),)
            produced.extend(inner)
        ends.append(frame.state)
        frame.state = outer.copy()

    ends: list[State] = []
    exact = exact_items(parts)
    if exact is not None and frame.repetition * len(exact) <= MAX_UNROLLED:
        _unroll(frame, exact, one_pass)
    else:
        with frame.doubting(frame.doubts_loops and length_of(parts).value is None):
            one_pass(item_of(parts), length_of(parts))
    frame.state = _after_comprehension(outer, ends, expression.indices[level])
    return tuple(produced)


def _after_comprehension(outer: State, ends: list[State], index: nodes.Expression) -> State:
    """Its own variables end with it, but what it changed in place is no longer certain."""
    own = {getattr(name, "name", None) for name in get_subexpressions(index)}
    for path, value in outer.variables.items():
        afterwards = (end.variables.get(path, value) for end in ends)
        if path[0] not in own and any(_is_changed(value, after) for after in afterwards):
            outer.variables[path] = erased(value)
    return outer


def _rebound_in(expression: nodes.Expression) -> set[str]:
    parts = get_subexpressions(expression)
    return {part.target.name for part in parts if isinstance(part, nodes.AssignmentExpr)}


def _is_changed(before: Value, after: Value) -> bool:
    return isinstance(before, Series | Table) and bool(before.identity) and before != after


def _unroll(
    frame: Frame, values: Sequence[Value], one_pass: Callable[[Value], None]
) -> list[State]:
    """A mistake behind an undecided condition stands only if every pass makes it."""
    doubt = frame.doubt
    breaks: list[State] = []
    passes: list[list[Diagnostic]] = []
    for value in values:
        if frame.state.is_reachable:
            found, loop = _pass(frame, lambda: one_pass(value), Loop(), len(values))  # noqa: B023
            passes.append([replace(d, doubt=d.doubt + bool(breaks)) for d in found])
            breaks += loop.breaks
    everywhere = set.intersection(*({d.node for d in found} for found in passes)) if passes else ()
    lines: set[int] = set()
    for found in passes:
        standing = [d for d in found if d.doubt <= doubt or d.node in everywhere]
        frame.diagnostics += [d for d in standing if d.node.line not in lines]
        lines |= {d.node.line for d in standing}
    return breaks


def _settle(
    frame: Frame, one_pass: Callable[[], None], passes: Size = UNKNOWN
) -> tuple[list[State], State]:
    """Leaves the state at the top of any pass. Gives the breaks, and the end of the first pass."""
    head, doubt = frame.state, frame.doubt
    returns, stores = len(frame.returns), frame.stores

    def attempt(start: State, ignores_failures: bool = True) -> tuple[list[Diagnostic], Loop]:
        frame.state, frame.stores = start.copy(), dict(stores)
        del frame.returns[returns:]
        return _pass(frame, one_pass, Loop(ignores_failures), TYPICAL_PASSES)

    if frame.repetition > MAX_REPETITION:
        head.variables = dict.fromkeys(head.variables, OPAQUE)
    found, loop = attempt(head)
    first = end = frame.state
    certain = [diagnostic for diagnostic in found if diagnostic.doubt <= doubt]
    is_repeated = (
        passes.is_known and passes.value != 1 and not (loop.breaks or frame.returns[returns:])
    )
    if is_repeated and not certain and _widened(head, end, MAX_NESTING):
        with frame.unobserved():
            certain = [d for d in attempt(first)[0] if d.doubt <= doubt]
    for number in itertools.count():
        if (wider := _widened(head, end, MAX_NESTING if number < MAX_PASSES else 0)) is None:
            break
        head = wider
        found, loop = attempt(head)
        end = frame.state
    lines = {diagnostic.node.line for diagnostic in certain}
    frame.diagnostics += certain + [later for later in found if later.node.line not in lines]
    if any(diagnostic.code != "note" for diagnostic in found):
        _, loop = attempt(head, ignores_failures=False)  # What follows a mistake is unknown.
        end = frame.state
    frame.state = merge([head, end])
    if end.is_reachable:
        frame.state.doubt_checks(head, end)
    return loop.breaks, first


def _widened(head: State, end: State, depth: int) -> State | None:
    """The top of the loop once a pass that ends so comes round, or None if that is no different."""
    merged = merge([head, end])
    variables = {
        path: merged.variables[path] for path in head.variables if path in merged.variables
    }
    if variables == head.variables:
        return None
    for path, value in variables.items():
        if value != head.variables[path]:
            variables[path] = limited(value, depth)
    return replace(merged, variables=variables)


def _pass(
    frame: Frame, one_pass: Callable[[], None], loop: Loop, weight: int
) -> tuple[list[Diagnostic], Loop]:
    doubt, repetition = frame.doubt, frame.repetition
    expected = frame.remembered()
    frame.loops.append(loop)
    frame.repetition *= weight
    with frame.withholding() as found:
        one_pass()
    frame.loops.pop()
    frame.doubt, frame.repetition = doubt, repetition
    frame.state = merge([frame.state, *loop.continues])
    for path in frame.remembered() - expected:
        del frame.state.variables[path]  # `expect` binds afresh in each pass.
    return found, loop


def _count_appends(
    frame: Frame, body: nodes.Block, entry: State, first: State, passes: Size
) -> None:
    """A list that the body appends to once, and changes in no other way, gains an item a pass."""
    if any(isinstance(statement, nodes.ContinueStmt) for statement in statements_in(body.body)):
        return
    for path in filter(None, map(_appended_to, body.body)):
        before, once, after = (state.variables.get(path) for state in (entry, first, frame.state))
        if not (
            isinstance(before, Series) and isinstance(once, Series) and isinstance(after, Series)
        ):
            continue
        is_only_change = sum(_changes(s, path) for s in statements_in(body.body)) == 1
        is_same_list = once.identity == before.identity == after.identity
        if is_only_change and is_same_list and once.parts[:-1] == before.parts:
            kept = before.parts if exact_items(before.parts) is not None else ()
            added = Run(
                item_of(after.parts[len(kept) :]), passes + length_of(before.parts[len(kept) :])
            )
            frame.mutate(after, Series((*kept, added), after.identity))


def _appended_to(statement: nodes.Statement) -> Path | None:
    match statement:
        case nodes.ExpressionStmt(
            expr=nodes.CallExpr(callee=nodes.MemberExpr(name="append") as method)
        ):
            return path_of(method.expr)
    return None


def _changes(statement: nodes.Statement, path: Path) -> bool:
    changed = changed_container(statement)
    return any(target and path_of(target) == path for target in (changed, *targets_of(statement)))


def _leave(frame: Frame, otherwise: nodes.Block | None, breaks: list[State]) -> None:
    if otherwise:
        with frame.doubting(bool(breaks)):
            frame.execute(otherwise.body)
    frame.state = merge([frame.state, *breaks])
