"""A per-file hook, which mypy lacks: a hidden first statement that calls the plugin."""

from collections.abc import Iterable
from typing import Final

from mypy import nodes, types
from mypy.semanal import SemanticAnalyzer

NAME: Final = "<hesper-typed>"


def install(analyzer: SemanticAnalyzer) -> None:
    """Called as the semantic analysis of a file's top level begins, which the daemon may repeat."""
    tree = analyzer.cur_mod_node
    if (call := call_in(tree)) is not None:
        call.analyzed = None
        return
    function = analyzer.named_type("builtins.function")
    callee = types.CallableType([], [], [], types.NoneType(), function, name=NAME)
    statement = nodes.ExpressionStmt(nodes.CallExpr(nodes.TempNode(callee), [], [], []))
    tree.defs.insert(0, statement)


def call_in(tree: nodes.MypyFile) -> nodes.CallExpr | None:
    match tree.defs[:1]:
        case [nodes.ExpressionStmt(expr=nodes.CallExpr(callee=nodes.TempNode()) as call)]:
            return call
    return None


def finish(tree: nodes.MypyFile, used_names: Iterable[str]) -> None:
    """Makes the hook depend on `used_names`, so that the daemon reruns it when one changes."""
    references: list[nodes.Expression] = []
    for name in used_names:
        reference = nodes.NameExpr(NAME)
        reference.kind, reference.fullname = nodes.GDEF, name
        references.append(reference)
    if (call := call_in(tree)) is not None:
        call.analyzed = nodes.TupleExpr(references)
