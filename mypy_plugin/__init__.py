"""The mypy plugin."""

from mypy.plugin import Plugin


def plugin(version: str) -> type[Plugin]:
    return Plugin
