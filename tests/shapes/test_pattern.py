import random

import pytest

from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.pattern import MAX_LENGTH, Attribute, Item, Length, brace_path, parse
from hesper_typed.shapes.size import Size

PIECES = [
    *"abn_0129+-*/%(){}#=,. ",
    "//",
    "**",
    "...",
    "min(",
    "max(",
    "self.",
    "len(",
    "[0]",
    "é",
    "²",
    "\n",
    "\0",
]


def expression(rng, depth):
    if depth == 0 or rng.random() < 0.25:
        return rng.choice(["a", "b", "1", "2", "3", "7"])
    left, right = expression(rng, depth - 1), expression(rng, depth - 1)
    forms = ["{}+{}", "{}-{}", "{}*{}", "({})//({})", "({})%({})", "min({},{})", "({})**2+{}"]
    return rng.choice(forms).format(left, right)


def test_any_text_is_parsed_or_refused():
    rng, outcomes = random.Random(0), set()
    for _ in range(20_000):
        text = "".join(rng.choices(PIECES, k=rng.randint(0, 10)))
        try:
            outcomes.add(parse(text).text == " ".join(text.split()))
        except ShapeError as error:
            outcomes.add(str(error).partition(" shape string")[0])
    assert outcomes == {True, "invalid"}


def test_arithmetic_is_pythons_and_survives_printing():
    rng, compared = random.Random(1), 0
    for _ in range(3_000):
        text, values = expression(rng, 3), {"a": rng.randint(0, 30), "b": rng.randint(1, 9)}
        try:
            expected = eval(text, {}, values)
        except ZeroDivisionError:
            continue
        sizes = {name: Size.of(value) for name, value in values.items()}
        (size,) = parse(text).shape.sizes
        assert size.substitute(sizes).value == expected, text
        assert parse(str(size)).shape.sizes[0].substitute(sizes).value == expected, text
        compared += 1
    assert compared > 2_000


@pytest.mark.parametrize("text", ["n " * MAX_LENGTH, "(" * 100 + "n" + ")" * 100, "-" * 400 + "1"])
def test_a_string_past_a_limit_is_refused(text):
    with pytest.raises(ShapeError, match=r"may have 500 characters|nests more than"):
        parse(text)


@pytest.mark.parametrize("text", ["9**9**9**9", "((9**64)**64)**64", "((a+b+c+d)**64)**64"])
def test_a_huge_size_is_unknown(text):
    assert not parse(text).shape.is_known


@pytest.mark.parametrize(
    ("text", "root", "steps"),
    [
        ("{n}", "n", ()),
        ("{len}", "len", ()),
        ("{x.shape[-1]}", "x", (Attribute("shape"), Item(-1))),
        (
            "{len(self.rows[0].items)}",
            "self",
            (Attribute("rows"), Item(0), Attribute("items"), Length()),
        ),
        ("{cfg['d']}", "cfg", (Item("d"),)),
    ],
)
def test_a_name_in_braces_is_a_path(text, root, steps):
    assert parse(text).shape[0].name == text
    assert brace_path(text) == (root, steps)


@pytest.mark.parametrize(
    "text",
    ["{f(x)}", "{x.f()}", "{xs[i]}", "{xs[0:1]}", "{len(a+b)}", "len(xs)", "xs[0]", "min(n)"],
)
def test_other_python_is_refused(text):
    with pytest.raises(ShapeError, match="invalid shape string"):
        parse(text)
