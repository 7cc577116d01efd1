"""`hesper shapes`: a file's source, with the shape that each line computes."""

import argparse
import sys
import tokenize
from pathlib import Path
from typing import Final

from hesper_typed.cli._diagnostics import print_text
from hesper_typed.cli._mypy import NOT_CHECKED, NotCheckedError, run_mypy

HELP: Final = "print the source with each line's inferred shape"
# A longer line does not push the column of shapes further right.
MAX_COLUMN: Final = 80


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="FILE", type=Path, help="one Python file")


def run(arguments: argparse.Namespace) -> int:
    """Mistakes go to stderr, and give the status that `hesper check` would."""
    if arguments.path.is_dir():
        raise IsADirectoryError(f"{str(arguments.path)!r} is a folder; name one file")
    try:
        report = run_mypy([arguments.path])
    except NotCheckedError as error:
        print(f"hesper: {error}", file=sys.stderr)
        return NOT_CHECKED
    print_text(report.diagnostics, sys.stderr)
    if report.status == NOT_CHECKED:
        return NOT_CHECKED
    with tokenize.open(arguments.path) as source:
        lines = [line.rstrip("\n") for line in source]
    shapes = {int(n): rows for each in report.records for n, rows in each.lines.items() if rows}
    widths = (len(lines[number - 1]) for number in shapes)
    column = max((width for width in widths if width <= MAX_COLUMN), default=0)
    for number, line in enumerate(lines, start=1):
        print(f"{line:{column}}  # {_comment(shapes[number])}" if number in shapes else line)
    return report.status


def _comment(rows: list[tuple[str, str]]) -> str:
    """Names are needed only where the line gives several shapes."""
    shapes = list(dict.fromkeys(shape for _, shape in rows))
    return shapes[0] if len(shapes) == 1 else ", ".join(f"{name}: {shape}" for name, shape in rows)
