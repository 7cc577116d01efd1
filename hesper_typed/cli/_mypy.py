"""Runs mypy with the plugin and no configuration of the user's, for `check` and `shapes`."""

import json
import os
import site
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import hesper_typed

_CONFIGURATION: Final = """\
[mypy]
plugins = hesper_typed.mypy_plugin
allow_redefinition = True
check_untyped_defs = True
disable_error_code = import-untyped

[mypy-hesper_typed.*]
follow_imports = silent

# Optional imports of our dependencies, which take minutes to analyse where they are installed.
[mypy-jax.*,tensorflow.*,torch.*,transformers.*]
follow_imports = skip
follow_imports_for_stubs = True
"""


@dataclass(frozen=True)
class Record:
    """What the plugin knew of one file. `lines` has each line's names and shapes."""

    tensors: int
    known: int
    lines: dict[str, list[tuple[str, str]]]


def run_mypy(
    paths: Sequence[Path], options: Sequence[str] = (), *, quiet: bool = False
) -> tuple[int, list[Record]]:
    """mypy's status, and the records of the files that have tensors. `quiet` prints to stderr."""
    for path in paths:
        if not path.exists():
            raise FileNotFoundError(f"there is no file {str(path)!r}")
        if path.suffix.lower() == ".ipynb":  # mypy would read its JSON as Python, and pass it.
            fix = "run `jupyter nbconvert --to script` on it first"
            raise ValueError(f"{str(path)!r} is a notebook; {fix}")
    with tempfile.TemporaryDirectory() as scratch:
        configuration = Path(scratch, "mypy.ini")
        configuration.write_text(_CONFIGURATION, encoding="utf-8")
        cache = _cache_folder(fallback=Path(scratch))
        command = [sys.executable, "-P", "-m", "mypy", f"--config-file={configuration}"]
        command += [f"--cache-dir={cache}", "--scripts-are-modules", *options]
        # mypy would take a name that starts with `-` or `@` for an option or a list of them.
        command += [
            os.path.join(".", path) if str(path)[0] in "-@" else str(path) for path in paths
        ]
        output = sys.stderr if quiet else sys.stdout
        environment = {
            **os.environ,
            "HESPER_PLUGIN_RECORDS": str(cache / "shapes"),
            # In an ASCII locale, mypy crashes on a name that is not.
            "PYTHONUTF8": "1",
            "PYTHONIOENCODING": f"{output.encoding or 'utf-8'}:backslashreplace",
            **_search_path(),
        }
        status = subprocess.run(
            command, env=environment, stdout=output if quiet else None, check=False
        ).returncode
        return status, _records(paths, cache / "shapes") if status in (0, 1) else []


def _cache_folder(fallback: Path) -> Path:
    """Beside mypy's usual cache, which other options would keep invalidating."""
    root = Path(os.environ.get("MYPY_CACHE_DIR") or ".mypy_cache").absolute()
    try:
        (root / "hesper" / "shapes").mkdir(parents=True, exist_ok=True)
    except OSError:
        (fallback / "shapes").mkdir()
        return fallback
    return root / "hesper"


def _search_path() -> dict[str, str]:
    """mypy cannot see through an editable install."""
    folder = Path(hesper_typed.__file__).parent.parent
    installed = (*site.getsitepackages(), site.getusersitepackages())
    if any(folder.resolve() == Path(place).resolve() for place in installed):
        return {}
    return {"MYPYPATH": os.pathsep.join(filter(None, [os.environ.get("MYPYPATH"), str(folder)]))}


def _records(paths: Sequence[Path], folder: Path) -> list[Record]:
    from mypy.find_sources import create_source_list
    from mypy.options import Options

    options = Options()
    options.scripts_are_modules = True
    sources = create_source_list([str(path) for path in paths], options)
    files = (folder / f"{source.module}.json" for source in sources)
    return [Record(**json.loads(file.read_bytes())) for file in files if file.exists()]
