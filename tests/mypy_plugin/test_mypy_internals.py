"""What the plugin needs of mypy beyond its documented hooks, one test for each.

After an upgrade of mypy, a failure here names the cause of those in the other files.
"""

import gc
import json
import sys
from pathlib import Path

import pytest
from mypy import build, nodes, types
from mypy.errorcodes import error_codes
from mypy.modulefinder import BuildSource
from mypy.operators import op_methods, reverse_op_methods, unary_op_methods
from mypy.options import Options
from mypy.parse import parse_type_string
from mypy.server.astdiff import compare_symbol_table_snapshots, snapshot_symbol_table
from mypy.server.deps import get_dependencies
from mypy.server.subexpr import get_subexpressions

from hesper_typed.mypy_plugin.codes import CODES
from hesper_typed.mypy_plugin.hooks import ShapePlugin
from hesper_typed.mypy_plugin.host import file_hook, summary_cache
from hesper_typed.mypy_plugin.host.reparsing import reparsed
from hesper_typed.mypy_plugin.syntax.index import Index
from hesper_typed.mypy_plugin.syntax.mypy_types import is_record
from hesper_typed.mypy_plugin.syntax.walk import imported_by

FILES = {
    "package/__init__.py": "",
    "package/silent.py": "def one() -> int:\n    return 1\n",
    "package/sample.py": '''"""A docstring."""
from dataclasses import dataclass
from typing import Annotated, NamedTuple
from . import silent
Alias = list[int]
@dataclass
class Config:
    d: int
    @property
    def wide(self) -> int:
        return 2 * self.d
class Pair(NamedTuple):
    left: int
def annotated(x: Annotated[int, "b d"], y: Annotated[int, "n"], text: str) -> None:
    local: Annotated[int, "b d"] = x
name = f"block{1}"
total = len(name) + 1
square, root = 2**2, 2**-1
reveal_type(total)
wrong: str = 1  # type: ignore[assignment]
''',
}


class Probe(ShapePlugin):
    """Records what the plugin's hooks are given."""

    def __init__(self, options):
        super().__init__(options)
        self.events, self.checkers, self.skips, self.type_maps = [], {}, {}, {}
        self._scalar_types["elsewhere"] = {}  # As after any file with a `d ** -0.5`.

    def _analyse_file(self, checker):
        name = checker.tree.fullname
        self.events.append(("hook", name))
        self.checkers[name], self.skips[name] = checker, checker.can_skip_diagnostics
        super()._analyse_file(checker)

    def get_additional_indirect_deps(self, file):
        self.events.append(("done", file.fullname))
        if file.fullname in self.checkers:
            self.type_maps[file.fullname] = dict(self.checkers[file.fullname]._type_maps[0])
        return super().get_additional_indirect_deps(file)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("internals")
    (folder / "package").mkdir()
    for name, source in FILES.items():
        (folder / name).write_text(source, encoding="utf-8")
    options = Options()
    options.preserve_asts, options.cache_dir = True, str(folder / "cache")
    options.per_module_options = {"package.silent": {"ignore_errors": True}}
    sources = [BuildSource(str(folder / "package/sample.py"), "package.sample", None, str(folder))]
    probe, threshold, depth = Probe(options), gc.get_threshold(), sys.getrecursionlimit()
    try:
        return build.build(sources, options, extra_plugins=[probe]), probe
    finally:  # mypy tunes these for a process of its own.
        gc.set_threshold(*threshold)
        gc.unfreeze()
        sys.setrecursionlimit(depth)


@pytest.fixture
def files(built):
    return built[0].files


@pytest.fixture
def probe(built):
    return built[1]


@pytest.fixture
def tree(files):
    return files["package.sample"]


def assignment_to(tree, name):
    statements = (s for s in tree.defs if isinstance(s, nodes.AssignmentStmt))
    return next(s for s in statements if getattr(s.lvalues[0], "name", None) == name)


def test_the_semantic_analyser_meets_str_first_in_every_file(files, tree):
    hooked = {name for name, file in files.items() if file_hook.call_in(file)}
    assert hooked == {"package", "package.sample", "package.silent"}
    assert not isinstance(getattr(tree.defs[1].expr, "callee", None), nodes.TempNode)
    assert str(tree.names["annotated"].node.type.arg_types[2]).endswith("str")


def test_a_call_of_a_temporary_node_reaches_the_function_hook(probe):
    assert probe.events.count(("hook", "package.sample")) == 1


def test_indirect_dependencies_are_asked_for_once_a_file_is_checked(probe):
    hook, done = (probe.events.index((event, "package.sample")) for event in ("hook", "done"))
    assert hook < done


def test_the_checker_says_which_files_report_nothing(probe):
    assert (probe.skips["package.sample"], probe.skips["package.silent"]) == (False, True)


