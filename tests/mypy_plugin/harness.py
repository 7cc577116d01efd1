"""Runs mypy on programs, and compares what it finds with their `# error:` and `# shape:` lines."""

import io
import json
import os
import re
import subprocess
import sys
import tokenize
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
CONFIGURATION = """\
[mypy]
{plugins}
strict = True
allow_redefinition = True
explicit_package_bases = True

# As for an installed package.
[mypy-hesper_typed.*]
follow_imports = silent

[mypy-torch.*,transformers.*]
follow_imports = skip
follow_imports_for_stubs = True
"""
MESSAGE = re.compile(r"(.+?):(\d+): (?:error: (.*?)  \[([a-z-]+)\]|note: (Revealed shape.*))$")
EXPECTED_ERROR = re.compile(r"# (?:error: (.*?) *\[([a-z-]+)\]|note: (.*))$")
EXPECTED_SHAPE = re.compile(r"# shape: (.*?)\s*(?:#.*)?$")
DTYPES = r"(?:float32|float16|int32|uint32|bool|floating|integer|numeric|any dtype)"


@dataclass(frozen=True)
class Message:
    line: int
    text: str
    code: str


@dataclass
class Findings:
    """By resolved path: the errors, and each line's `(name, shape)` pairs."""

    errors: dict[Path, list[Message]]
    shapes: dict[Path, dict[int, list[tuple[str, str]]]]


class Checker:
    """mypy with its own cache in `folder`, run from `base`, where the programs' packages start."""

    def __init__(self, folder, base=ROOT, *, plugin=True):
        self.folder, self.base = folder, base
        (folder / "shapes").mkdir(parents=True, exist_ok=True)
        plugins = "plugins = hesper_typed.mypy_plugin" if plugin else ""
        (folder / "mypy.ini").write_text(CONFIGURATION.format(plugins=plugins))
        self.options = [f"--config-file={folder / 'mypy.ini'}", f"--cache-dir={folder / 'cache'}"]

    def check(self, files, *options):
        return self._findings(files, self._run("mypy", *self.options, *options, *files))

    def check_with_daemon(self, files):
        return self._findings(files, self._daemon("run", "--", *self.options, *files))

    def stop_daemon(self):
        self._daemon("kill")

    def _daemon(self, *arguments):
        return self._run("mypy.dmypy", f"--status-file={self.folder / 'daemon.json'}", *arguments)

    def _run(self, module, *arguments):
        environment = os.environ | {
            "HESPER_PLUGIN_RAISE": "1",
            "HESPER_PLUGIN_RECORDS": str(self.folder / "shapes"),
            "MYPYPATH": os.pathsep.join(map(str, dict.fromkeys([self.base, ROOT]))),
        }
        command = [sys.executable, "-m", module, *map(str, arguments)]
        done = subprocess.run(
            command,
            cwd=self.base,
            env=environment,
            capture_output=True,
            encoding="utf-8",
            timeout=900,
        )
        assert done.returncode in (0, 1) and not done.stderr, done.stdout[-3000:] + done.stderr
        return done.stdout

    def _findings(self, files, output):
        errors = defaultdict(list)
        for match in filter(None, map(MESSAGE.match, output.splitlines())):
            path, line, text, code, note = match.groups()
            errors[(self.base / path).resolve()].append(
                Message(int(line), text or note, code or "note")
            )
        shapes = {}
        for file in files:
            module = ".".join(file.relative_to(self.base).with_suffix("").parts)
            record = self.folder / "shapes" / f"{module}.json"
            lines = json.loads(record.read_bytes())["lines"] if record.exists() else {}
            shapes[file.resolve()] = {int(line): rows for line, rows in lines.items()}
        return Findings(errors, shapes)


def comments(source):
    """Each comment with the line that it is about: its own, or the next if it stands alone."""
    waiting = []
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT:
            if token.line.lstrip().startswith("#"):
                waiting.append(token.string)
            else:
                yield token.start[0], token.string
        elif token.string.strip():
            yield from ((token.start[0], comment) for comment in waiting)
            waiting = []


def expected_errors(source):
    found = ((line, EXPECTED_ERROR.search(comment)) for line, comment in comments(source))
    return [Message(line, m[1] or m[3] or "", m[2] or "note") for line, m in found if m]


def differences(path, findings):
    """How the findings for a file depart from its comments."""
    source = path.read_text(encoding="utf-8")
    unmatched = list(findings.errors.get(path.resolve(), []))
    problems = []
    for wanted in expected_errors(source):
        pattern = ".*".join(map(re.escape, wanted.text.split("...")))
        same_place = (m for m in unmatched if (m.line, m.code) == (wanted.line, wanted.code))
        if match := next((m for m in same_place if re.search(pattern, m.text)), None):
            unmatched.remove(match)
        else:
            problems.append((wanted.line, f"missing: {wanted.text} [{wanted.code}]"))
    problems += [(m.line, f"unexpected: {m.text} [{m.code}]") for m in unmatched]
    for line, comment in comments(source):
        if wanted := EXPECTED_SHAPE.search(comment):
            found = [shape for _, shape in findings.shapes[path.resolve()].get(line, [])]
            if not found or not all(_is_shape(shape, wanted[1]) for shape in found):
                problems.append((line, f"the shape is {found}, not {wanted[1]}"))
    return [f"{path.name}:{line}: {problem}" for line, problem in sorted(problems)]


def _is_shape(shown, wanted):
    """`wanted` is `b d`, `float32 b d`, `()`, or a container as `hesper shapes` prints it."""
    if '"' in wanted:
        return wanted in (shown, re.sub(f"{DTYPES} ", "", shown))
    dtype, axes = re.fullmatch(f"(?:({DTYPES})(?: |$))?(.*)", wanted).groups()
    found_dtype, _, found_axes = shown.partition(' "')
    return found_axes == f'{"" if axes == "()" else axes}"' and dtype in (None, found_dtype)
