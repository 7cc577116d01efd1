"""Which decorators leave a function's shapes as they are. Types cannot tell: `vmap` keeps them."""

from typing import Final

from mypy import nodes

from ..domain import names

_PACKAGES: Final = (
    "abc",
    "beartype",
    "builtins",
    "jaxtyping",
    "typeguard",
    "typing",
    "typing_extensions",
)
_OTHERS: Final = (
    "functools.cache",
    "functools.cached_property",
    "functools.lru_cache",
    "functools.wraps",
)
_DIFFERENTIATING: Final = ("hesper_typed.grad", "hesper_typed.value_and_grad")


def keeps_signature(statement: nodes.Statement) -> bool:
    if isinstance(statement, nodes.OverloadedFuncDef):
        return all(map(keeps_signature, statement.items))
    return not isinstance(statement, nodes.Decorator) or all(
        map(_is_harmless, statement.decorators)
    )


def _is_harmless(decorator: nodes.Expression) -> bool:
    if isinstance(decorator, nodes.CallExpr):
        return _is_harmless(decorator.callee)
    if isinstance(decorator, nodes.MemberExpr) and decorator.name in ("setter", "deleter"):
        return True
    name = names.public(decorator.fullname) if isinstance(decorator, nodes.RefExpr) else ""
    is_ours = name.startswith(names.LIBRARY) and name not in _DIFFERENTIATING
    return is_ours or name in _OTHERS or name.partition(".")[0] in _PACKAGES
