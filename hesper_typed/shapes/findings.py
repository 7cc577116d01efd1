"""Warnings about code that runs but is probably wrong. Only the checker reports them."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Final, Literal, TypeAlias

Code: TypeAlias = Literal["shape-column", "shape-order", "shape-outer"]


@dataclass(frozen=True)
class Finding:
    code: Code
    message: str
    site: object
    """The `site` of the collector that was active when it arose."""


@dataclass
class Collector:
    """Gathers what rules report while it is in `COLLECTOR`. `site` is where they are applied."""

    site: object
    findings: list[Finding] = field(default_factory=list)


COLLECTOR: Final[ContextVar[Collector | None]] = ContextVar("collector", default=None)


def is_collecting() -> bool:
    return COLLECTOR.get() is not None


def suspect(code: Code, message: str) -> Finding:
    """A finding that a later operation may `confirm`."""
    collector = COLLECTOR.get()
    return Finding(code, message, collector and collector.site)


def confirm(finding: Finding) -> None:
    if (collector := COLLECTOR.get()) is not None:
        collector.findings.append(finding)


def report(code: Code, message: str) -> None:
    confirm(suspect(code, message))
