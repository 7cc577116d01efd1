"""Reads typecheck_cases/mutants: one-line mistakes to put into right programs.

Each file maps the path of a program to a list of tables, whose keys are the fields of `Mutant`.
"""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from tests.mypy_plugin.harness import ROOT

FOLDER = ROOT / "typecheck_cases" / "mutants"


@dataclass(frozen=True)
class Mutant:
    name: str
    program: Path
    old: str
    """Text that occurs once in the program."""
    new: str
    missed: str = ""
    """Why the checker does not report it. The test fails once it does."""
    error: str = ""
    """Part of the message. With it, there must be just one error, and that has `code`."""
    code: str = ""
    at: str = ""
    """Text on the line of that error, if that is not the edited line."""

    def write(self, folder):
        source = self.program.read_text(encoding="utf-8")
        assert source.count(self.old) == 1, self
        path = folder / f"{self.name}.py"
        path.write_text(source.replace(self.old, self.new), encoding="utf-8")
        return path


def mutants_in(name):
    programs = tomllib.loads((FOLDER / f"{name}.toml").read_text(encoding="utf-8"))
    return [
        Mutant(f"{name}_{Path(program).stem}_{number}", ROOT / program, **fields)
        for program, rows in programs.items()
        for number, fields in enumerate(rows)
    ]
