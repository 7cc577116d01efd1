"""Times mypy with and without the plugin: `python -m benchmarks.checker`.

The code is copies of the programs in typecheck_cases/must_pass/programs. Each run follows an edit
to some of the files, with the rest in mypy's cache. Times are the least CPU seconds of a few runs.
"""

import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Final

ROOT: Final = Path(__file__).parent.parent
PROGRAMS: Final = sorted((ROOT / "typecheck_cases" / "must_pass" / "programs").glob("*.py"))
CASES: Final = ((1, 1), (10, 1), (10, 10))
"""How many copies are checked, and how many of them have been edited."""
RUNS: Final = 3
CONFIGURATION: Final = """\
[mypy]
{plugins}
strict = True
allow_redefinition = True
[mypy-hesper_typed.*]
follow_imports = silent
[mypy-torch.*,transformers.*]
follow_imports = skip
follow_imports_for_stubs = True
"""
_edits = itertools.count(1)


def seconds_to_recheck(folder: Path, copies: int, edited: int, name: str) -> float:
    files, edit = [], b"#" * next(_edits) + b"\n"
    for copy in range(copies):
        for program in PROGRAMS:
            files.append(folder / f"{program.stem}_{copy}.py")
            files[-1].write_bytes(program.read_bytes() + (edit if copy < edited else b""))
    command = [sys.executable, "-m", "mypy", f"--config-file={name}.ini", f"--cache-dir={name}"]
    # An installed package is compiled to bytecode once, and so is a checkout here.
    environment = os.environ | {
        "MYPYPATH": str(ROOT),
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
    }
    before = os.times()
    subprocess.run([*command, *files], cwd=folder, env=environment, check=True, capture_output=True)
    after = os.times()
    return (
        after.children_user + after.children_system - before.children_user - before.children_system
    )


def main() -> None:
    lines = sum(program.read_bytes().count(b"\n") for program in PROGRAMS)
    with tempfile.TemporaryDirectory() as scratch:
        folder, plugins = (
            Path(scratch),
            {"plain": "", "plugin": "plugins = hesper_typed.mypy_plugin"},
        )
        for name, line in plugins.items():
            (folder / f"{name}.ini").write_text(CONFIGURATION.format(plugins=line))
        print(f"{'lines':>6} {'edited':>6} {'plain':>8} {'plugin':>8} {'ratio':>6}")
        with_plugin = []
        for copies, edited in CASES:
            # The first run fills the cache, and so is never the least.
            runs = [
                [seconds_to_recheck(folder, copies, edited, name) for name in plugins]
                for _ in range(1 + RUNS)
            ]
            plain, plugin = map(min, zip(*runs, strict=True))
            with_plugin.append(plugin)
            times = f"{plain:7.2f}s {plugin:7.2f}s {plugin / plain:6.2f}"
            print(f"{copies * lines:6} {edited * lines:6} {times}")
        print(f"Ten times the code takes {with_plugin[-1] / with_plugin[0]:.1f} times as long")


if __name__ == "__main__":
    main()
