"""An index of a file's definitions, with the scope of each one's annotations."""

from collections import ChainMap
from dataclasses import dataclass
from typing import TypeAlias

from mypy import nodes

from .walk import functions_in, statements_in


@dataclass(frozen=True)
class AliasDefinition:
    value: nodes.Expression
    scope: "Scope"


Scope: TypeAlias = ChainMap[str, AliasDefinition | nodes.TypeInfo | str]
"""Aliases, classes, and imports by the full name that they import."""


class Index:
    def __init__(self, tree: nodes.MypyFile) -> None:
        self.top_level: Scope = ChainMap()
        self.classes: dict[str, nodes.ClassDef] = {}
        self.subclasses: dict[str, list[nodes.ClassDef]] = {}
        """By the full name of each base."""
        self.functions: dict[str, nodes.Statement] = {}
        """The top-level functions and the methods, by full name."""
        self.bodies: list[nodes.FuncDef] = []
        """Their bodies, in order. A function inside a function is met by interpreting that."""
        self.lambdas: dict[nodes.FuncItem, Scope] = {}
        """The scope around each lambda that has been met."""
        self.inner: dict[nodes.FuncDef, nodes.Statement] = {}
        """The statement that defines each function inside a function."""
        self.scopes: dict[nodes.FuncDef | nodes.ClassDef, Scope] = {}
        self._repeated: set[str] = set()
        self._add(tree.defs, self.top_level, tree.fullname)

    def is_ambiguous(self, function: nodes.FuncDef) -> bool:
        """Whether another definition has the same full name, as on the other side of an `if`."""
        return function.fullname in self._repeated

    def _add(self, body: list[nodes.Statement], scope: Scope, owner: str | None) -> None:
        for statement in statements_in(body):
            _define(statement, scope)
            if isinstance(statement, nodes.ClassDef) and statement.info:
                self.classes[statement.info.fullname] = statement
                for base in statement.info.mro[1:]:
                    self.subclasses.setdefault(base.fullname, []).append(statement)
                inner = self.scopes[statement] = scope.new_child()
                self._add(statement.defs.body, inner, statement.info.fullname)
            for function in functions_in(statement):
                if function.line < 0 or function.name.startswith("__mypy"):
                    continue  # Written by another plugin.
                if owner is not None:
                    name = f"{owner}.{function.name}"
                    if self.functions.setdefault(name, statement) is not statement:
                        self._repeated.add(name)
                    self.bodies.append(function)
                else:
                    self.inner[function] = statement
                inner = self.scopes[function] = scope.new_child()
                self._add(function.body.body, inner, None)


def _define(statement: nodes.Statement, scope: Scope) -> None:
    if isinstance(statement, nodes.AssignmentStmt) and statement.is_alias_def:
        if isinstance(target := statement.lvalues[0], nodes.NameExpr):
            scope[target.name] = AliasDefinition(statement.rvalue, scope)
    elif isinstance(statement, nodes.TypeAliasStmt):
        scope[statement.name.name] = AliasDefinition(statement.value.expr(), scope)
    elif isinstance(statement, nodes.ClassDef) and statement.info:
        scope[statement.name] = statement.info
    elif isinstance(statement, nodes.ImportFrom) and not statement.relative:
        scope.update({alias or name: f"{statement.id}.{name}" for name, alias in statement.names})
    elif isinstance(statement, nodes.Import):
        for name, alias in statement.ids:
            package = name.partition(".")[0]
            scope[alias or package] = name if alias else package
