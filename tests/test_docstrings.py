"""Every public callable is documented, and the examples in docstrings give what they show."""

import doctest
import inspect
import pkgutil
import runpy
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import gpu, models

ROOT = Path(__file__).parent.parent
# The names that docs/index.md says every example assumes.
NAMES = {
    "Float": Float,
    "Int": Int,
    "Tensor": ht.Tensor,
    "gpu": gpu,
    "ht": ht,
    "models": models,
    "nn": ht.nn,
    "np": np,
    "optim": ht.optim,
    "shader": ht.shader,
}


def examples():
    """Each definition is searched alone, since a public one's `__module__` is not its file's."""
    found = {}
    for info in pkgutil.walk_packages(ht.__path__, "hesper_typed."):
        module = import_module(info.name)
        tests = doctest.DocTestFinder(recurse=False).find(module, globs={})
        for name, value in vars(module).items():
            is_definition = inspect.isclass(value) or inspect.isroutine(value)
            if is_definition and (getattr(value, "__module__", "") or "").startswith(ht.__name__):
                name = f"{value.__module__}.{name}"
                tests += doctest.DocTestFinder().find(value, name, module=False, globs={})
        found |= {test.docstring: test for test in tests if test.examples}
    return found.values()


@pytest.mark.parametrize("example", list(examples()), ids=lambda example: example.name)
def test_an_example_gives_what_it_shows(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ht.random.seed(0)
    example.globs.update(NAMES, __name__="__main__")
    report = []
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    assert not runner.run(example, out=report.append).failed, "".join(report)


def test_the_home_page_lists_the_names_that_examples_assume():
    page = (ROOT / "docs" / "index.md").read_text(encoding="utf-8")
    names = {}
    exec(page.split("assumes these names:\n\n```python")[1].split("```")[0], {}, names)
    assert names == NAMES


@pytest.fixture(scope="module")
def reference():
    return runpy.run_path(str(ROOT / "scripts" / "write_reference.py"))["Reference"]()


def callables(reference):
    """Each public function, class and method: its name, its definition and its parameters."""
    for namespace, names in reference.namespaces.items():
        for name, item in names.items():
            if item.is_function:
                yield f"{namespace}.{name}", item, parameters(item)
            elif item.is_class:
                yield f"{namespace}.{name}", item, parameters(reference.constructor(item))
                for method in methods(reference, item):
                    yield f"{namespace}.{name}.{method.name}", method, parameters(method)


def methods(reference, item):
    """Not those that a public base documents, nor a plain `__call__`, which its class does."""
    base = reference.public_base(item)
    for name, member in reference.own_members(item).items():
        if member.is_function and not (base and name in base.all_members and name != "__call__"):
            is_call_with_options = name == "__call__" and has_options(parameters(member))
            if is_call_with_options or not name.startswith("_"):
                yield member


def parameters(function):
    given = function.parameters if function else ()
    return [each for each in given if each.name not in ("self", "cls")]


def has_options(given):
    return any(each.default is not None and "variadic" not in each.kind.value for each in given)


def test_every_public_callable_has_a_docstring(reference):
    assert [name for name, item, _ in callables(reference) if not item.docstring] == []
