"""Walks over statements, and finds what they write to."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Final

from mypy import nodes

MUTATORS: Final = frozenset(
    [
        "append",
        "appendleft",
        "clear",
        "extend",
        "insert",
        "pop",
        "popitem",
        "popleft",
        "remove",
        "reverse",
        "setdefault",
        "sort",
        "update",
    ]
)


def blocks_in(statement: nodes.Statement) -> Sequence[nodes.Block]:
    """The reachable blocks of a compound statement that is no definition."""
    found: Sequence[nodes.Block | None]
    if isinstance(statement, nodes.IfStmt):
        found = [*statement.body, statement.else_body]
    elif isinstance(statement, nodes.ForStmt | nodes.WhileStmt):
        found = [statement.body, statement.else_body]
    elif isinstance(statement, nodes.WithStmt):
        found = [statement.body]
    elif isinstance(statement, nodes.TryStmt):
        found = [statement.body, *statement.handlers, statement.else_body, statement.finally_body]
    elif isinstance(statement, nodes.MatchStmt):
        found = statement.bodies
    else:
        return ()
    return [block for block in found if block and not block.is_unreachable]


def statements_in(body: Iterable[nodes.Statement]) -> Iterator[nodes.Statement]:
    """Every statement of one scope."""
    for statement in body:
        yield statement
        for block in blocks_in(statement):
            yield from statements_in(block.body)


def may_return(body: Iterable[nodes.Statement]) -> bool:
    return any(isinstance(statement, nodes.ReturnStmt) for statement in statements_in(body))


def functions_in(statement: nodes.Statement) -> list[nodes.FuncDef]:
    """The functions that a statement defines: several, for overloads or a settable property."""
    if isinstance(statement, nodes.FuncDef):
        return [statement]
    if isinstance(statement, nodes.Decorator):
        return [statement.func]
    if isinstance(statement, nodes.OverloadedFuncDef):
        parts = [*statement.items, *filter(None, [statement.impl])]
        return [function for part in parts for function in functions_in(part)]
    return []


@dataclass
class Writes:
    """What a scope assigns to and changes in place, with the scopes inside it."""

    counts: Counter[str] = field(default_factory=Counter)
    """How often each variable is assigned. An assignment in a loop counts twice."""
    shared: set[str] = field(default_factory=set)
    """The variables that an inner scope may assign."""
    mutated: set[str] = field(default_factory=set)
    """The variables and attributes whose container is changed, by the last part of their names."""
    mutated_within: set[str] = field(default_factory=set)
    """Those of them that an inner scope changes, other than by an `__init__` on its `self`."""
    own_attributes: set[str] = field(default_factory=set)
    """The attributes that are assigned on the function's first parameter."""
    other_attributes: set[str] = field(default_factory=set)

    def is_stable(self, name: str) -> bool:
        return self.counts[name] == 1 and name not in self.shared


class WriteFinder:
    """Scans a file once, and keeps each function's `Writes`."""

    def __init__(self, tree: nodes.MypyFile) -> None:
        self.by_function: dict[nodes.FuncDef, Writes] = {}
        self.top_level = Writes()
        self.rebound_attributes: set[str] = set()
        """Those that are assigned anywhere but on the `self` of an `__init__`."""
        self._scan(tree.defs, self.top_level, receiver=None, weight=1)
        self.rebound_attributes |= self.top_level.other_attributes

    def _scan(
        self, body: list[nodes.Statement], writes: Writes, receiver: str | None, weight: int
    ) -> None:
        for statement in body:
            is_loop = isinstance(statement, nodes.ForStmt | nodes.WhileStmt)
            inner_weight = 2 if is_loop else weight
            for target in targets_of(statement):
                _note_target(target, writes, receiver, inner_weight)
            if (changed := changed_container(statement)) is not None:
                _note_mutation(changed, writes)
            if isinstance(statement, nodes.GlobalDecl | nodes.NonlocalDecl):
                writes.shared.update(statement.names)
            elif isinstance(statement, nodes.ClassDef):
                inner = Writes()
                self._scan(statement.defs.body, inner, receiver=None, weight=1)
                _absorb(writes, inner, inner.mutated)
            for function in functions_in(statement):
                writes.counts[function.name] += weight
                self._scan_function(function, writes)
            for block in blocks_in(statement):
                self._scan(block.body, writes, receiver, inner_weight)

    def _scan_function(self, function: nodes.FuncDef, outer: Writes) -> None:
        parameters = [argument.variable.name for argument in function.arguments]
        writes = self.by_function[function] = Writes(Counter(parameters))
        is_method = bool(function.info and parameters and not function.is_static)
        self._scan(function.body.body, writes, parameters[0] if is_method else None, weight=1)
        is_building = function.name in ("__init__", "__post_init__")
        self.rebound_attributes |= set() if is_building else writes.own_attributes
        own = {*writes.counts, *(f".{name}" for name in writes.own_attributes if is_building)}
        _absorb(outer, writes, writes.mutated - own)


