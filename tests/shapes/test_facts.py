import pytest

from hesper_typed.shapes.facts import Comparison, Facts, equal_shapes, weakened
from hesper_typed.shapes.pattern import parse
from hesper_typed.shapes.shape import Batch


def size(text):
    return parse(text).shape.sizes[0]


def assuming(*comparisons):
    rows = (text.split() for text in comparisons)
    return Facts().assuming(Comparison(size(a), sign, size(b)) for a, sign, b in rows)


@pytest.mark.parametrize(
    ("comparisons", "left", "right"),
    [
        (["n == m"], "n", "m"),
        (["a == b", "b == c"], "a+1", "c+1"),
        (["h*e == d"], "d//h", "e"),
        (["a+b == c+d"], "a-c", "d-b"),
        (["n >= m", "n <= m"], "n", "m"),
        (["t < 2"], "t", "1"),
    ],
)
def test_equalities_follow(comparisons, left, right):
    facts = assuming(*comparisons)
    assert size(left).differs_from(size(right))
    assert facts.of_size(size(left)).matches(facts.of_size(size(right)))


@pytest.mark.parametrize("comparison", ["n != m", "n >= m", "n%2 == 0", "n%m == 0"])
def test_other_comparisons_equate_nothing(comparison):
    facts = assuming(comparison)
    assert facts.of_size(size("n")).differs_from(facts.of_size(size("m")))


@pytest.mark.parametrize("comparison", ["n*n == m*k", "n%2 == 1", "n%m != 0"])
def test_what_cannot_be_solved_makes_a_name_unknown(comparison):
    assert not assuming(comparison).of_size(size("n")).is_known


def test_equal_shapes_spell_out_a_batch():
    facts = Facts().assuming(equal_shapes(parse("*batch d").shape, parse("b t 8").shape))
    assert facts.of_batch(Batch("batch")) == parse("b t").shape
    assert facts.of_size(size("d")).value == 8


def test_a_fact_that_may_not_hold_leaves_only_doubt():
    facts = Facts().assuming(weakened([Comparison(size("n"), "==", size("m"))]))
    assert not facts.of_size(size("n")).is_known
    assert facts.of_size(size("m")).is_known
