"""Finds the equalities that a function asserts, or raises without, on its caller's behalf."""

from collections.abc import Iterator, Sequence
from typing import Final, TypeAlias

from mypy import nodes

from hesper_typed.shapes.size import Size
from hesper_typed.shapes.values import OPAQUE

from ..domain.checks import Check, Step, Term
from ..domain.declared import InstanceOf, Plain, Signature, without_none
from ..domain.summaries import UNKNOWN_FUNCTION, FunctionSummary
from ..domain.values import Value
from ..symbols import Symbols
from .statements import blocks_in, changed_container, may_return, statements_in, targets_of

Comprehension: TypeAlias = nodes.GeneratorExpr | nodes.DictionaryComprehension

# A longer term is unknown, since writing out variables can double its length with each line.
MAX_WEIGHT: Final = 64
_EQUALITIES: Final = (("==", True), ("!=", False), ("in", True), ("not in", False))


def checks_of(function: nodes.FuncDef, signature: Signature, symbols: Symbols) -> tuple[Check, ...]:
    """An uncertain check costs the caller a size, so it counts only where nothing is computed."""
    reader = _Reader(function, signature, symbols)
    body = function.body.body
    if function.is_generator or not any(map(reader.may_check, statements_in(body))):
        return ()
    is_only_checking = signature.result in (Plain.NONE, Plain.BOOL, Plain.ANY)
    return tuple(c for c in reader.block(body, True) if c.is_certain or is_only_checking)


