"""The checker reports every mutant in typecheck_cases/mutants but those marked as missed."""

import pytest

from tests.mypy_plugin.harness import Checker
from tests.mypy_plugin.mutants import FOLDER, mutants_in

CODES = {"shape", "dtype", "shape-order", "shape-column"}
MUTANTS = [mutant for path in sorted(FOLDER.glob("*.toml")) for mutant in mutants_in(path.stem)]
# The larger programs are slow to check, so only their missed mutants run by default.
SLOW = [mutant for mutant in mutants_in("models") if not mutant.missed]
QUICK = [mutant for mutant in MUTANTS if mutant not in SLOW]


def each(mutants):
    return pytest.mark.parametrize("mutant", mutants, ids=lambda mutant: mutant.name)


def errors_of(mutants, folder):
    """For each mutant, its errors, each with the text of its line."""
    paths = {mutant: mutant.write(folder) for mutant in mutants}
    errors = Checker(folder / "mypy", base=folder).check(list(paths.values())).errors
    return {
        mutant: [(e, path.read_text("utf-8").splitlines()[e.line - 1]) for e in errors[path]]
        for mutant, path in paths.items()
    }


def assert_verdict(mutant, errors):
    ours = [error for error, _ in errors if error.code in CODES]
    if mutant.missed:
        assert ours == [], "it is caught now, so take its mark away"
    else:
        assert ours, mutant
    if mutant.error:
        ((error, line),) = errors
        assert error.code == mutant.code
        assert mutant.error in error.text
        assert (mutant.at or mutant.new) in line


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    return errors_of(QUICK, tmp_path_factory.mktemp("mutants").resolve())


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    return errors_of(SLOW, tmp_path_factory.mktemp("mutants").resolve())


@each(QUICK)
def test_a_mutant_is_caught_unless_it_says_why_not(mutant, quick):
    assert_verdict(mutant, quick[mutant])


@pytest.mark.full
@each(SLOW)
def test_a_mutant_of_a_model_is_caught(mutant, slow):
    assert_verdict(mutant, slow[mutant])
