"""Seeded programs, whose shapes and mistakes mypy, the runtime and NumPy have to agree on.

mypy is made to say what it knows of a tensor by assigning that to a local of an absurd rank.
"""

import os
import re
import subprocess
import sys
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

from hesper_typed.shapes.errors import RULE_ERRORS
from hesper_typed.shapes.pattern import parse
from hesper_typed.shapes.shape import Shape
from hesper_typed.shapes.size import Size
from tests.tensor.ops.calls import ARGUMENTS, Draw, draw_call

ROOT = Path(__file__).parents[2]
ROUNDS = int(os.environ.get("HESPER_TEST_ROUNDS", "3"))

# Primes, so that a product of them can be written in names again.
NAMES = {7: "n", 11: "m", 13: "k"}
DTYPES = {"float32": "Float32", "int32": "Int32", "bool": "Bool"}
OPERATIONS = [name for name in ARGUMENTS if name not in ("nonzero", "unique_values")]
TAKE_A_SHAPE = ("reshape", "Tensor.reshape", "broadcast_to")
OPERATORS = {"Tensor.__sub__": "{0} - {1}", "Tensor.__rmul__": "{1} * {0}"}
HEADER = """\
from jaxtyping import Bool, Float32, Int32, Shaped
import hesper_typed as ht
from hesper_typed import Tensor
"""


class NamedDraw(Draw):
    """Keeps to what a checker may assume of names: they are larger than the literals."""

    def __init__(self, seed):
        super().__init__(seed, sizes=(1, 2, 4, *NAMES, *NAMES), slips=0)

    def slice(self, size):
        return super().slice(min(size, 2))


@dataclass
class Program:
    """A function. Each line has its result's shape, the runtime's message, or None."""

    is_named: bool
    parameters: list = field(default_factory=list)
    variables: list = field(default_factory=list)
    lines: list = field(default_factory=list)

    def size(self, value):
        factors = []
        for prime, name in NAMES.items():
            while self.is_named and value > 0 and value % prime == 0:
                factors, value = [*factors, name], value // prime
        return "*".join(factors + [str(value)] * (value != 1 or not factors))

    def variable(self, array):
        for known, name in self.variables:
            if known is array:
                return name
        name, shape = f"x{len(self.parameters)}", " ".join(map(self.size, array.shape))
        self.parameters.append(f'{name}: {DTYPES[array.dtype.name]}[Tensor, "{shape}"]')
        self.variables.append((array, name))
        return name

    def spell(self, value, is_size=False):
        if isinstance(value, np.ndarray):
            return self.variable(value)
        if isinstance(value, tuple | list):
            items = "".join(f"{self.spell(item, is_size)}, " for item in value)
            return f"({items})" if isinstance(value, tuple) else f"[{items}]"
        if isinstance(value, slice):
            return ":".join(
                "" if n is None else str(n) for n in (value.start, value.stop, value.step)
            )
        return self.size(value) if is_size else "..." if value is ... else repr(value)

    def expression(self, call):
        first, *rest = (self.spell(value, call.name in TAKE_A_SHAPE) for value in call.arguments)
        rest += [f"{word}={self.spell(value)}" for word, value in call.keywords.items()]
        owner, _, member = call.name.rpartition(".")
        if call.name in OPERATORS:
            return OPERATORS[call.name].format(first, *rest)
        if member in ("__getitem__", "__setitem__"):
            return f"{first}[{rest[0][1:-1] or '()'}]" + "".join(
                f" = {value}" for value in rest[1:]
            )
        if member in ("T", "mT"):
            return f"{first}.{member}"
        callee, arguments = (f"{first}.", rest) if owner else ("ht.", [first, *rest])
        return f"{callee}{member}({', '.join(arguments)})"

    def add(self, call):
        """Appends a call, and gives an array to go on from if there is one."""
        name = f"v{len(self.lines)}"
        try:
            result = call.on_tensors()
        except RULE_ERRORS as mistake:
            if not self.is_named and not _depends_on_data(call):
                self.lines.append((self.expression(call), str(mistake)))
            return None
        expected, text = call.on_arrays(), self.expression(call)
        if call.name == "Tensor.__setitem__":
            self.lines.append((text, None))
            return None
        if isinstance(result, tuple):
            if not result:
                return None
            result, expected, text = result[-1], expected[-1], f"{text}[-1]"
        assert result.shape == expected.shape, call
        probe = f'probe_{name}: Shaped[Tensor, "{" ".join("1" * 20)}"] = {name}'
        self.lines += [(f"{name} = {text}", None), (probe, expected.shape)]
        array = np.array(expected, result.dtype.value)
        self.variables.append((array, name))
        return None if _depends_on_data(call) else array


