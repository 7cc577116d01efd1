"""The rules on what may import what."""

import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import hesper_typed as ht

ROOT = Path(__file__).parent.parent
FOLDERS = (
    "cli models distributed io optim nn profiling custom_kernels transforms module contracts "
    "tensor runtime lowering graph shader wgsl shapes tree _pickle_names"
)
ORDER = FOLDERS.split()
CORE = {"beartype", "jaxtyping", "numpy", "safetensors", "typing_extensions", "wgpu"}
IMPORTED_BY_NAME = {"einops_backend.py"}


def imports(folder):
    """Each file, with the dotted names that it imports anywhere."""
    for path in sorted(folder.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from ((path, [*node.module.split("."), alias.name]) for alias in node.names)


def outside_packages(folder):
    names = {name[0] for path, name in imports(folder) if path.name not in IMPORTED_BY_NAME}
    return names - {"hesper_typed", "annotationlib", *sys.stdlib_module_names}


def test_every_folder_has_its_place_and_is_packaged():
    folders = {path.parent.name for path in ROOT.glob("hesper_typed/*/__init__.py")}
    assert folders == set(ORDER) - {"tree", "_pickle_names"}
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    found = {
        ".".join(["hesper_typed", *path.parent.relative_to(ROOT).parts[top == "hesper_typed" :]])
        for top in ("hesper_typed", "kernels", "mypy_plugin")
        for path in (ROOT / top).rglob("__init__.py")
    }
    assert found == set(settings["tool"]["setuptools"]["packages"])


@pytest.mark.parametrize("folder", ORDER)
def test_a_folder_imports_only_those_below_it(folder):
    above = set(ORDER[: ORDER.index(folder)])
    # Models are written as users write theirs, against the public names.
    may_use_the_package = folder in ("cli", "models")
    for path, name in imports(ROOT / "hesper_typed" / folder):
        if name[0] == "hesper_typed":
            part = name[1] if len(name) > 1 else None
            assert part not in above, path
            assert may_use_the_package or part in ORDER, path


def test_the_plugin_and_the_library_meet_only_at_shapes():
    for path, name in imports(ROOT / "mypy_plugin"):
        assert name[0] != "hesper_typed" or name[1] == "shapes", path
    assert outside_packages(ROOT / "hesper_typed" / "shapes") == set()


@pytest.mark.parametrize("folder", ORDER[2:])
def test_mypy_is_not_led_into_optional_packages(folder):
    """It follows every import statement, also inside a function, in every user's run."""
    assert outside_packages(ROOT / "hesper_typed" / folder) <= CORE


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("import hesper_typed.mypy_plugin", ["beartype", "numpy", "wgpu"]),
        ("from hesper_typed import *", ["mypy", "ray", "wgpu"]),
    ],
)
def test_importing_loads_no_more_than_it_needs(statement, unwanted):
    program = f"import sys; {statement}; print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert not set(unwanted) & set(result.stdout.split())


def test_loading_on_first_use_leaves_a_patched_name_alone(monkeypatch):
    monkeypatch.setattr(ht, "stats", dict)
    assert not hasattr(ht, "missing")
    assert "stats" in dir(ht)
    assert ht.stats is dict