def test_the_first_type_map_has_the_type_of_each_expression(probe, tree):
    analysed = probe.type_maps["package.sample"][assignment_to(tree, "total").rvalue]
    assert analysed.type.fullname == "builtins.int"


def test_the_default_plugins_type_for_a_power_is_kept(tree):
    kinds = [tree.names[name].type.type.name for name in ("square", "root")]
    assert kinds == ["int", "float"]


def test_the_analysed_form_of_the_hook_gives_the_daemon_dependencies(probe, tree):
    def triggers():
        version = sys.version_info[:2]
        return get_dependencies(tree, probe.type_maps["package.sample"], version, probe.options)

    name = f"package.silent.{summary_cache.SYMBOL}"
    assert f"<{name}>" not in triggers()
    file_hook.finish(tree, [name])
    assert triggers()[f"<{name}>"] == {"package.sample"}


def test_a_hidden_variable_is_part_of_a_files_interface(files):
    tree = files["package.silent"]
    text = tree.names[summary_cache.SYMBOL].type.fallback
    assert summary_cache.stored(tree).digest == summary_cache.digest_of(tree) != ""
    before = snapshot_symbol_table(tree.fullname, tree.names)
    summary_cache.store(tree, summary_cache.FileSummary("edited"), text)
    after = snapshot_symbol_table(tree.fullname, tree.names)
    changed = compare_symbol_table_snapshots(tree.fullname, before, after)
    assert changed == {f"package.silent.{summary_cache.SYMBOL}"}
    assert "edited" in json.dumps(tree.names.serialize(tree.fullname))


def test_a_file_that_is_parsed_again_has_bodies_and_full_names(probe, files, tree):
    silent = reparsed(files["package.silent"], probe.options.clone_for_module("package.silent"))
    assert isinstance(silent.defs[0].body.body[0], nodes.ReturnStmt)
    again = reparsed(tree, probe.options)
    wide = Index(again).functions["package.sample.Config.wide"].func
    assert (wide.fullname, wide.is_property) == ("package.sample.Config.wide", True)
    assert again.fullname == "package.sample"
    assert assignment_to(again, "Alias").is_alias_def


def test_annotations_keep_their_strings_as_written(probe, tree):
    function = tree.names["annotated"].node
    several, one, _ = function.unanalyzed_type.arg_types
    assert several.args[1].literal_value == "b d"
    assert one.args[1].original_str_expr == "n"
    assert function.body.body[0].unanalyzed_type.args[1].literal_value == "b d"
    text = nodes.StrExpr("list[int]")
    text.set_line(one)
    quoted = parse_type_string(text, probe.options)
    assert isinstance(quoted, types.UnboundType) and quoted.name == "list"


def test_records_are_marked_and_their_generated_methods_can_be_told(tree):
    config, pair = (tree.names[name].node for name in ("Config", "Pair"))
    assert is_record(config) and is_record(pair)
    assert "dataclass" in config.metadata and "namedtuple" in pair.metadata
    assert config.names["__init__"].plugin_generated and not config.names["wide"].plugin_generated
    assert tree.names["Config"].cross_ref is None
    generated = {name for name in config.names if not name.isidentifier()}
    assert generated and generated.isdisjoint(function.name for function in Index(tree).bodies)
    assert isinstance(config.defn.defs.body[0].rvalue, nodes.TempNode)


def test_an_f_string_is_a_join_of_formats(tree):
    call = assignment_to(tree, "name").rvalue
    text, field = call.args[0].items
    assert (call.callee.expr.value, call.callee.name, text.value) == ("", "join", "block")
    assert (field.callee.expr.value, field.callee.name) == ("{:{}}", "format")
    assert [argument.value for argument in field.args] == [1, ""]


def test_subexpressions_come_after_the_expression_that_holds_them(tree):
    parts = get_subexpressions(assignment_to(tree, "total").rvalue)
    assert [type(part) for part in parts[:2]] == [nodes.OpExpr, nodes.CallExpr]
    assert {part.name for part in parts if isinstance(part, nodes.NameExpr)} == {"len", "name"}


def test_reveal_type_and_ignore_comments_are_in_the_tree(tree):
    assert isinstance(tree.defs[-2].expr.analyzed, nodes.RevealExpr)
    last = Path(tree.path).read_text(encoding="utf-8").count("\n")
    assert tree.ignored_lines == {last: ["assignment"]}


def test_relative_imports_are_resolved(tree):
    assert {"package", "package.silent", "dataclasses"} <= set(imported_by(tree))


def test_the_tables_of_operators():
    assert (op_methods["@"], op_methods["//"]) == ("__matmul__", "__floordiv__")
    assert reverse_op_methods["__sub__"] == "__rsub__"
    assert unary_op_methods == {"-": "__neg__", "+": "__pos__", "~": "__invert__"}


def test_making_an_error_code_registers_it():
    assert all(error_codes[name] is code for name, code in CODES.items())
