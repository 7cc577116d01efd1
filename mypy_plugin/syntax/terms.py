"""Writes a function's expressions out in terms of its parameters."""

from dataclasses import dataclass
from typing import Final, TypeAlias

from mypy import nodes

from hesper_typed.shapes.size import Size
from hesper_typed.shapes.values import OPAQUE

from ..domain.checks import Step, Term
from ..domain.values import Value
from .statements import changed_container, targets_of

Comprehension: TypeAlias = nodes.GeneratorExpr | nodes.DictionaryComprehension

# A longer term is unknown, since writing out variables can double its length with each line.
MAX_WEIGHT: Final = 64


@dataclass
class TermReader:
    variables: dict[str, Term | Value]

    def assign(self, statement: nodes.Statement) -> None:
        self._bind(changed_container(statement), OPAQUE)
        for target in targets_of(statement):
            value: Term | Value = OPAQUE
            if isinstance(statement, nodes.AssignmentStmt):
                value = self.read(statement.rvalue)
            elif isinstance(statement, nodes.ForStmt):
                value = Term(Step.EACH, (self.read(statement.expr),))
            self._bind(target, value)

    def _bind(self, target: nodes.Expression | None, value: Term | Value) -> None:
        match target:
            case nodes.NameExpr(name=name):
                is_long = isinstance(value, Term) and value.weight > MAX_WEIGHT
                self.variables[name] = OPAQUE if is_long else value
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

    def enter(self, generator: Comprehension) -> dict[str, Term | Value]:
        """Binds a comprehension's variables, and gives those outside it."""
        outer = dict(self.variables)
        for index, sequence in zip(generator.indices, generator.sequences, strict=True):
            self._bind(index, Term(Step.EACH, (self.read(sequence),)))
        return outer

    def read(self, expression: nodes.Expression | None) -> Term | Value:
        match expression:
            case None | nodes.NameExpr(fullname="builtins.None"):
                return None
            case nodes.IntExpr(value=number):
                return Size.of(number)
            case nodes.RefExpr(kind=nodes.GDEF, fullname=name) if name:
                return Term(Step.GLOBAL, (name,))
            case nodes.NameExpr(name=name):
                return self.variables.get(name, OPAQUE)
            case nodes.MemberExpr(expr=owner, name=name):
                return Term(Step.ATTRIBUTE, (self.read(owner), name))
            case nodes.IndexExpr(base=base, index=index):
                return Term(Step.INDEX, (self.read(base), self.read(index)))
            case nodes.SliceExpr(begin_index=start, end_index=stop, stride=step):
                return Term(Step.SLICE, tuple(map(self.read, (start, stop, step))))
            case nodes.TupleExpr(items=items) | nodes.ListExpr(items=items):
                is_plain = not any(isinstance(item, nodes.StarExpr) for item in items)
                return Term(Step.TUPLE, tuple(map(self.read, items))) if is_plain else OPAQUE
            case nodes.UnaryExpr(op="-", expr=operand):
                return Term(Step.ARITHMETIC, ("-", Size.of(0), self.read(operand)))
            case nodes.OpExpr(op="+" | "-" | "*" | "//" | "%" | "**" as sign):
                sides = (self.read(expression.left), self.read(expression.right))
                return Term(Step.ARITHMETIC, (sign, *sides))
            case nodes.ComparisonExpr(operators=[sign], operands=[left, right]):
                return Term(Step.COMPARE, (sign, self.read(left), self.read(right)))
            case nodes.DictionaryComprehension(value=item):
                return self._doubt(expression, item)
            case nodes.CallExpr() if not any(kind.is_star() for kind in expression.arg_kinds):
                named = list(
                    zip(expression.arg_names, map(self.read, expression.args), strict=True)
                )
                operands = (self.read(expression.callee), *(v for k, v in named if not k))
                return Term(Step.CALL, operands, {k: v for k, v in named if k})
            case nodes.SetExpr(items=items):
                return Term(Step.DOUBT, tuple(map(self.read, items)))
            case (
                nodes.SetComprehension(generator=generator)
                | nodes.ListComprehension(generator=generator)
                | (nodes.GeneratorExpr() as generator)
            ):
                return self._doubt(generator, generator.left_expr)
        return OPAQUE

    def _doubt(self, comprehension: Comprehension, element: nodes.Expression) -> Term:
        outer = self.enter(comprehension)
        term, self.variables = Term(Step.DOUBT, (self.read(element),)), outer
        return term
