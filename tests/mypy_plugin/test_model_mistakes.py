"""One-line mistakes, model-written, put into the programs in typecheck_cases/must_pass/models.

One that is marked `missed` depends on a size that the checker does not know, or is right for some
sizes and has no caller.
"""

import json

import pytest

from tests.mypy_plugin.harness import ROOT, Checker

MODELS = ROOT / "typecheck_cases/must_pass/models"
MISTAKES = json.loads((ROOT / "typecheck_cases/must_fail/model_mistakes.json").read_bytes())


@pytest.mark.full
def test_mypy_finds_just_the_mistakes_that_are_not_marked_as_missed(tmp_path):
    mutants = {}
    for number, mistake in enumerate(MISTAKES):
        source = (MODELS / f"{mistake['program']}.py").read_text("utf-8")
        assert source.count(mistake["old"]) == 1, mistake
        path = (tmp_path / f"{mistake['program']}_{number}.py").resolve()
        path.write_text(source.replace(mistake["old"], mistake["new"]), "utf-8")
        mutants[path] = mistake
    errors = Checker(tmp_path / "mypy", base=tmp_path.resolve()).check(list(mutants)).errors
    codes = {"shape", "dtype", "shape-order", "shape-column"}
    caught = {path for path in mutants if codes & {error.code for error in errors[path]}}
    assert [m for path, m in mutants.items() if (path in caught) == ("missed" in m)] == []
