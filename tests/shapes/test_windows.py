"""The symbolic sizes that convolution and pooling give."""

import random

import pytest

from hesper_typed.shapes import rules  # noqa: F401
from hesper_typed.shapes.pattern import parse
from hesper_typed.shapes.rule import RULES
from hesper_typed.shapes.size import Size
from hesper_typed.shapes.values import TensorType


def pooled(layers):
    x = TensorType(parse("b c h").shape)
    for *window, ceil_mode in layers:
        x = RULES["max_pool1d"].apply([x, *map(Size.of, window)], {"ceil_mode": ceil_mode})
    return x.shape[-1]


def windows(size, kernel, stride, padding, ceil_mode):
    """Counts them one by one. With `ceil_mode`, the last may hang over the end."""
    starts = range(-padding, size + padding, stride)
    if ceil_mode:
        return sum(start < size and start + kernel < size + padding + stride for start in starts)
    return sum(start + kernel <= size + padding for start in starts)


@pytest.mark.parametrize(
    ("layers", "shown"),
    [
        ([(3, 2, 1, False)] * 2, "(h+3)//4"),
        ([(7, 2, 3, False), *[(3, 2, 1, False)] * 4], "(h+31)//32"),
        ([(2, 2, 0, False)] * 3, "h//8"),
        ([(5, 1, 0, False), (2, 2, 0, False)] * 2, "(h-12)//4"),
        ([(3, 2, 0, True)] * 2, "h//4"),
        ([(Size.named("p"), Size.named("p"), 0, False)], "h//p"),
    ],
)
def test_a_chain_reads_as_one_division(layers, shown):
    assert str(pooled(layers)) == shown


def test_a_chain_stays_exact():
    rng = random.Random(0)
    for _ in range(300):
        kernels = rng.choices(range(1, 6), k=rng.randint(1, 4))
        layers = [
            (k, rng.randint(1, 3), rng.randint(0, k // 2), rng.random() < 0.3) for k in kernels
        ]
        size = pooled(layers)
        for h in rng.sample(range(250, 400), 3):
            expected = h
            for layer in layers:
                expected = windows(expected, *layer)
            assert size.substitute({"h": Size.of(h)}).value == expected, layers
            assert eval(str(size), {"h": h}) == expected, layers
