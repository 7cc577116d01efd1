"""Every dotted name that the plugin holds as a string names something that exists.

A stale one raises nothing: the plugin stops recognising the definition, and checks less.
"""

import ast
import inspect
import pkgutil
import re
import sys
from contextlib import suppress
from importlib import import_module, util

import pytest

from hesper_typed import models, nn
from hesper_typed.mypy_plugin.domain import fullnames
from hesper_typed.mypy_plugin.interpreter.core import MODELS
from hesper_typed.mypy_plugin.interpreter.operations.rules import rule_of
from hesper_typed.shapes.rule import RULES
from tests.mypy_plugin.harness import ROOT

DOTTED = re.compile(r"[A-Za-z_]\w*\.(?:\w+\.?)*")
# Where a name of the form `package.name` is defined, if the package itself does not export it.
INNER_OWNERS = {
    "_pytest": ["pytest"],
    "numpy": ["numpy.random", "numpy.testing"],
    "unittest": ["unittest.TestCase"],
}


def dotted_strings():
    for path in (ROOT / "mypy_plugin").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        in_templates = {part for n in nodes if isinstance(n, ast.JoinedStr) for part in n.values}
        for node in nodes:
            is_string = isinstance(node, ast.Constant) and isinstance(node.value, str)
            if is_string and node not in in_templates and DOTTED.fullmatch(node.value):
                yield node.value


# `self.` starts the names of symbols, and only typeshed has `function`.
NAMES = {*dotted_strings(), *MODELS} - {"self.", "builtins.function"}
OURS = sorted(name for name in NAMES if name.startswith(fullnames.LIBRARY))
OTHERS = sorted(NAMES - {*OURS, *RULES})


def defined_as(definition):
    """The full name that mypy gives it, which is that of its definition and not of an export."""
    if inspect.ismodule(definition):
        return definition.__name__
    return f"{definition.__module__}.{definition.__qualname__}"


def test_the_search_finds_the_names():
    assert {fullnames.TENSOR, fullnames.LAYERS, *fullnames.NAMESPACES} <= NAMES
    assert {"hesper_typed.ShapeError", "functools.partial", "builtins.len"} <= NAMES


@pytest.mark.parametrize("name", OURS)
def test_a_name_in_the_library_is_the_one_that_mypy_gives(name):
    actual = defined_as(pkgutil.resolve_name(name.removesuffix(".")))
    assert name.removesuffix(".") in (actual, fullnames.public(actual))


def test_a_name_in_another_package_exists():
    def exists(name):
        package, _, rest = name.partition(".")
        if package in ("tqdm", "yaml") and not util.find_spec(package):
            return True
        for owner in [package, *INNER_OWNERS.get(package, ())]:
            with suppress(AttributeError):
                return pkgutil.resolve_name(f"{owner}.{rest}".removesuffix(".")) is not None
        return False

    assert [name for name in OTHERS if not exists(name)] == []


def test_every_rule_is_found_from_a_definition():
    for package in (prefix.removesuffix(".") for prefix in fullnames.WITH_RULES):
        for found in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
            import_module(found.name)
    modules = [m for name, m in sys.modules.items() if name.startswith(fullnames.WITH_RULES)]
    found = set()
    for definition in (value for module in modules for value in vars(module).values()):
        if inspect.isfunction(definition):
            found.add(id(rule_of(defined_as(definition))))
        elif inspect.isclass(definition):
            methods = (f"{defined_as(definition)}.{name}" for name in vars(definition))
            found.update(id(rule_of(method, is_method=True)) for method in methods)
    unmodelled = (
        name for name in RULES if MODELS.keys().isdisjoint({name, f"hesper_typed.{name}"})
    )
    assert [name for name in unmodelled if id(RULES[name]) not in found] == []


@pytest.mark.parametrize(
    ("package", "prefix"), [(nn, fullnames.LAYERS), (models, fullnames.MODELS)]
)
def test_every_public_module_class_lies_under_its_prefix(package, prefix):
    exported = (getattr(package, name) for name in package.__all__)
    classes = [c for c in exported if inspect.isclass(c) and issubclass(c, nn.Module)]
    assert classes
    assert {defined_as(c) for c in classes if not c.__module__.startswith(prefix)} <= {
        fullnames.MODULE
    }
