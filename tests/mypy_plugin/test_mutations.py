"""One-line mistakes put into the right programs."""

import json
from pathlib import Path

import pytest

from tests.mypy_plugin.harness import ROOT, Checker

PROGRAMS = ROOT / "typecheck_cases" / "must_pass" / "programs"
MUTATIONS = json.loads(Path(__file__).with_name("mutations.json").read_bytes())


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mutations").resolve()
    files = [folder / f"mutation_{number}.py" for number in range(len(MUTATIONS))]
    for file, mutation in zip(files, MUTATIONS, strict=True):
        source = (PROGRAMS / f"{mutation['program']}.py").read_text(encoding="utf-8")
        assert source.count(mutation["old"]) == 1, mutation
        file.write_text(source.replace(mutation["old"], mutation["new"]), encoding="utf-8")
    findings = Checker(folder / "mypy", base=folder).check(files)
    return [findings.errors.get(file, []) for file in files]


@pytest.mark.parametrize("number", range(len(MUTATIONS)))
def test_a_mutation_is_caught_unless_it_says_why_not(number, errors):
    codes = {error.code for error in errors[number]}
    assert codes <= {"shape", "dtype", "shape-order"}
    assert bool(codes) == ("missed" not in MUTATIONS[number]), MUTATIONS[number]
