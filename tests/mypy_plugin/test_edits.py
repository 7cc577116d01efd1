"""An edit to one file changes the errors of those that use it, in each of mypy's modes."""

import os

import pytest

from tests.mypy_plugin.harness import Checker

HEADER = (
    "from jaxtyping import Float\nimport hesper_typed as ht\nfrom hesper_typed import Tensor, nn\n"
)
FILES = {
    "settings.py": """
from dataclasses import dataclass
ROWS = 2
@dataclass(frozen=True)
class Config:
    d: int = 8
    heads: int = 2
    @property
    def wide(self) -> int:
        return 2 * self.d
""",
    "layers.py": f"""{HEADER}
from settings import Config
Rows = Float[Tensor, "b d"]
def head(d: int) -> nn.Linear:
    return nn.Linear(d, 3)
class Guard(nn.Module):
    def __init__(self, config: Config) -> None:
        assert config.d % config.heads == 0
class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        self.guard = Guard(config)
        self.up = nn.Linear(config.d, config.wide)
    def __call__(self, x: Rows) -> Float[Tensor, "b _"]:
        return x
""",
    "model.py": """
from layers import Block as Block, head as head
from settings import ROWS as ROWS, Config as Config
""",
    "main.py": """
import hesper_typed as ht
import model
def main() -> None:
    block = model.Block(model.Config())
    block(ht.ones((model.ROWS, 8)))
    block.up(ht.ones((2, 8))) + ht.ones((model.ROWS, 16))
    model.head(4)(ht.ones((4,))) + ht.ones((3,))
""",
}
# The file, its edit, and the lines of main.py that are then wrong.
EDITS = [
    ("settings.py", "ROWS = 2", "ROWS = 5", {7}),
    ("settings.py", "heads: int = 2", "heads: int = 3", {5}),
    ("settings.py", "2 * self.d", "3 * self.d", {7}),
    ("layers.py", '"b d"', '"b 2*d"', {6}),
    ("layers.py", "nn.Linear(d, 3)", "nn.Linear(d, 4)", {8}),
    ("layers.py", "config.heads == 0", "config.heads == 1", {5}),
    ("main.py", "(3,)", "(4,)", {8}),
]


class Project:
    def __init__(self, folder):
        self.folder, self.clock = folder.resolve(), 1_000_000_000
        self.checker = Checker(self.folder / "mypy", base=self.folder)
        for name, source in FILES.items():
            self.write(name, source)

    def write(self, name, source):
        """mypy takes a file of the same size and second for unchanged."""
        self.clock += 10
        (self.folder / name).write_text(source)
        os.utime(self.folder / name, (self.clock, self.clock))

    def follow_edits(self, check, edits=EDITS):
        def wrong_lines():
            main = self.folder / "main.py"
            return {error.line for error in check([main]).errors.get(main, [])}

        assert wrong_lines() == set()
        for name, old, new, lines in edits:
            self.write(name, FILES[name].replace(old, new))
            assert wrong_lines() == lines, new
            self.write(name, FILES[name])
        assert wrong_lines() == set()


def test_with_the_cache_and_as_an_installed_package(tmp_path):
    """mypy drops most function bodies of the files whose errors it does not report."""
    project = Project(tmp_path)
    project.follow_edits(lambda files: project.checker.check(files, "--follow-imports=silent"))


@pytest.mark.full
def test_with_parallel_workers(tmp_path):
    project = Project(tmp_path)
    project.follow_edits(lambda files: project.checker.check(files, "-n", "2"), EDITS[1:5])


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("daemon"))
    # The daemon cannot follow imports silently.
    configuration = project.checker.folder / "mypy.ini"
    configuration.write_text(
        configuration.read_text().replace("follow_imports = silent", "ignore_errors = True")
    )
    yield project
    project.checker.stop_daemon()


def test_with_the_daemon(daemon):
    daemon.follow_edits(daemon.checker.check_with_daemon)


def test_the_daemon_follows_a_file_that_comes_changes_and_goes(daemon):
    def errors():
        main = daemon.folder / "main.py"
        return [(e.line, e.code) for e in daemon.checker.check_with_daemon([main]).errors[main]]

    assert errors() == []
    daemon.write("widths.py", "def outputs() -> int:\n    return 4\n")
    daemon.write(
        "layers.py", "import widths\n" + FILES["layers.py"].replace("3", "widths.outputs()")
    )
    assert errors() == [(8, "shape")]
    daemon.write("widths.py", "def outputs() -> int:\n    return 3\n")
    assert errors() == []
    daemon.write("widths.py", "def outputs() -> int:\n    return 5\n")
    assert errors() == [(8, "shape")]
    (daemon.folder / "widths.py").unlink()
    daemon.write("layers.py", FILES["layers.py"])
    assert errors() == []


def test_the_daemon_checks_a_file_once_it_imports_tensors(daemon):
    """`main.py` stays in the build, since the daemon takes minutes to add NumPy to one."""
    script, main = daemon.folder / "script.py", daemon.folder / "main.py"
    for source, codes in [
        ("x = 1\n", []),
        ("import hesper_typed as ht\nx = ht.ones((2,)) + ht.ones((3,))\n", ["shape"]),
        ("import hesper_typed as ht\nx = ht.ones((3,)) + ht.ones((3,))\n", []),
    ]:
        daemon.write(script.name, source)
        found = daemon.checker.check_with_daemon([main, script]).errors[script]
        assert [error.code for error in found] == codes
