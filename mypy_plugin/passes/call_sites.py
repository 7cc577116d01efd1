"""Deduplicates errors: a mistake is reported in its function, or else at the nearest call."""

from collections.abc import Callable, Iterable, Mapping

from ..interpreter.machine.diagnostics import MISTAKE_CODES, TRACED_CODES, Diagnostic, Step
from ..syntax.source_file import SourceFile


def deduplicated(
    file: SourceFile,
    found: Iterable[Diagnostic],
    errors_in: Callable[[str], Mapping[str, list[int]]],
) -> tuple[list[Diagnostic], dict[str, list[int]]]:
    """Drops errors traced into a function that has its own. Also gives the lines, by code."""
    kept: list[Diagnostic] = []
    lines: dict[str, list[int]] = {}
    causes: set[tuple[Step, str]] = set()

    def is_reported(step: Step, code: str) -> bool:
        reported = lines if step.module == file.name else errors_in(step.module)
        codes = MISTAKE_CODES if code in MISTAKE_CODES else (code,)
        return any(line in step.span for each in codes for line in reported.get(each, ()))

    for diagnostic in sorted(found, key=lambda diagnostic: len(diagnostic.trace)):
        trace, code = diagnostic.trace, diagnostic.code
        if trace and (trace[-1], diagnostic.message) in causes:
            continue
        if any(is_reported(step, code) for step in trace):
            continue
        kept.append(diagnostic)
        if code in TRACED_CODES and not file.is_silenced(diagnostic.node, code):
            lines.setdefault(code, []).append(diagnostic.node.line)
            causes.update((step, diagnostic.message) for step in trace[-1:])
    return kept, lines