class _Reader:
    def __init__(self, function: nodes.FuncDef, signature: Signature, symbols: Symbols) -> None:
        self._symbols = symbols
        self._is_predicate = signature.result is Plain.BOOL
        self._declared = {p.name: without_none(p.declared) for p in signature.parameters}
        self._variables: dict[str, Term | Value] = {
            name: Term(Step.PARAMETER, (name,)) for name in self._declared
        }
        if len(function.arguments) > len(signature.parameters):
            receiver = function.arguments[0].variable.name
            self._variables[receiver] = Term(Step.PARAMETER, ("self",))
            self._declared[receiver] = InstanceOf(function.info.fullname)

    def may_check(self, statement: nodes.Statement) -> bool:
        return (
            isinstance(statement, nodes.AssertStmt)
            or self._raises(statement)
            or (self._is_predicate and isinstance(statement, nodes.ReturnStmt))
            or self._delegates(statement)
        )

    def block(self, body: Sequence[nodes.Statement], is_certain: bool) -> Iterator[Check]:
        for statement in body:
            yield from self._own_checks(statement, is_certain)
            self._assign(statement)
            for block in blocks_in(statement):
                before = dict(self._variables)
                yield from self.block(block.body, False)
                changed = (name for name in before if self._variables[name] is not before[name])
                self._variables |= dict.fromkeys(changed, OPAQUE)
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
                else:
                    # A match may skip the raise, and a mismatch may be noted for a later one.
                    is_skip = isinstance(taken.body[-1], nodes.ReturnStmt | nodes.ContinueStmt)
                    yield from self._equalities(test, False, False)
                    yield from self._equalities(test, True, False) if is_skip else ()
            case nodes.ReturnStmt(expr=test) if test and self._is_predicate:
                yield from self._equalities(test, True, False)
                yield from self._equalities(test, False, False)
            case nodes.ExpressionStmt(expr=call) if self._delegates(statement):
                if isinstance(term := self._read(call), Term):
                    yield Check(term, is_certain)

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
                    term = Term(Step.COMPARE, (sign, self._read(left), self._read(right)))
                    if (sign, holds) in _EQUALITIES or term.has_doubt:
                        is_forced = is_certain and (holds or len(signs) == 1)
                        yield Check(Term(Step.ASSUME, (term, holds)), is_forced)
            case nodes.NameExpr() if isinstance(flag := self._read(test), Term):
                yield Check(Term(Step.ASSUME, (flag, holds)), is_certain)
            case nodes.CallExpr(
                callee=nodes.NameExpr(name="all" | "any"), args=[nodes.GeneratorExpr() as generator]
            ):
                outer = self._enter(generator)
                yield from self._equalities(generator.left_expr, holds, False)
                self._variables = outer
            case nodes.CallExpr(callee=callee) if self._summary(callee).checks:
                if isinstance(call := self._read(test), Term):
                    yield Check(call, False)

    def _raises(self, statement: nodes.Statement) -> bool:
        match statement:
            case nodes.ExpressionStmt(expr=nodes.CallExpr(callee=callee)):
                return self._summary(callee).overloads[0].result is Plain.NEVER
        return isinstance(statement, nodes.RaiseStmt)

    def _delegates(self, statement: nodes.Statement) -> bool:
        match statement:
            case nodes.ExpressionStmt(expr=nodes.CallExpr(callee=callee)):
                return bool(self._summary(callee).checks)
        return False

    def _summary(self, callee: nodes.Expression) -> FunctionSummary:
        name = callee.fullname if isinstance(callee, nodes.RefExpr) else ""
        if isinstance(callee, nodes.MemberExpr) and isinstance(callee.expr, nodes.NameExpr):
            declared = self._declared.get(callee.expr.name)
            info = isinstance(declared, InstanceOf) and self._symbols.info(declared.class_name)
            if info and (owner := info.get_containing_type_info(callee.name)):
                name = f"{owner.fullname}.{callee.name}"
        summary = self._symbols.summary(name)
        return summary if isinstance(summary, FunctionSummary) else UNKNOWN_FUNCTION

    def _assign(self, statement: nodes.Statement) -> None:
        self._bind(changed_container(statement), OPAQUE)
        for target in targets_of(statement):
            value: Term | Value = OPAQUE
            if isinstance(statement, nodes.AssignmentStmt):
                value = self._read(statement.rvalue)
            elif isinstance(statement, nodes.ForStmt):
                value = Term(Step.EACH, (self._read(statement.expr),))
            self._bind(target, value)

    def _bind(self, target: nodes.Expression | None, value: Term | Value) -> None:
        match target:
            case nodes.NameExpr(name=name):
                is_long = isinstance(value, Term) and value.weight > MAX_WEIGHT
                self._variables[name] = OPAQUE if is_long else value
            case nodes.IndexExpr(base=container):
                self._bind(container, OPAQUE)
            case nodes.TupleExpr(items=items) | nodes.ListExpr(items=items):
                offset = 0
                for index, item in enumerate(items):
                    if isinstance(item, nodes.StarExpr):
                        offset = len(items)
                        self._bind(item.expr, OPAQUE)
                    else:
                        self._bind(item, Term(Step.INDEX, (value, Size.of(index - offset))))

    def _enter(self, generator: Comprehension) -> dict[str, Term | Value]:
        """Binds a comprehension's variables, and gives those outside it."""
        outer = dict(self._variables)
        for index, sequence in zip(generator.indices, generator.sequences, strict=True):
            self._bind(index, Term(Step.EACH, (self._read(sequence),)))
        return outer

    def _read(self, expression: nodes.Expression | None) -> Term | Value:
        match expression:
            case None | nodes.NameExpr(fullname="builtins.None"):
                return None
            case nodes.IntExpr(value=number):
                return Size.of(number)
            case nodes.RefExpr(kind=nodes.GDEF, fullname=name) if name:
                return Term(Step.GLOBAL, (name,))
            case nodes.NameExpr(name=name):
                return self._variables.get(name, OPAQUE)
            case nodes.MemberExpr(expr=owner, name=name):
                return Term(Step.ATTRIBUTE, (self._read(owner), name))
            case nodes.IndexExpr(base=base, index=index):
                return Term(Step.INDEX, (self._read(base), self._read(index)))
            case nodes.SliceExpr(begin_index=start, end_index=stop, stride=step):
                return Term(Step.SLICE, tuple(map(self._read, (start, stop, step))))
            case nodes.TupleExpr(items=items) | nodes.ListExpr(items=items):
                is_plain = not any(isinstance(item, nodes.StarExpr) for item in items)
                return Term(Step.TUPLE, tuple(map(self._read, items))) if is_plain else OPAQUE
            case nodes.UnaryExpr(op="-", expr=operand):
                return Term(Step.ARITHMETIC, ("-", Size.of(0), self._read(operand)))
            case nodes.OpExpr(op="+" | "-" | "*" | "//" | "%" | "**" as sign):
                sides = (self._read(expression.left), self._read(expression.right))
                return Term(Step.ARITHMETIC, (sign, *sides))
            case nodes.ComparisonExpr(operators=[sign], operands=[left, right]):
                return Term(Step.COMPARE, (sign, self._read(left), self._read(right)))
            case nodes.DictionaryComprehension(value=item):
                return self._doubt(expression, item)
            case nodes.CallExpr() if not any(kind.is_star() for kind in expression.arg_kinds):
                named = list(
                    zip(expression.arg_names, map(self._read, expression.args), strict=True)
                )
                operands = (self._read(expression.callee), *(v for k, v in named if not k))
                return Term(Step.CALL, operands, {k: v for k, v in named if k})
            case nodes.SetExpr(items=items):
                return Term(Step.DOUBT, tuple(map(self._read, items)))
            case (
                nodes.SetComprehension(generator=generator)
                | nodes.ListComprehension(generator=generator)
                | (nodes.GeneratorExpr() as generator)
            ):
                return self._doubt(generator, generator.left_expr)
        return OPAQUE

    def _doubt(self, comprehension: Comprehension, element: nodes.Expression) -> Term:
        outer = self._enter(comprehension)
        term, self._variables = Term(Step.DOUBT, (self._read(element),)), outer
        return term
