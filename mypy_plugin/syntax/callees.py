"""Tells which function a call means, as far as annotations show."""

import re
from typing import Final

from mypy import nodes

from ..domain import names
from ..domain.declared import Declared, InstanceOf, Signature, without_none
from ..domain.summaries import UNKNOWN_FUNCTION, FunctionSummary
from ..symbols import Symbols

_CHECKING_WORDS: Final = re.compile(
    r"(?:^|_)(?:assert|check|ensure|eq|equal|expect|ne|require|same|validate|verify)(?![a-z])"
)


class Callees:
    """For the calls in one function."""

    def __init__(self, function: nodes.FuncDef, signature: Signature, symbols: Symbols) -> None:
        self._symbols = symbols
        self._declared: dict[str, Declared] = {
            parameter.name: without_none(parameter.declared) for parameter in signature.parameters
        }
        if len(function.arguments) > len(signature.parameters):
            self._declared[function.arguments[0].variable.name] = InstanceOf(function.info.fullname)

    def name(self, callee: nodes.Expression) -> str:
        if isinstance(callee, nodes.MemberExpr) and isinstance(callee.expr, nodes.NameExpr):
            declared, owner = self._declared.get(callee.expr.name), callee.expr.node
            info = (
                self._symbols.info(declared.class_name)
                if isinstance(declared, InstanceOf)
                else owner
            )
            if isinstance(info, nodes.TypeInfo) and (
                base := info.get_containing_type_info(callee.name)
            ):
                return f"{base.fullname}.{callee.name}"
        return callee.fullname if isinstance(callee, nodes.RefExpr) else ""

    def summary(self, callee: nodes.Expression) -> FunctionSummary:
        name = self.name(callee)
        has_none = name.startswith((names.LIBRARY, "builtins."))
        summary = None if has_none else self._symbols.summary(name)
        return summary if isinstance(summary, FunctionSummary) else UNKNOWN_FUNCTION

    def is_unread_check(self, callee: nodes.Expression) -> bool:
        return (
            is_named_as_check(callee)
            and not self.name(callee).startswith(names.LIBRARY)
            and self.summary(callee) is UNKNOWN_FUNCTION
        )


def is_named_as_check(callee: nodes.Expression) -> bool:
    """Of `assertEqual` and other functions whose bodies are not read, the name is all there is."""
    return bool(_CHECKING_WORDS.search(getattr(callee, "name", "")))
