"""Times mypy with and without the plugin: `python -m benchmarks.checker`.

The code is copies of the programs in typecheck_cases/must_pass/programs. Each run follows an edit
to every file, with the library in mypy's cache. Times are the least CPU seconds of a few runs.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Final

ROOT: Final = Path(__file__).parent.parent
PROGRAMS: Final = sorted((ROOT / "typecheck_cases" / "must_pass" / "programs").glob("*.py"))
COPIES: Final = (1, 10)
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


def seconds_to_recheck(folder: Path, copies: int, name: str, edit: int) -> float:
    files = []
    for copy in range(copies):
        for program in PROGRAMS:
            files.append(folder / f"{program.stem}_{copy}.py")
            files[-1].write_bytes(program.read_bytes() + b"#" * edit + b"\n")
    command = [sys.executable, "-m", "mypy", f"--config-file={name}.ini", f"--cache-dir={name}"]
    environment = os.environ | {"MYPYPATH": str(ROOT)}
    before = os.times()
    subprocess.run([*command, *files], cwd=folder, env=environment, check=True, capture_output=True)
    after = os.times()
    return (
        after.children_user + after.children_system - before.children_user - before.children_system
    )


def main() -> None:
    lines = sum(program.read_bytes().count(b"\n") for program in PROGRAMS)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, plugins in [("plain", ""), ("plugin", "plugins = hesper_typed.mypy_plugin")]:
            (folder / f"{name}.ini").write_text(CONFIGURATION.format(plugins=plugins))
            seconds_to_recheck(folder, 1, name, edit=0)
        print(f"{'lines':>6} {'plain':>8} {'plugin':>8} {'ratio':>6}")
        with_plugin = []
        for copies in COPIES:
            runs = [
                [
                    seconds_to_recheck(folder, copies, name, copies + edit * 100)
                    for name in ("plain", "plugin")
                ]
                for edit in range(RUNS)
            ]
            plain, plugin = map(min, zip(*runs, strict=True))
            with_plugin.append(plugin)
            print(f"{copies * lines:6} {plain:7.2f}s {plugin:7.2f}s {plugin / plain:6.2f}")
        print(
            f"{COPIES[1]} times the code takes {with_plugin[1] / with_plugin[0]:.1f} times as long"
        )


if __name__ == "__main__":
    main()
