"""mypy has no hook for a file, so each file gets a first statement that calls the plugin."""

from collections.abc import Iterable
from pathlib import PurePath
from typing import Final

from mypy import nativeparse, nodes, types
from mypy.errors import Errors
from mypy.parse import load_from_raw
from mypy.semanal import SemanticAnalyzer

from .imports import Imports, imported_by

NAME: Final = "<hesper-typed>"
_INSTALLED: Final = frozenset({"site-packages", "dist-packages"})


def install(analyzer: SemanticAnalyzer, imports: Imports) -> None:
    """Called as the semantic analysis of a file's top level begins, which the daemon may repeat."""
    tree = analyzer.cur_mod_node
    if (call := call_in(tree)) is not None:
        call.analyzed = None
        return
    is_stripped = analyzer.options.ignore_errors or tree.path in analyzer.errors.ignored_files
    if is_stripped and not tree.is_stub and _needs_bodies(tree, imports):
        _restore_bodies(tree, analyzer)
    function = analyzer.named_type("builtins.function")
    callee = types.CallableType([], [], [], types.NoneType(), function, name=NAME)
    statement = nodes.ExpressionStmt(nodes.CallExpr(nodes.TempNode(callee), [], [], []))
    tree.defs.insert(0, statement)


def call_in(tree: nodes.MypyFile) -> nodes.CallExpr | None:
    match tree.defs[:1]:
        case [nodes.ExpressionStmt(expr=nodes.CallExpr(callee=nodes.TempNode()) as call)]:
            return call
    return None


def is_pending(tree: nodes.MypyFile) -> bool:
    call = call_in(tree)
    return call is not None and call.analyzed is None


def finish(tree: nodes.MypyFile, used_names: Iterable[str]) -> None:
    """The call now mentions what the analysis used, so that the daemon repeats it on a change."""
    references: list[nodes.Expression] = []
    for name in used_names:
        reference = nodes.NameExpr(NAME)
        reference.kind, reference.fullname = nodes.GDEF, name
        references.append(reference)
    if (call := call_in(tree)) is not None:
        call.analyzed = nodes.TupleExpr(references)


def _needs_bodies(tree: nodes.MypyFile, imports: Imports) -> bool:
    """The user's own files are read whole even under `--follow-imports=silent`."""
    is_installed = not _INSTALLED.isdisjoint(PurePath(tree.path).parts)
    return not is_installed or imports.reach_tensors(tree) or _has_config_methods(tree)


def _has_config_methods(tree: nodes.MypyFile) -> bool:
    classes = (statement for statement in tree.defs if isinstance(statement, nodes.ClassDef))
    return "dataclasses" in imported_by(tree) and any(
        definition.decorators and isinstance(member, nodes.Decorator | nodes.FuncDef)
        for definition in classes
        for member in definition.defs.body
    )


def _restore_bodies(tree: nodes.MypyFile, analyzer: SemanticAnalyzer) -> None:
    """mypy drops most function bodies of an installed package, and its asserts with them."""
    options = analyzer.options
    parsed, _, _ = nativeparse.native_parse(tree.path, options)
    if parsed.raw_data is not None:
        whole = load_from_raw(tree.path, tree.fullname, parsed.raw_data, Errors(options), options)
        tree.defs = whole.defs
