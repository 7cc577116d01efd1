"""A save removes the drafts of dead saves, and of no others."""

import errno
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import hesper_typed as ht
from hesper_typed.io import atomic_write

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX's signals and locks")

WRITER = """
import pathlib, sys
from hesper_typed.io.atomic_write import replacing
with replacing(pathlib.Path(sys.argv[1])) as draft:
    draft.write_text("theirs")
    draft.with_name(".a-librarys-own").touch()
    print(flush=True)
    sys.stdin.read()
"""


def begin_saving(path):
    """A process that is in the middle of a save until its stdin closes."""
    command = [sys.executable, "-c", WRITER, path]
    writer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert writer.stdout.readline()
    return writer


def make_old(path):
    os.utime(path, (time.time() - 2 * 86400,) * 2)


def test_a_killed_save_is_swept_and_a_live_one_is_not_however_old(tmp_path):
    with begin_saving(tmp_path / "live") as live:
        (its_draft,) = tmp_path.iterdir()
        make_old(its_draft)
        with begin_saving(tmp_path / "killed") as killed:
            killed.kill()
        assert len(os.listdir(tmp_path)) == 2
        ht.save(tmp_path / "ours", {})
        assert set(os.listdir(tmp_path)) == {"ours", its_draft.name}
    assert (live.returncode, (tmp_path / "live").read_text()) == (0, "theirs")
    assert sorted(os.listdir(tmp_path)) == ["live", "ours"]


def test_what_has_no_lock_to_trust_is_swept_only_when_old(tmp_path):
    (another_hosts := tmp_path / ".hesper-00000000-0123456789abcdef.tmp").mkdir()
    (first_releases := tmp_path / ".hesper-0123456789abcdef.tmp").touch()
    (users := tmp_path / ".hesper-notes.tmp").mkdir()
    (users / "kept").touch()
    (link := tmp_path / ".hesper-00000000-fedcba9876543210.tmp").symlink_to(users)
    ht.save(tmp_path / "x", {})
    assert len(os.listdir(tmp_path)) == 5
    for path in (another_hosts, first_releases, users):
        make_old(path)
    ht.save(tmp_path / "x", {})
    assert set(os.listdir(tmp_path)) == {"x", users.name, link.name}
    assert os.listdir(users) == ["kept"]


@pytest.mark.parametrize("before", ["_open_lock", "_acquire"])
def test_a_save_survives_a_sweep_that_comes_before_its_lock(tmp_path, monkeypatch, before):
    original = getattr(atomic_write, before)

    def swept_first(*arguments):
        monkeypatch.undo()
        ht.save(tmp_path / "other", {})
        assert os.listdir(tmp_path) == ["other"]
        return original(*arguments)

    monkeypatch.setattr(atomic_write, before, swept_first)
    ht.save(tmp_path / "x", {"x": ht.asarray([1])})
    assert ht.load(tmp_path / "x")["x"].tolist() == [1]
    assert sorted(os.listdir(tmp_path)) == ["other", "x"]


def test_concurrent_saves_to_one_folder_all_succeed(tmp_path):
    def save(number):
        with atomic_write.replacing(tmp_path / str(number % 3)) as draft:
            draft.write_text("whole")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(save, range(60)))
    assert {x.name: x.read_text() for x in tmp_path.iterdir()} == dict.fromkeys("012", "whole")


def test_a_file_system_without_locks_is_saved_to_and_not_swept(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", unsupported)
    with atomic_write.replacing(tmp_path / "first") as draft:
        draft.write_text("whole")
        ht.save(tmp_path / "second", {})
    assert (tmp_path / "first").read_text() == "whole"
    assert sorted(os.listdir(tmp_path)) == ["first", "second"]
