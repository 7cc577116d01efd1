"""`hesper check`: mypy with the plugin, and how much of the code it could follow."""

import argparse
import glob
from pathlib import Path
from typing import Final

from hesper_typed.cli._mypy import run_mypy

HELP: Final = "find shape and dtype mistakes with mypy"
_OPTIONAL_CODES: Final = ("shape-outer", "shape-unknown")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="FILE", nargs="+", type=Path, help="files or folders")
    parser.add_argument(
        "--strict", action="store_true", help=f"also report {' and '.join(_OPTIONAL_CODES)}"
    )


def run(arguments: argparse.Namespace) -> int:
    options = [f"--enable-error-code={code}" for code in _OPTIONAL_CODES if arguments.strict]
    paths = [each for path in arguments.paths for each in _expanded(path)]
    status, records = run_mypy(paths, options)
    if tensors := sum(record.tensors for record in records):
        known = sum(record.known for record in records)
        print(
            f"Knew the shape of {known} of {tensors} tensor expressions ({100 * known // tensors}%)"
        )
    return status


def _expanded(path: Path) -> list[Path]:
    """Windows' shells leave `*.py` to the program."""
    matches = [] if path.exists() else sorted(glob.glob(str(path), recursive=True))
    return [Path(match) for match in matches] or [path]
