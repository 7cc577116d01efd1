"""The mypy plugin: `plugins = ["hesper_typed.mypy_plugin"]`. docs/checker.md describes it."""

from typing import Final

from mypy.errors import CompileError
from mypy.plugin import Plugin

# The plugin reads mypy's syntax tree, which changes between minor versions. Before 2.4, a plugin
# cannot say which files an analysis depends on. pyproject.toml has the same range.
_TESTED: Final = ("2.4", "2.5")


def plugin(version: str) -> type[Plugin]:
    """mypy's entry point."""
    if ".".join(version.split(".")[:2]) not in _TESTED:
        wanted = " or ".join(_TESTED)
        raise CompileError([f"error: hesper-typed needs mypy {wanted}, and this is {version}"])
    from .hooks import ShapePlugin

    return ShapePlugin
