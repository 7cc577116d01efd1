"""Functions of expressions that give NumPy's answers."""

from collections.abc import Callable

from hesper_typed.shader.expression import Expr

OPERATORS: dict[str, Callable[[Expr, Expr], Expr]] = {}
