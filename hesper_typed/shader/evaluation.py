"""Runs a kernel's Python expressions, with `and`, `or`, `not` and `if`-`else` made to trace."""

import ast
import copy
import operator
from collections.abc import Callable
from functools import lru_cache, reduce
from types import CodeType
from typing import Any, Final, TypeAlias

from hesper_typed.shader import expression as e
from hesper_typed.shader.builder import KernelError, as_condition, current
from hesper_typed.shader.expression import Expr
from hesper_typed.shader.types import BOOL
from hesper_typed.shader.uniformity import Flow

Thunk: TypeAlias = Callable[[], Any]

OPERATORS: Final[dict[type[ast.AST], Callable[[Any, Any], Any]]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
}


def evaluate(node: ast.expr, filename: str, scope: dict[str, Any]) -> Any:
    """The value of an expression of the user's function, whose names are all in `scope`."""
    scope[_RUNTIME] = _Runtime
    return eval(_compiled(node, filename), scope)


@lru_cache(maxsize=256)  # An unrolled loop meets the same nodes again.
def _compiled(node: ast.expr, filename: str) -> CodeType:
    tree = ast.fix_missing_locations(ast.Expression(_Tracing().visit(copy.deepcopy(node))))
    return compile(tree, filename, "eval")


class _Runtime:
    """What the rewritten expressions call. On Python's own values, each does what Python does."""

    @staticmethod
    def both(left: object, right: Thunk) -> object:
        if not isinstance(left, Expr):
            return left and right()
        return _choose(left, lambda: _truth(right()), lambda: False, lambda c, a, _: c & a)

    @staticmethod
    def either(left: object, right: Thunk) -> object:
        if not isinstance(left, Expr):
            return left or right()
        return _choose(left, lambda: True, lambda: _truth(right()), lambda c, _, b: c | b)

    @staticmethod
    def negated(value: object) -> object:
        return ~as_condition(value) if isinstance(value, Expr) else not value

    @staticmethod
    def chosen(condition: object, if_true: Thunk, if_false: Thunk) -> object:
        if not isinstance(condition, Expr):
            return if_true() if condition else if_false()
        return _choose(condition, if_true, if_false, e.where)


_RUNTIME: Final = "<tracing>"


def _truth(value: object) -> Expr:
    return as_condition(value) if isinstance(value, Expr) else e.literal(bool(value), BOOL)


def _choose(condition: Expr, if_true: Thunk, if_false: Thunk, merge: Callable[..., Expr]) -> Expr:
    """An expression if neither choice makes statements, and otherwise a branch."""
    builder = current()
    lines = builder.block.lines
    before = len(lines)
    merged = merge(as_condition(condition), if_true(), if_false())
    if len(lines) == before:
        return merged
    del lines[before:]
    identifier = builder.names.fresh("choice")
    builder.block.line(f"var {identifier}: {merged.type};")
    result = builder.named(identifier, merged.type, Flow())
    for branch, value in ((builder.if_, if_true), (builder.else_, if_false)):
        with branch(condition):
            builder.assign(result, e.unify("if", frozenset(merged.type[:1]), value(), result)[0])
    return result


class _Tracing(ast.NodeTransformer):
    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        method = "both" if isinstance(node.op, ast.And) else "either"
        values: list[ast.expr] = [self.visit(value) for value in node.values]
        return reduce(lambda left, right: _call(method, node, left, _lambda(right)), values)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return _call("negated", node, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        return _call("chosen", node, node.test, _lambda(node.body), _lambda(node.orelse))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        return _chain(node, node.left, 0)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        raise KernelError("a kernel cannot use `:=`; assign in a statement")


def _chain(node: ast.Compare, left: ast.expr, link: int) -> ast.expr:
    """`a < b < c` as `(lambda a, b: a < b and b < c)(a, b)`, so that `b` is evaluated once."""
    op, right = node.ops[link], node.comparators[link]
    if link == len(node.ops) - 1:
        return ast.copy_location(ast.Compare(left, [op], [right]), node)
    first, second = (ast.Name(f"<{side} {link}>", ast.Load()) for side in ("left", "right"))
    rest = _lambda(_chain(node, second, link + 1))
    body = _call("both", node, ast.Compare(first, [op], [second]), rest)
    return ast.copy_location(ast.Call(_lambda(body, first.id, second.id), [left, right], []), node)


def _call(method: str, replaced: ast.expr, *arguments: ast.expr) -> ast.expr:
    function = ast.Attribute(ast.Name(_RUNTIME, ast.Load()), method, ast.Load())
    return ast.copy_location(ast.Call(function, list(arguments), []), replaced)


def _lambda(body: ast.expr, *parameters: str) -> ast.expr:
    arguments = ast.arguments([], [ast.arg(name) for name in parameters], None, [], [], None, [])
    return ast.Lambda(arguments, body)
