"""Rewrites a source by replacing spans of it, so that the rest keeps its comments and lines."""

from collections.abc import Iterable
from typing import NamedTuple


class Edit(NamedTuple):
    """Replaces `source[start:end]`."""

    start: int
    end: int
    replacement: str


def apply_edits(source: str, edits: Iterable[Edit]) -> str:
    """The edits must not overlap. Every line that remains keeps its number, if they add none."""
    for start, end, replacement in sorted(edits, reverse=True):
        breaks = "\n" * source.count("\n", start, end)
        source = source[:start] + replacement + breaks + source[end:]
    return source
