"""Recursion on the heap, since WGSL may nest deeper than Python's stack allows."""

from collections.abc import Generator
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")

Recursive: TypeAlias = Generator["Recursive[Any]", Any, T]
"""A generator that makes a recursive call by yielding it, as in `inner = yield visit(child)`."""


def run(call: Recursive[T]) -> T:
    """The result of `call`. An exception ends the whole run, and reaches none of the callers."""
    stack: list[Recursive[Any]] = [call]
    result: Any = None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as returned:
            stack.pop()
            result = returned.value
    final: T = result
    return final
