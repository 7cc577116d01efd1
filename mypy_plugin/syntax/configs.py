"""What a model may take from a file without tensors: integer constants, configs and helpers."""

from mypy import nodes

from .statements import functions_in


def holds_any(tree: nodes.MypyFile) -> bool:
    """A quick look, which spares most such files any further work."""
    return any(
        is_config(statement.info) or any(map(is_helper, statement.defs.body))
        if isinstance(statement, nodes.ClassDef)
        else may_be_constant(statement) or is_helper(statement)
        for statement in tree.defs
    )


def is_config(info: nodes.TypeInfo) -> bool:
    """A dataclass or `NamedTuple`."""
    return bool(info) and any(
        "dataclass" in base.metadata or base.is_named_tuple for base in info.mro
    )


def is_helper(statement: nodes.Statement) -> bool:
    """A function that may check or compute sizes, or change a config. A stub's has no body."""
    return any(f.arguments and not _is_blank(f.body) for f in functions_in(statement)[-1:])


def _is_blank(body: nodes.Block) -> bool:
    return all(
        isinstance(statement, nodes.PassStmt)
        or isinstance(getattr(statement, "expr", None), nodes.EllipsisExpr | nodes.StrExpr)
        for statement in body.body
    )


def may_be_constant(statement: nodes.Statement) -> bool:
    return isinstance(statement, nodes.AssignmentStmt) and _may_hold_sizes(statement.rvalue)


def _may_hold_sizes(value: nodes.Expression) -> bool:
    if isinstance(value, nodes.CallExpr):
        callee = value.callee.node if isinstance(value.callee, nodes.RefExpr) else None
        if isinstance(callee, nodes.TypeInfo):
            return is_config(callee)
        return getattr(callee, "name", None) in ("len", "max", "min", "prod", "replace")
    if isinstance(value, nodes.TupleExpr | nodes.ListExpr):
        return any(map(_may_hold_sizes, value.items[:1]))
    if isinstance(value, nodes.DictExpr):
        return any(_may_hold_sizes(item) for _, item in value.items[:1])
    if isinstance(value, nodes.OpExpr):
        return _may_hold_sizes(value.left) and _may_hold_sizes(value.right)
    if isinstance(value, nodes.RefExpr):
        return value.node is None or isinstance(value.node, nodes.Var)
    return isinstance(value, nodes.IntExpr)
