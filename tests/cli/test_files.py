"""Which files of a folder `hesper check` takes."""

import shutil
import subprocess

import pytest

from hesper_typed.cli._files import files_in

IGNORING = {
    ".gitignore": "runs/\n/top.py\n*_pb2.py\ndata/*\n!data/load.py\nbroken\\\n[z-a]\n",
    "a/.gitignore": "old/\n!kept_pb2.py\n",
    "only/.gitignore": "*\n!*/\n!keep.py\n",
}
IGNORED = "top.py runs/x.py a/runs/x.py a/old/x.py a/x_pb2.py data/x.py only/x.py only/b/x.py"
KEPT = "a/kept_pb2.py a/top.py data/load.py old/x.py only/b/keep.py"


@pytest.fixture
def found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def find(names, folder=".", excludes=(), texts=None):
        for name, text in (dict.fromkeys(names.split(), "") | (texts or {})).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        files = files_in(tmp_path / folder, excludes)
        return " ".join(sorted(file.relative_to(tmp_path).as_posix() for file in files))

    return find


def test_environments_and_output_are_skipped(found):
    skipped = """gpu/pyvenv.cfg gpu/bin/x.py ml/conda-meta/history ml/lib/x.py node_modules/x.py
        build/lib/x.py sub/dist/x.py .tox/x.py notes.txt typed.py"""
    kept = "env/cartpole.py pkg/build/__init__.py typed.pyi"
    assert found(f"{skipped} {kept}") == kept


def test_ignore_files_are_read_without_a_repository(found):
    assert found(f"{IGNORED} {KEPT}", texts=IGNORING) == KEPT


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_git_ignores_the_same_files(found, tmp_path, monkeypatch):
    subprocess.run(["git", "init", "-q"], check=True)
    ours = found(f"{IGNORED} {KEPT} a/mine.py", texts=IGNORING | {".git/info/exclude": "mine.py"})
    command = ["git", "-c", "core.excludesFile=", "ls-files", "-o", "--exclude-standard", "*.py"]
    assert ours.split() == subprocess.check_output(command, text=True).split()
    monkeypatch.chdir(tmp_path / "a")
    assert found("", "a") == "a/kept_pb2.py a/top.py"


def test_a_named_folder_is_searched_though_it_would_be_skipped(found):
    assert found("runs/a/x.py", "runs/a", texts=IGNORING) == "runs/a/x.py"
    assert found("build/x.py", "build") == "build/x.py"


@pytest.mark.parametrize(
    ("pattern", "left"),
    [
        ("old", "a/x_test.py golden.py"),
        ("./old", "a/old/x.py a/x_test.py golden.py"),
        ("a/old/", "a/x_test.py golden.py old/x.py"),
        ("*_test.py", "a/old/x.py golden.py old/x.py"),
    ],
)
def test_excludes_are_patterns_as_in_gitignore(found, pattern, left):
    assert found("old/x.py a/old/x.py a/x_test.py golden.py", excludes=[pattern]) == left


def test_a_malformed_exclude_is_refused(found):
    with pytest.raises(ValueError, match="--exclude takes a pattern"):
        found("a.py", excludes=["[z-a]"])


def test_links_lead_to_each_folder_once(found, tmp_path):
    found("real/x.py")
    (tmp_path / "latest").symlink_to("real")
    (tmp_path / "real" / "loop").symlink_to("..")
    (tmp_path / "gone.py").symlink_to("absent.py")
    assert found("") == "real/x.py"
