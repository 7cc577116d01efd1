"""The examples in docstrings give what they show."""

import doctest
import inspect
import pkgutil
from importlib import import_module

import numpy as np
import pytest
from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import gpu, models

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
