import os
import subprocess
import sys
from importlib import metadata

import pytest

from hesper_typed.cli import devices
from hesper_typed.cli.main import COMMANDS, main


def test_help_lists_every_command_and_examples(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--help"])
    text = capsys.readouterr().out
    assert all(f"\n    {name} " in text for name in COMMANDS)
    assert "hesper check model.py" in text


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"hesper {metadata.version('hesper-typed')}\n"


def failing_with(error, monkeypatch):
    def run(arguments):
        raise error

    monkeypatch.setattr(devices, "run", run)
    return main(["devices"])


def test_ctrl_c_exits_quietly(monkeypatch, capsys):
    assert failing_with(KeyboardInterrupt(), monkeypatch) == 130
    assert capsys.readouterr().err == ""


def test_bad_input_is_one_line_and_our_own_fault_is_not_hidden(monkeypatch, capsys):
    assert failing_with(ValueError("no such thing"), monkeypatch) == 1
    assert capsys.readouterr().err == "hesper: no such thing\n"
    with pytest.raises(KeyError):
        failing_with(KeyError("ours"), monkeypatch)


def test_a_flag_is_not_abbreviated(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["devices", "--al"])
    assert "unrecognized arguments: --al" in capsys.readouterr().err


@pytest.mark.parametrize("argument", ["devices", "--help"])
def test_a_closed_pipe_exits_quietly(argument):
    reader, writer = os.pipe()
    os.close(reader)
    program = "import sys; from hesper_typed.cli.main import main; sys.exit(main())"
    command, buffered = [sys.executable, "-c", program, argument], {"PYTHONUNBUFFERED": ""}
    result = subprocess.run(
        command, stdout=writer, stderr=subprocess.PIPE, env=os.environ | buffered
    )
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")
