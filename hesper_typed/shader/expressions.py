"""Evaluates a shader's Python expressions, overloading `and`, `or`, `not` and `if`-`else`."""

import ast
import copy
import operator
from collections.abc import Callable
from functools import lru_cache, reduce
from types import CodeType
from typing import Any, Final, TypeAlias

from hesper_typed.shader.builder import current
from hesper_typed.shader.errors import KernelError
from hesper_typed.shader.operators import Value, expression_of, unwrap, wrap
from hesper_typed.shapes.errors import DTypeError
from hesper_typed.wgsl import expression as e
from hesper_typed.wgsl.expression import Expr
from hesper_typed.wgsl.types import BOOL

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
    def and_(left: object, right: Thunk) -> object:
        if not isinstance(left, Value):
            return left and right()
        return _choose(left, lambda: _truth(right()), lambda: False, lambda c, a, _: c & a)

    @staticmethod
    def or_(left: object, right: Thunk) -> object:
        if not isinstance(left, Value):
            return left or right()
        return _choose(left, lambda: True, lambda: _truth(right()), lambda c, _, b: c | b)

    @staticmethod
    def not_(value: object) -> object:
        return wrap(~as_condition(value)) if isinstance(value, Value) else not value

    @staticmethod
    def if_else(condition: object, if_true: Thunk, if_false: Thunk) -> object:
        if not isinstance(condition, Value):
            return if_true() if condition else if_false()
        return _choose(condition, if_true, if_false, current().where)


_RUNTIME: Final = "<tracing>"


def as_condition(value: Value) -> Expr:
    condition = expression_of(value)
    if condition.type != BOOL:
        is_scalar = condition.type.lanes == 1
        hint = "compare it with 0" if is_scalar else "use `shader.any` or `shader.all`"
        raise DTypeError(f"a condition is a bool, not {condition.type}", hint)
    return condition


def _truth(value: object) -> Value:
    return wrap(as_condition(value) if isinstance(value, Value) else e.literal(bool(value), BOOL))


def _choose(test: Value, if_true: Thunk, if_false: Thunk, merge: Callable[..., Expr]) -> object:
    """Lowers to `merge` if neither operand emits statements, and otherwise to a branch."""
    builder, condition = current(), as_condition(test)
    before = len(builder.block.lines)
    merged = _map_tuples(
        lambda a, b: wrap(merge(condition, unwrap(a), unwrap(b))), if_true(), if_false()
    )
    if len(builder.block.lines) == before:
        return merged
    del builder.block.lines[before:]
    result = _map_tuples(_variable_like, merged)
    with builder.if_(condition):
        _map_tuples(_assign, result, if_true())
    with builder.else_():
        _map_tuples(_assign, result, if_false())
    return result


def _map_tuples(function: Callable[..., object], *values: Any) -> object:
    """Applies `function`, item by item to tuples, as in `(a, b) if c else (b, a)`."""
    if not all(isinstance(value, tuple) for value in values):
        return function(*values)
    if len(set(map(len, values))) > 1:
        raise KernelError("the device cannot choose between tuples of different lengths")
    return tuple(_map_tuples(function, *items) for items in zip(*values, strict=True))


def _variable_like(value: Value) -> Value:
    builder = current()
    variable = e.name(builder.names.fresh("choice"), expression_of(value).type)
    builder.block.line(f"var {variable.template}: {variable.type};")
    return wrap(variable)


def _assign(variable: Value, value: Any) -> None:
    stored = expression_of(value) if isinstance(value, Value) else value
    current().block.assign(expression_of(variable), stored)


class _Tracing(ast.NodeTransformer):
    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        method = "and_" if isinstance(node.op, ast.And) else "or_"
        values: list[ast.expr] = [self.visit(value) for value in node.values]
        return reduce(lambda left, right: _call(method, node, left, _lambda(right)), values)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return _call("not_", node, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        return _call("if_else", node, node.test, _lambda(node.body), _lambda(node.orelse))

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
    body = _call("and_", node, ast.Compare(first, [op], [second]), rest)
    return ast.copy_location(ast.Call(_lambda(body, first.id, second.id), [left, right], []), node)


def _call(method: str, replaced: ast.expr, *arguments: ast.expr) -> ast.expr:
    function = ast.Attribute(ast.Name(_RUNTIME, ast.Load()), method, ast.Load())
    return ast.copy_location(ast.Call(function, list(arguments), []), replaced)


def _lambda(body: ast.expr, *parameters: str) -> ast.expr:
    arguments = ast.arguments([], [ast.arg(name) for name in parameters], None, [], [], None, [])
    return ast.Lambda(arguments, body)
