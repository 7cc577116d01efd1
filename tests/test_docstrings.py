"""Every public callable is documented, and the examples in docstrings give what they show."""

import doctest
import inspect
import pkgutil
import runpy
import textwrap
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


def docstrings():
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
        found |= {test.docstring: test for test in tests}
    return found.values()


DOCSTRINGS = docstrings()
WITH_PROMPTS = [each for each in DOCSTRINGS if each.examples]
FENCED = [each for each in DOCSTRINGS if "```python" in each.docstring]


@pytest.mark.full
@pytest.mark.parametrize("example", FENCED, ids=lambda example: example.name)
def test_an_example_that_needs_a_download_or_a_cluster_runs(example):
    exec(textwrap.dedent(example.docstring.split("```python")[1].split("```")[0]), dict(NAMES))


@pytest.mark.parametrize("example", WITH_PROMPTS, ids=lambda example: example.name)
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


def needs_details(reference, item, given, results):
    """Whether this is a layer, a transform, or something with options that users call."""
    if item.is_function:
        is_transform = item.parent.is_module and item.path.startswith("hesper_typed.transforms.")
        return is_transform or has_options(given)
    kind = pkgutil.resolve_name(reference.public[item.path].replace(".", ":", 1))
    if issubclass(kind, ht.nn.Module):
        return kind is not ht.nn.Module and reference.constructor(item) is not None
    # It is the library that makes errors, and the records that its functions return.
    is_record = "dataclass" in item.labels and item.path in results
    return has_options(given) and not is_record and not issubclass(kind, Exception)


def test_layers_transforms_and_options_have_their_arguments_and_an_example(reference):
    found, problems = list(callables(reference)), []
    returned = (item.returns for _, item, _ in found if item.is_function)
    names = (getattr(annotation, "canonical_path", "") for annotation in returned)
    results = {reference.find(name).path for name in names if name.startswith("hesper_typed.")}
    for name, item, given in found:
        if item.docstring and needs_details(reference, item, given, results):
            sections = item.docstring.parse("google", warnings=False)
            documented = {
                entry.name.lstrip("*")
                for section in sections
                if section.kind.value == "parameters"
                for entry in section.value
            }
            wanted = {each.name for each in given}
            problems += [f"{name} does not document `{each}`" for each in wanted - documented]
            problems += [f"{name} has no argument `{each}`" for each in documented - wanted]
            if "Example:" not in item.docstring.value.splitlines():
                problems.append(f"{name} has no example")
    assert not problems, "\n".join(sorted(problems))
