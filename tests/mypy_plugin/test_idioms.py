"""Whole programs in the habits of other code bases. They run, so that any finding is false."""

import runpy

import pytest

from tests.mypy_plugin.harness import ROOT, Checker

FOLDER = ROOT / "typecheck_cases" / "idioms"
PROGRAMS = sorted(FOLDER.glob("*/*.py"))
each_program = pytest.mark.parametrize(
    "program", PROGRAMS, ids=[path.relative_to(FOLDER).as_posix() for path in PROGRAMS]
)


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    return Checker(tmp_path_factory.mktemp("mypy")).check(PROGRAMS).errors


@each_program
def test_nothing_is_reported(program, errors):
    ours = ("shape", "dtype", "lost-write")
    assert [error for error in errors[program.resolve()] if error.code.startswith(ours)] == []


@pytest.mark.full
@each_program
def test_it_runs(program):
    runpy.run_path(str(program), run_name="__main__")
