"""The edits behind the recall figures, and how they are sampled."""

import random

import pytest

from benchmarks.mutants import all_mutants, choose_mutants

PROGRAM = """
def f(x, rows, cols):
    return x.reshape(rows, cols).sum(axis=0, keepdims=True)[1:].T

def main():
    f(ht.zeros((3, 5)).T, 3, 5)
"""


@pytest.mark.parametrize(
    ("kind", "line", "expected"),
    [
        (
            "axis",
            "x.sum(axis=0).squeeze(-1)",
            {"x.sum(axis=1).squeeze(-1)", "x.sum(axis=0).squeeze(-2)"},
        ),
        ("ctor-size", "ht.zeros((n + 1,))", {"ht.zeros((2 * (n + 1),))"}),
        ("drop-astype", "é + x.astype(t)", {"é + (x)"}),
        ("drop-keepdims", "x.max(keepdims=True)", {"x.max(keepdims=False)"}),
        ("drop-transpose", "x.swapaxes(1, 2) + y.mT", {"(x) + y.mT", "x.swapaxes(1, 2) + y"}),
        ("pattern", "einsum('ij->i', x)", {"einsum('ji->i', x)"}),
        ("pattern", "reduce(x, 'n dim -> n')", {"reduce(x, 'dim n -> n')"}),
        ("size-name", "Norm(a, b, eps)", {"Norm(a, a, eps)", "Norm(b, b, eps)"}),
        ("slice", "x[:n]", {"x[:n + 1]", "x[:n - 1]"}),
        ("swap-args", "g(a, b, b, 'c') + max(a, b)", {"g(b, a, b, 'c') + max(a, b)"}),
        ("swap-args", "a @ b", {"((b) @ (a))"}),
    ],
)
def test_each_kind_of_edit(kind, line, expected):
    mutants = all_mutants("f.py", f"def f():\n    {line}\n")
    assert {mutant.edited_line for mutant in mutants if mutant.kind == kind} == expected


def test_main_is_left_alone():
    assert {mutant.line for mutant in all_mutants("f.py", PROGRAM)} == {3}


def test_a_sample_is_repeatable_and_takes_the_kinds_in_turn():
    first, again = (choose_mutants({"f.py": PROGRAM}, 7, random.Random(0)) for _ in range(2))
    assert first == again
    assert len({mutant.source for mutant in first}) == 7
    kinds = ["axis", "drop-keepdims", "drop-transpose", "size-name", "slice", "swap-args"]
    assert [mutant.kind for mutant in first] == [*kinds, "size-name"]
