"""Holds mypy, in each of its modes, and the runtime to the programs in typecheck_cases/."""

import json
import subprocess
import sys
from importlib import import_module

import pytest
from jaxtyping import AnnotationError, TypeCheckError

from hesper_typed.shapes.errors import RULE_ERRORS
from tests.mypy_plugin.harness import ROOT, Checker, differences, expected_errors
from tests.mypy_plugin.running import entry_points, outcomes

FOLDER = ROOT / "typecheck_cases"
MUST_PASS = sorted((FOLDER / "must_pass").rglob("*.py"))
MUST_FAIL = sorted((FOLDER / "must_fail").rglob("*.py"))
CASES = MUST_PASS + MUST_FAIL
# Python itself refuses an assert or an unpacking, and jaxtyping a malformed annotation.
RAISED = (*RULE_ERRORS, AnnotationError, TypeCheckError, AssertionError, ValueError)


def each(cases):
    return pytest.mark.parametrize(
        "case", cases, ids=[c.relative_to(FOLDER).as_posix() for c in cases]
    )


def all_differences(findings):
    return [problem for case in CASES for problem in differences(case, findings)]


def functions_of(case):
    module = import_module(".".join(case.relative_to(ROOT).with_suffix("").parts))
    return entry_points(module, case.read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def checker(tmp_path_factory):
    return Checker(tmp_path_factory.mktemp("mypy"))


@pytest.fixture(scope="module")
def cold(checker):
    return checker.check(CASES)


@each(CASES)
def test_mypy_finds_what_the_comments_say(case, cold):
    assert differences(case, cold) == []
    expects_errors = any(
        e.code != "note" for e in expected_errors(case.read_text(encoding="utf-8"))
    )
    assert expects_errors == (case in MUST_FAIL)


def test_a_warm_cache_changes_nothing(checker, cold):
    assert all_differences(checker.check(CASES)) == []


@pytest.mark.full
def test_parallel_workers_change_nothing(tmp_path):
    assert all_differences(Checker(tmp_path).check(CASES, "-n", "2")) == []


@pytest.mark.full
def test_the_daemon_changes_nothing(tmp_path):
    checker = Checker(tmp_path)
    try:
        assert all_differences(checker.check_with_daemon(CASES)) == []
    finally:
        checker.stop_daemon()


@pytest.mark.full
def test_right_code_is_right_without_the_plugin(tmp_path):
    # `d ** -0.5` is `Any` to plain mypy, and only its strict mode minds returning that.
    findings = Checker(tmp_path, plugin=False).check(
        MUST_PASS, "--no-warn-return-any", "--no-warn-unused-ignores"
    )
    errors = (error for found in findings.errors.values() for error in found)
    assert [error for error in errors if "error code" not in error.text] == []


@pytest.mark.full
def test_right_code_is_right_under_pyright():
    command = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable]
    done = subprocess.run([*command, *MUST_PASS], cwd=ROOT, capture_output=True, encoding="utf-8")
    report = json.loads(done.stdout)
    assert report["summary"]["filesAnalyzed"] == len(MUST_PASS)
    errors = (found for found in report["generalDiagnostics"] if found["severity"] == "error")
    assert [f"{e['file']}:{e['range']['start']['line'] + 1}: {e['message']}" for e in errors] == []


@each(MUST_PASS)
def test_right_code_runs(case):
    for function, _ in functions_of(case):
        errors = []
        for outcome in outcomes(function):
            if outcome is None:
                break
            errors.append(outcome)
        else:
            raise errors[0]


@each(MUST_FAIL)
def test_wrong_code_raises(case):
    """A mistake in a class or a helper belongs to the next public function, which uses it."""
    errors = expected_errors(case.read_text(encoding="utf-8"))
    lines = [error.line for error in errors if error.code in ("shape", "dtype")]
    for function, span in functions_of(case):
        if any(line < span.stop for line in lines):
            raised = list(outcomes(function))
            assert all(raised), f"{function.__name__} runs"
            assert any(isinstance(error, RAISED) for error in raised), raised
        lines = [line for line in lines if line >= span.stop]
    assert lines == [], "nothing runs these lines"
