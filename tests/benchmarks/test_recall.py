"""How the checker's errors are put down to mutants."""

import pytest

from benchmarks.recall import errors_by_copy


def error(path, code="shape"):
    return {"path": str(path), "line": 7, "severity": "error", "code": code, "message": "wrong"}


def test_a_file_and_a_package_are_each_one_copy_whatever_the_folder_is_called(tmp_path):
    folder = tmp_path.resolve() / "dozen_1"
    found = [error(folder / "vit_01.py"), error(folder / "clip_02_lib" / "layers.py")]
    assert errors_by_copy(found, folder) == {
        "vit_01": {"7": "wrong"},
        "clip_02_lib": {"layers.py:7": "wrong"},
    }


def test_a_fault_in_the_plugin_stops_the_run(tmp_path):
    with pytest.raises(SystemExit, match="vit_01"):
        errors_by_copy([error(tmp_path / "vit_01.py", "shape-internal")], tmp_path)
