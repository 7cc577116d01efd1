"""Code that runs, but is probably a mistake. mypy reports these; the runtime never does."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal, TypeAlias

Code: TypeAlias = Literal["shape-order", "shape-outer"]


@dataclass(frozen=True)
class Finding:
    code: Code
    message: str


_collected: ContextVar[list[Finding] | None] = ContextVar("collected", default=None)


@contextmanager
def collecting() -> Iterator[list[Finding]]:
    """Gathers what the rules that are applied meanwhile report."""
    findings: list[Finding] = []
    token = _collected.set(findings)
    try:
        yield findings
    finally:
        _collected.reset(token)


def report(code: Code, message: str) -> None:
    findings = _collected.get()
    if findings is not None:
        findings.append(Finding(code, message))
