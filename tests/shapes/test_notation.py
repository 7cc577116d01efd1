"""Fuzzes the two parsers, holding what they accept to NumPy's and einops' answers."""

import random

import einops
import numpy as np
import pytest

import hesper_typed as ht

ARRAYS = [np.arange(np.prod(shape), dtype="i4").reshape(shape) for shape in [(2, 2), (2, 2, 1)]]


def _mutants(seeds, pieces, count):
    draw = random.Random(0)
    for _ in range(count):
        text = draw.choice(seeds)
        for _ in range(draw.randint(1, 2)):
            at = draw.randint(0, len(text))
            text = text[:at] + draw.choice(pieces) + text[at + draw.randint(0, 2) :]
        yield text


def _shape(call, refusals):
    try:
        return call().shape
    except refusals:
        return None


def test_einsum_accepts_what_numpy_does():
    seeds = ["ij,jkl->ikl", "ii,...k", "...j,j...->...", "ab,abc->"]
    pieces = [*"ijkA,. 1é\n(", "", "...", "->"]
    tensors = list(map(ht.asarray, ARRAYS))
    accepted = 0
    for text in _mutants(seeds, pieces, 3000):
        expected = _shape(lambda text=text: np.einsum(text, *ARRAYS), ValueError)
        if "\n" not in text:  # NumPy skips only spaces.
            assert _shape(lambda text=text: ht.einsum(text, *tensors), ht.ShapeError) == expected, (
                text
            )
        accepted += expected is not None
    assert accepted > 100


@pytest.mark.filterwarnings("ignore")
def test_rearrange_agrees_with_einops():
    seeds = ["a b c -> c (a b)", "... c -> (c ...)", "(a h) b 1 -> h () a b", "a ... -> ... 1 a"]
    pieces = [*"abh() 12.é_,²\n", "", "...", "->"]
    x = ht.asarray(ARRAYS[1])
    accepted = 0
    for text in _mutants(seeds, pieces, 3000):
        sizes = {"h": 2} if "h" in text else {}
        shape = _shape(lambda t=text, s=sizes: ht.rearrange(x, t, **s), ht.ShapeError)
        expected = _shape(lambda t=text, s=sizes: einops.rearrange(ARRAYS[1], t, **s), Exception)
        # einops also refuses some harmless spellings, such as a name that starts with `_`.
        assert expected is None or shape == expected, text
        accepted += expected is not None
    assert accepted > 100


def test_a_huge_pattern_is_refused():
    with pytest.raises(ht.ShapeError, match="may have 500 characters"):
        ht.einsum("i," * 10_000, ht.ones(1))
