"""Object graphs with 2**40 paths are checked, and the mistakes beside them are still found."""

import re
import textwrap

import pytest

from tests.mypy_plugin.harness import Checker

DEPTH = 40
HEADER = """\
import copy
from typing import Any
import hesper_typed as ht
from hesper_typed import Tensor, nn
class Node(nn.Module):
    def __init__(self, left: Any = None, right: Any = None) -> None:
        self.left, self.right, self.head = left, right, nn.Linear(3, 5)
    def __call__(self, x: Tensor) -> Tensor:
        return x if self.left is None else self.left(x) + self.right(x)
"""


def levels(template, order=range(1, DEPTH + 1)):
    """The template for each level `{i}`, which lies above level `{j}`."""
    return "".join(template.format(i=i, j=i - 1) + "\n" for i in order)


DOWNWARDS = range(DEPTH, 0, -1)
BODIES = {
    "arguments": levels("v{i} = Node(v{j}, v{j})"),
    "called": levels("v{i} = Node(v{j}, v{j})") + f"v{DEPTH}(ht.ones((2, 3)))\n",
    "tuples": levels("v{i} = (v{j}, v{j})"),
    "dicts": levels("v{i} = dict(a=v{j}, b=[v{j}])"),
    "closures": "w0 = v0\n"
    + levels("def v{i}() -> Any: return v{j}, w{j}\ndef w{i}() -> Any: return w{j}, v{j}"),
    "branches": levels("v{i} = Node(v{j}, v{j}) if flag else Node(v{j}, Node(v{j}))"),
    "assigned": levels("v{i} = Node()") + levels("v{i}.left = v{i}.right = v{j}", DOWNWARDS),
    "appended": levels("v{i}: Any = []") + levels("v{i} += [v{j}, v{j}]", DOWNWARDS),
    "cycles": levels("v{i} = Node()")
    + levels("v{i}.left = [" + levels("v{i}, ", range(DEPTH, 28, -1)).replace("\n", "") + "]"),
    "dense": "layers = [v0]\n" + levels("v{i} = Node(list(layers)); layers.append(v{i})"),
    "looped": "for _ in range(len(v0.left)):\n    v0 = Node(v0, v0)\n"
    + levels("v{i} = copy.deepcopy(Node(v{j}, [v{j}]))"),
}


def program(name):
    body = f"v0 = Node()\n{BODIES[name]}Node(v{DEPTH}, v{DEPTH}).head(ht.ones((2, 4)))"
    # The values are `Any` to mypy, whose own types would otherwise double at each level.
    body = re.sub(r"^(v\d+) =", r"\1: Any =", body, flags=re.MULTILINE)
    return f"{HEADER}def main(flag: bool) -> None:\n{textwrap.indent(body, '    ')}\n"


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharing").resolve()
    paths = {name: folder / f"{name}.py" for name in BODIES}
    for name, path in paths.items():
        path.write_text(program(name), encoding="utf-8")
    found = Checker(folder / "mypy", base=folder).check(list(paths.values())).errors
    return {name: found[path] for name, path in paths.items()}


@pytest.mark.parametrize("name", BODIES)
def test_the_mistake_on_the_last_line_is_the_only_one(name, errors):
    ours = [error for error in errors[name] if error.code.startswith(("shape", "dtype"))]
    assert [error.line for error in ours] == [program(name).count("\n")]
    assert "3, not 4" in ours[0].text
