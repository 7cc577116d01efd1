"""Finds the equalities that a function asserts, or raises without, on its caller's behalf."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Final

from mypy import nodes

from hesper_typed.shapes.values import OPAQUE

from ..domain.checks import Check, Step, Term
from ..domain.declared import Declared, Plain, Signature
from ..domain.values import Value
from .callees import Callees
from .statements import blocks_in, expressions_of, may_return, statements_in
from .terms import TermReader
from .writes import Writes

_EQUALITIES: Final = (("==", True), ("!=", False), ("in", True), ("not in", False))


def checks_of(
    function: nodes.FuncDef,
    signature: Signature,
    callees: Callees,
    writes: Writes,
    captured: Iterable[str] = (),
) -> tuple[Check, ...]:
    """`captured` are the variables of an enclosing function, which count as parameters."""
    names = (*captured, *(parameter.name for parameter in signature.parameters))
    variables: dict[str, Term | Value] = {name: Term(Step.PARAMETER, (name,)) for name in names}
    if len(function.arguments) > len(signature.parameters):
        variables[function.arguments[0].variable.name] = Term(Step.PARAMETER, ("self",))
    reader = _Reader(function, signature.result, callees, TermReader(variables))
    if not (variables and reader.may_check(writes)):
        return ()
    found = reader.block(function.body.body, is_certain=not function.is_generator)
    return tuple(check for check in found if check.term.has(Step.PARAMETER))


class _Reader:
    def __init__(
        self, function: nodes.FuncDef, result: Declared, callees: Callees, terms: TermReader
    ) -> None:
        self._function, self._callees, self._terms = function, callees, terms
        self._may_judge = result in (Plain.BOOL, Plain.ANY)
        self._may_only_check = self._may_judge or result is Plain.NONE
        self._inner_functions: dict[str, nodes.FuncDef] = {}

    def may_check(self, writes: Writes) -> bool:
        """A quick look, which spares most functions the reading."""
        kinds = (nodes.AssertStmt, nodes.RaiseStmt, nodes.FuncDef)
        return any(
            isinstance(statement, kinds)
            or (self._may_judge and isinstance(statement, nodes.ReturnStmt))
            for statement in statements_in(self._function.body.body)
        ) or any(
            self._never_returns(call)
            or self._callees.summary(call.callee).effects.checks
            or self._callees.is_unread_check(call.callee)
            for call in writes.calls
        )

    def block(self, body: Sequence[nodes.Statement], is_certain: bool) -> Iterator[Check]:
        for statement in body:
            yield from self._own_checks(statement, is_certain)
            yield from self._delegated_checks(statement, is_certain)
            self._terms.assign(statement)
            for block in blocks_in(statement):
                before = dict(self._terms.variables)
                yield from self.block(block.body, False)
                after = self._terms.variables
                after |= {name: OPAQUE for name in before if after[name] is not before[name]}
            is_certain &= not may_return([statement])

    def _own_checks(self, statement: nodes.Statement, is_certain: bool) -> Iterator[Check]:
        match statement:
            case nodes.AssertStmt(expr=test):
                yield from self._equalities(test, True, is_certain)
            case nodes.IfStmt(expr=[test], body=[taken], else_body=otherwise) if taken.body:
                is_certain &= not may_return([statement])
                if self._raises(taken.body[-1]):
                    yield from self._equalities(test, False, is_certain)
                elif otherwise and otherwise.body and self._raises(otherwise.body[-1]):
                    yield from self._equalities(test, True, is_certain)
                elif self._may_only_check:
                    # A match may skip the raise, and a mismatch may be noted for a later one.
                    is_skip = isinstance(taken.body[-1], nodes.ReturnStmt | nodes.ContinueStmt)
                    yield from self._equalities(test, False, False)
                    yield from self._equalities(test, True, False) if is_skip else ()
            case nodes.ReturnStmt(expr=test) if test and self._may_judge:
                yield from self._equalities(test, True, False)
                yield from self._equalities(test, False, False)
            case nodes.FuncDef():
                self._inner_functions[statement.name] = statement

    def _delegated_checks(self, statement: nodes.Statement, is_certain: bool) -> Iterator[Check]:
        """A call is certain only if it is the statement's whole expression."""
        outer = dict(self._terms.variables)
        for position, part in enumerate(expressions_of(statement)):
            if isinstance(part, nodes.GeneratorExpr | nodes.DictionaryComprehension):
                self._terms.enter(part)
            elif isinstance(part, nodes.CallExpr):
                yield from self._checks_by(part, is_certain and position == 0)
        self._terms.variables = outer

    def _checks_by(self, call: nodes.CallExpr, is_certain: bool) -> Iterator[Check]:
        callee, read = call.callee, self._terms.read
        summary = self._callees.summary(callee)
        if isinstance(callee, nodes.NameExpr) and callee.name in self._inner_functions:
            yield from self._inner_checks(self._inner_functions[callee.name], call)
        elif summary.effects.checks or self._callees.name(callee) == self._function.fullname:
            term = read(call)
            if not isinstance(term, Term):
                yield Check(Term(Step.UNREAD, tuple(map(read, call.args))), False)
            elif (
                summary.overloads[0].result is not Plain.BOOL
            ):  # A verdict counts where it is used.
                yield Check(term, is_certain)
        elif self._callees.is_unread_check(callee):
            yield Check(Term(Step.UNREAD, tuple(map(read, call.args))), False)

    def _inner_checks(self, function: nodes.FuncDef, call: nodes.CallExpr) -> Iterator[Check]:
        """Reads a nested function as if it stood at the call."""
        outer = self._terms.variables
        names = [argument.variable.name for argument in function.arguments]
        rows = zip(call.arg_names, call.args, names, strict=False)
        given = {keyword or name: self._terms.read(value) for keyword, value, name in rows}
        self._terms.variables = {**outer, **dict.fromkeys(names, OPAQUE), **given}
        del self._inner_functions[function.name]  # It may call itself.
        yield from self.block(function.body.body, False)
        self._inner_functions[function.name], self._terms.variables = function, outer

    def _equalities(self, test: nodes.Expression, holds: bool, is_certain: bool) -> Iterator[Check]:
        """What follows from a test that comes out as `holds`."""
        match test:
            case nodes.UnaryExpr(op="not", expr=inner):
                yield from self._equalities(inner, not holds, is_certain)
            case nodes.OpExpr(op="and" | "or" as sign, left=left, right=right):
                for side in (left, right):
                    yield from self._equalities(
                        side, holds, is_certain and holds == (sign == "and")
                    )
            case nodes.ComparisonExpr(operators=signs):
                for sign, left, right in test.pairwise():
                    term = Term(
                        Step.COMPARE, (sign, self._terms.read(left), self._terms.read(right))
                    )
                    if (sign, holds) in _EQUALITIES or term.has(Step.DOUBT):
                        is_forced = is_certain and (holds or len(signs) == 1)
                        yield Check(Term(Step.ASSUME, (term, holds)), is_forced)
            case nodes.NameExpr() if isinstance(flag := self._terms.read(test), Term):
                yield Check(Term(Step.ASSUME, (flag, holds)), is_certain)
            case nodes.CallExpr(
                callee=nodes.NameExpr(name="all" | "any"), args=[nodes.GeneratorExpr() as generator]
            ):
                outer = self._terms.enter(generator)
                yield from self._equalities(generator.left_expr, holds, False)
                self._terms.variables = outer
            case nodes.CallExpr(callee=callee) if self._callees.summary(callee).effects.checks:
                if isinstance(call := self._terms.read(test), Term):
                    yield Check(call, False)

    def _raises(self, statement: nodes.Statement) -> bool:
        if isinstance(statement, nodes.ExpressionStmt):
            return isinstance(statement.expr, nodes.CallExpr) and self._never_returns(
                statement.expr
            )
        return isinstance(statement, nodes.RaiseStmt)

    def _never_returns(self, call: nodes.CallExpr) -> bool:
        return self._callees.summary(call.callee).overloads[0].result is Plain.NEVER
