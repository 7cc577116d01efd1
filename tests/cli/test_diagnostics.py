"""An error and its notes, in each format."""

import io
import json
import re
import sys

import pytest

from hesper_typed.cli._diagnostics import Diagnostic, print_text


def parsed(**changes):
    fields = {"file": "a.py", "line": 3, "column": 0, "severity": "error", "code": "shape"}
    fields |= {"message": "wrong", "hint": "from here\nand here"} | changes
    return Diagnostic.parse(json.dumps(fields), blocking=False)


def test_notes_follow_their_error():
    assert list(parsed().as_text()) == [
        "a.py:3: error: wrong  [shape]",
        "a.py:3: note: from here",
        "a.py:3: note: and here",
    ]


def test_an_error_may_have_no_line_or_code(monkeypatch):
    monkeypatch.delenv("GITHUB_WORKSPACE", raising=False)
    diagnostic = parsed(line=-1, column=-1, code=None, hint=None)
    assert list(diagnostic.as_text()) == ["a.py: error: wrong"]
    assert diagnostic.as_github() == "::error file=a.py::wrong"


def test_github_gets_one_escaped_line_with_a_path_from_the_repository(tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    monkeypatch.chdir(tmp_path / "sub")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    assert parsed(file="a,b::c%.py", message="n%0A, x:\r\n::notice::").as_github() == (
        "::error file=sub/a%2Cb%3A%3Ac%25.py,line=3,col=1,title=shape"
        "::n%250A, x:%0D%0A::notice::%0Afrom here%0Aand here"
    )


@pytest.mark.skipif(sys.platform == "win32", reason="needs terminfo")
def test_mypys_formatter_adds_colour_and_nothing_else(monkeypatch):
    monkeypatch.setenv("MYPY_FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    print_text([parsed()], output := io.StringIO())
    plain, escapes = re.subn(r"\x1b(\[\d*m|\(B)", "", output.getvalue())
    assert escapes
    assert plain.splitlines() == list(parsed().as_text())