def _absorb(outer: Writes, inner: Writes, mutated: set[str]) -> None:
    outer.shared |= inner.shared
    outer.mutated_within |= mutated | inner.mutated_within
    outer.other_attributes |= inner.other_attributes


def targets_of(statement: nodes.Statement) -> Sequence[nodes.Expression | None]:
    if isinstance(statement, nodes.AssignmentStmt):
        is_declaration = isinstance(statement.rvalue, nodes.TempNode)
        return () if is_declaration or _ties_weights(statement) else statement.lvalues
    if isinstance(statement, nodes.OperatorAssignmentStmt):
        return [statement.lvalue]
    if isinstance(statement, nodes.ForStmt):
        return [statement.index]
    if isinstance(statement, nodes.WithStmt):
        return statement.target
    return [statement.expr] if isinstance(statement, nodes.DelStmt) else ()


def _ties_weights(statement: nodes.AssignmentStmt) -> bool:
    """`a.head.weight = a.embed.weight` keeps the shape, or the layer could not be called."""
    match statement.lvalues, statement.rvalue:
        case [nodes.MemberExpr(name="weight", expr=nodes.MemberExpr())], nodes.MemberExpr(
            name="weight"
        ):
            return True
    return False


def _note_target(
    target: nodes.Expression | None, writes: Writes, receiver: str | None, weight: int
) -> None:
    if isinstance(target, nodes.NameExpr):
        writes.counts[target.name] += weight
    elif isinstance(target, nodes.MemberExpr):
        is_own = isinstance(target.expr, nodes.NameExpr) and target.expr.name == receiver
        (writes.own_attributes if is_own else writes.other_attributes).add(target.name)
    elif isinstance(target, nodes.IndexExpr):
        _note_mutation(target.base, writes)
    elif isinstance(target, nodes.StarExpr):
        _note_target(target.expr, writes, receiver, weight)
    elif isinstance(target, nodes.TupleExpr | nodes.ListExpr):
        for item in target.items:
            _note_target(item, writes, receiver, weight)


def changed_container(statement: nodes.Statement) -> nodes.Expression | None:
    call = None
    if isinstance(statement, nodes.ExpressionStmt | nodes.ReturnStmt):
        call = statement.expr
    elif isinstance(statement, nodes.AssignmentStmt):
        call = statement.rvalue
    callee = call.callee if isinstance(call, nodes.CallExpr) else None
    return callee.expr if isinstance(callee, nodes.MemberExpr) and callee.name in MUTATORS else None


def _note_mutation(container: nodes.Expression, writes: Writes) -> None:
    """An attribute is noted with a dot before its name."""
    while isinstance(container, nodes.IndexExpr):
        container = container.base
    if isinstance(container, nodes.NameExpr):
        writes.mutated.add(container.name)
    elif isinstance(container, nodes.MemberExpr):
        writes.mutated.add(f".{container.name}")