def _depends_on_data(call):
    is_indexing = call.name.startswith(("Tensor.__get", "Tensor.__set"))
    entries = call.arguments[1] if is_indexing else ()
    return any(isinstance(entry, np.ndarray) and entry.dtype == bool for entry in entries)


def _programs():
    """Chains of calls on literal sizes, mistakes included, and single calls on named ones."""
    literal, named = Draw(0, sizes=(1, 2, 2, 3, 4, 6)), NamedDraw(0)
    for name in OPERATIONS * ROUNDS:
        for draw, steps in [(literal, [name, *literal.sample(OPERATIONS, 2)]), (named, [name])]:
            program = Program(draw is named)
            x = draw.array((*draw.shape(2), draw.size()))
            for step in steps:
                if x is not None and x.ndim and 0 < x.size < 5000 and x.dtype == np.float32:
                    x = program.add(draw_call(draw, step, x))
            yield program


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    """Each line, with its program, what is expected of it, and mypy's errors on it."""
    lines = [(None, line, None) for line in HEADER.splitlines()]
    with warnings.catch_warnings(action="ignore"):
        for number, program in enumerate(_programs()):
            parameters = ", ".join([*program.parameters, *(f"{n}: int" for n in NAMES.values())])
            lines.append((None, f"def program_{number}({parameters}) -> None:", None))
            lines += [
                (program, f"    {text}", want) for text, want in [("pass", None), *program.lines]
            ]
    folder = tmp_path_factory.mktemp("generated")
    (folder / "programs.py").write_text("\n".join(text for _, text, _ in lines))
    (folder / "mypy.ini").write_text("[mypy]\nplugins = hesper_typed.mypy_plugin\n")
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "programs.py"]
    environment = os.environ | {"MYPYPATH": str(ROOT)}
    run = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert not run.stderr
    errors = {}
    for number, message in re.findall(r"^programs.py:(\d+): error: (.*)", run.stdout, re.M):
        errors.setdefault(int(number), []).append(message)
    return [(*line, errors.get(number, [])) for number, line in enumerate(lines, start=1)]


def test_right_lines_have_no_error(verdicts):
    assert [(text, errors) for _, text, want, errors in verdicts if want is None and errors] == []


def test_mistakes_get_the_runtimes_words(verdicts):
    mistakes = [verdict[1:] for verdict in verdicts if isinstance(verdict[2], str)]
    assert len(mistakes) > 5 * ROUNDS
    for text, message, errors in mistakes:
        assert [error.rpartition("  [")[0] for error in errors] == [message], text


def test_shapes_are_numpys(verdicts):
    values = {name: Size.of(prime) for prime, name in NAMES.items()}
    known = []
    for at, (program, _, shape, errors) in enumerate(verdicts):
        if isinstance(shape, tuple):
            context = verdicts[at - 1][1], program.parameters, errors
            said = re.search(r'got "([^"]*)"', errors[0])[1] if errors else "..."
            found = parse(said).shape.substitute(values, {})
            assert not found.differs_from(Shape(shape)), context
            known.append(found.is_known)
    assert sum(known) > 0.95 * len(known) > 100
