import random

import pytest

from hesper_typed.shapes.pattern import parse
from hesper_typed.shapes.size import UNKNOWN, Size


def size(text):
    return parse(text).shape[0]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("heads*(d//heads)", "d"),
        ("(h-1)//2+1", "h//2"),
        ("(h+1)//2", "h//2"),
        ("(h-1)//s+1", "h//s"),
        ("(t+chunk-1)//chunk", "t//chunk"),
        ("heads*(64//heads)", "64"),
        ("h*w//s//s", "(h//s)*(w//s)"),
        ("b*(past+t)*e//(past+t)", "b*e"),
        ("t+2*(k//2)-k+1", "t"),
        ("t+2*((k-1)//2)-k+1", "t"),
        ("(h+2*(k//2)-k)//s+1", "h//s"),
        ("heads*((d+64)//heads)", "d+64"),
        ("min(n,m)", "n"),
        ("_", "3"),
    ],
)
def test_sizes_that_may_be_equal(a, b):
    assert not size(a).differs_from(size(b))


@pytest.mark.parametrize(
    ("a", "b"),
    [("n", "m"), ("n", "1"), ("n", "64"), ("e", "d//heads"), ("t-1", "t"), ("(h-1)//2", "h//2")],
)
def test_sizes_that_differ(a, b):
    assert size(a).differs_from(size(b))


def test_a_fresh_size_cancels_and_differs_from_nothing():
    start, t = Size.fresh(), Size.named("t")
    assert (start + t) - start == t
    assert not (start + 1).differs_from(start)


def test_a_quotient_is_in_lowest_terms():
    assert str(size("b*t*d//(b*t*heads)")) == "d//heads"


def test_a_huge_expression_becomes_unknown():
    assert size("((a+b+c+d)**64)**64") == UNKNOWN


def expression(rng, depth):
    if depth == 0:
        return rng.choice(["a", "b", "c", "1", "2", "3", "7"])
    sign = rng.choice(["+", "-", "*", "//", "%"])
    return f"({expression(rng, depth - 1)}{sign}{expression(rng, rng.randrange(depth))})"


def test_substituted_sizes_and_their_printed_forms_agree_with_python():
    rng = random.Random(0)
    for _ in range(500):
        text = expression(rng, 3)
        values = {name: rng.randrange(1, 30) for name in "abc"}
        try:
            expected = eval(text, values.copy())
        except ZeroDivisionError:
            continue
        sizes = {name: Size.of(value) for name, value in values.items()}
        assert size(text).substitute(sizes).value == expected, text
        assert eval(str(size(text)), values.copy()) == expected, text


def test_nested_divisions_stay_exact_at_any_sign():
    rng = random.Random(1)
    for _ in range(500):
        text = "a"
        for _ in range(rng.randint(2, 4)):
            scale, divisor = rng.choice([1, 1, 1, 2, -1]), rng.choice([2, 3, 4, -2])
            text = f"({scale}*({text})+{rng.randint(-9, 9)})//{divisor}"
        for a in rng.sample(range(-200, 200), 4):
            assert size(text).substitute({"a": Size.of(a)}).value == eval(text, {"a": a}), text


@pytest.mark.parametrize("text", ["100-t", "1-t", "s-t", "(k-1)//2-k//2", "-(t//2)", "0", "_"])
def test_sizes_that_need_not_be_negative(text):
    assert not size(text).is_negative


@pytest.mark.parametrize("text", ["-1", "-t", "-t-1", "1-2*t", "-s*t"])
def test_negative_sizes(text):
    assert size(text).is_negative
