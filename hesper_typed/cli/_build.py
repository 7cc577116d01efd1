"""The child process of one mypy run: `python -m hesper_typed.cli._build REQUEST REPLY`.

It calls `mypy.build` directly, since mypy's command line cannot give a file a module name. That
API is private; tests/cli/test_check.py guards each use.
"""

import json
import os
import sys
from importlib import import_module
from pathlib import Path

from mypy import build, defaults, util
from mypy.errors import CompileError
from mypy.main import process_options
from mypy.modulefinder import BuildSource


def check(arguments: list[str], paths: dict[str, str], strict: bool) -> list[tuple[str, bool]]:
    """mypy's messages, each with whether it ended the run. `paths` has each module's file."""
    _, options = process_options(arguments, require_targets=False)
    codes = import_module("hesper_typed.mypy_plugin.codes").CODES
    optional = [name for name, code in codes.items() if strict and not code.default_enabled]
    for name, path in paths.items():
        # Both options are part of a module's cache key. The codes are set for each module, so that
        # the libraries stay cached. The path keeps a copy of a file from replaying errors that
        # name the original.
        options.per_module_options[name] = {"enable_error_code": optional, "always_true": [path]}
    messages: list[tuple[str, bool]] = []

    def collect(file: str | None, lines: list[str], _is_serious: bool) -> None:
        for line in lines:
            if line.startswith("{"):
                messages.append((line, file is None))
            else:  # A message about the run itself, with no source location.
                print(line, file=sys.stderr)

    sources = [BuildSource(path, name) for name, path in paths.items()]
    try:
        # The project's imports are all among the sources. Giving a library path keeps mypy from
        # searching the working directory too, where a `random.py` would shadow the standard one.
        _results.append(build.build(sources, options, os.devnull, collect))
    except CompileError:
        if not any(is_blocking for _, is_blocking in messages):
            sys.exit(2)
    return messages


# Freeing a build takes longer than a recheck, so it is held until the process ends.
_results: list[build.BuildResult] = []

if __name__ == "__main__":
    sys.setrecursionlimit(defaults.RECURSION_LIMIT)
    request, reply = map(Path, sys.argv[1:])
    messages = check(**json.loads(os.fsdecode(request.read_bytes())))
    reply.write_text(json.dumps(messages), encoding="utf-8")
    for result in _results:
        result.manager.metastore.close()
    util.hard_exit(0)
