"""Which decorators leave a function's shapes as they are. Types cannot tell: `vmap` keeps them."""

from collections.abc import Callable
from typing import Final

from mypy import nodes

from ..domain import fullnames

_PACKAGES: Final = (
    "abc",
    "beartype",
    "builtins",
    "jaxtyping",
    "typeguard",
    "typing",
    "typing_extensions",
)
CACHING: Final = ("functools.cache", "functools.cached_property", "functools.lru_cache")
_OTHERS: Final = (*CACHING, "functools.wraps")
_DIFFERENTIATING: Final = ("hesper_typed.grad", "hesper_typed.value_and_grad")
_KEEPING_THE_BODY: Final = ("hesper_typed.checked", "hesper_typed.jit")


def decorators_of(
    statement: nodes.Statement, full_name: Callable[[nodes.Expression], str]
) -> list[str]:
    """Their public names, apart from a property's `setter` and `deleter`."""
    if isinstance(statement, nodes.OverloadedFuncDef):
        return [name for item in statement.items for name in decorators_of(item, full_name)]
    written = statement.decorators if isinstance(statement, nodes.Decorator) else ()
    callees = (each.callee if isinstance(each, nodes.CallExpr) else each for each in written)
    return [
        fullnames.public(full_name(callee))
        for callee in callees
        if not (isinstance(callee, nodes.MemberExpr) and callee.name in ("setter", "deleter"))
    ]


def keeps_signature(decorator: str) -> bool:
    is_ours = decorator.startswith(fullnames.LIBRARY) and decorator not in _DIFFERENTIATING
    return is_ours or keeps_body(decorator)


def keeps_body(decorator: str) -> bool:
    """Whether a call runs the body on the same arguments. That of a kernel does not."""
    return decorator in (*_OTHERS, *_KEEPING_THE_BODY) or decorator.partition(".")[0] in _PACKAGES
