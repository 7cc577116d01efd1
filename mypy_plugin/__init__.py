"""The mypy plugin: `plugins = ["hesper_typed.mypy_plugin"]`. docs/checker.md describes it."""

from mypy.plugin import Plugin

from .hooks import ShapePlugin


def plugin(version: str) -> type[Plugin]:
    """mypy's entry point."""
    return ShapePlugin
