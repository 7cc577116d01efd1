"""The first release, from git's history, for a child process to import in place of this tree."""

import subprocess
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

COMMIT: Final = "713ce6a"
ROOT: Final = Path(__file__).parents[1]


class UnavailableError(Exception):
    """This is not a clone with the whole history."""


@contextmanager
def import_path() -> Iterator[Path]:
    """A folder for `PYTHONPATH`, with the release laid out as it is installed."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        archive = folder / "release.zip"
        command = ["git", "archive", f"--output={archive}", COMMIT, "hesper_typed", "kernels"]
        try:
            subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError):
            raise UnavailableError(f"git cannot find commit {COMMIT} here") from None
        with zipfile.ZipFile(archive) as files:
            files.extractall(folder)
        (folder / "kernels").rename(folder / "hesper_typed" / "kernels")
        yield folder
