"""Finds a barrier in a user's WGSL that only some invocations reach, since wgpu does not.

It follows the invocation's ids through the `let`s of one function. Whatever it finds, WGSL's own
uniformity analysis refuses too; what passes through a `var`, memory or a call, it misses.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Final

_BARRIER: Final = re.compile(r"\b(?:workgroup|storage|texture)Barrier\s*\(")
_DECLARATION: Final = re.compile(r"\b(let|var|const)\b(?:\s*<[^>]*>)?\s*(\w+)")
_NAME: Final = re.compile(r"(?<![.\w])\w+")


@dataclass
class _Scope:
    varying: set[str]
    cause: str | None
    """A varying name on which entering the scope depends."""


def find_divergent_barrier(code: str, start: int, ids: Iterable[str]) -> tuple[int, str] | None:
    """Its position and the name to blame, in the function whose body begins at `start`."""
    scopes = [_Scope(set(ids), None)]
    left_early = last_cause = None
    for position, text, end in _statements(code, start):
        scope = scopes[-1]
        if (barrier := _BARRIER.search(text)) and (cause := scope.cause or left_early):
            return position + barrier.start(), cause
        declared = _DECLARATION.search(text)
        names = {declared[2]} if declared else set()
        used = next((name for name in _NAME.findall(text) if name in scope.varying - names), None)
        if end == "{":
            earlier_branch = last_cause if re.match(r"\s*else\b", text) else None
            scopes.append(_Scope(scope.varying - names, scope.cause or earlier_branch or used))
        elif end == "}":
            last_cause = scopes.pop().cause
            if not scopes:
                break
        elif re.match(r"\s*return\b", text):
            left_early = left_early or scope.cause
        elif declared and declared[1] == "let" and used and "workgroupUniformLoad" not in text:
            scope.varying |= names
        else:
            scope.varying -= names
    return None


def _statements(code: str, start: int) -> Iterator[tuple[int, str, str]]:
    """Each stretch up to a brace or a statement's semicolon: its position, its text and that."""
    brackets = 0
    for mark in re.compile(r"[(){};]").finditer(code, start):
        brackets += (mark[0] == "(") - (mark[0] == ")")
        if not brackets and mark[0] != ")":
            yield start, code[start : mark.start()], mark[0]
            start = mark.end()
