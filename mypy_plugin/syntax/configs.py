"""What a model may take from a file without tensors: integer constants, configs and helpers."""

from collections.abc import Sequence

from mypy import nodes, types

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
    return any(_takes_sizes(f) and not _is_blank(f.body) for f in functions_in(statement)[-1:])


def is_read(function: nodes.FuncDef) -> bool:
    return is_config(function.info) or _takes_sizes(function)


def _takes_sizes(function: nodes.FuncDef) -> bool:
    """A `bool` counts where it comes first, as in `require(n == m, message)`."""
    skipped = int(bool(function.info) and not function.is_static)
    if not isinstance(function.type, types.CallableType):
        return len(function.arguments) > skipped
    parameters = function.type.arg_types[skipped:]
    return any(map(_may_be_sized, parameters)) or any(
        types.is_named_instance(first, "builtins.bool") for first in parameters[:1]
    )


def _may_be_sized(analysed: types.Type, depth: int = 3) -> bool:
    parts: Sequence[types.Type] = ()
    match proper := types.get_proper_type(analysed):
        case types.AnyType() | types.TypeVarType():
            return True
        case types.Instance(type=info) if info.module_name in ("builtins", "typing"):
            if info.name in ("int", "float", "object"):
                return True
            parts = proper.args
        case types.Instance(type=info):
            return info.is_protocol or is_config(info)
        case types.UnionType() | types.TupleType():
            parts = proper.items
    return depth > 0 and any(_may_be_sized(part, depth - 1) for part in parts)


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
