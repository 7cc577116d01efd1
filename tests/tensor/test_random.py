"""The bounds are about five standard errors, and the seeds are fixed."""

import copy

import numpy as np
import pytest

import hesper_typed as ht

COUNT = 40_000


@pytest.fixture(autouse=True)
def _seeded():
    ht.random.seed(0)


def test_a_seed_or_a_saved_state_repeats_the_draws():
    first = ht.random.normal((5,)).tolist()
    saved = copy.copy(ht.random.state)
    second = ht.random.normal((5,)).tolist()
    assert first != second
    ht.random.state[:] = saved + 0  # Computed on the device, as it is after a `jit` call.
    later = [ht.random.normal((5,)).tolist() for _ in range(2)]
    ht.random.seed(0)
    assert [ht.random.normal((5,)).tolist() for _ in range(3)] == [first, *later]
    assert later[0] == second


def test_normal():
    x = ht.random.normal((COUNT,), mean=3, std=2).numpy()
    quantiles = np.quantile((x - 3) / 2, [0.02275, 0.15866, 0.5, 0.84134, 0.97725])
    np.testing.assert_allclose(quantiles, [-2, -1, 0, 1, 2], atol=0.07)
    assert abs(np.corrcoef(x[1:], x[:-1])[0, 1]) < 0.025


@pytest.mark.parametrize("dtype", [ht.float32, ht.float16])
def test_uniform_never_reaches_its_upper_bound(dtype):
    x = ht.random.uniform((COUNT,), low=-1, high=3, dtype=dtype).numpy()
    assert -1 <= x.min() < -0.99 and 2.99 < x.max() < 3
    assert x.mean(dtype=np.float64) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(("low", "high"), [(-3, 3), (-(2**31), 2**30), (-(2**31), 2**31)])
def test_randint_is_even_over_any_span(low, high):
    x = ht.random.randint(low, high, (COUNT,)).numpy().astype(np.int64)
    assert low <= x.min() and x.max() < high
    for parts in ((x - low) * 3 // (high - low), x % 3):
        np.testing.assert_allclose(np.bincount(parts) / COUNT, 1 / 3, atol=0.012)


def test_permutation():
    order = ht.random.permutation(100).tolist()
    assert order != sorted(order) == list(range(100))


def test_categorical_follows_the_softmax():
    chances = np.array([0.1, 0, 0.6, 0.3])
    logits = ht.broadcast_to(ht.log(ht.asarray(chances)) + 5, (COUNT, 4))
    shares = np.bincount(ht.random.categorical(logits).numpy()) / COUNT
    np.testing.assert_allclose(shares, chances, atol=0.012)
    assert shares[1] == 0


def test_an_impossible_distribution_is_refused():
    with pytest.raises(ValueError, match="std must be at least 0"):
        ht.random.normal((2,), std=-1.0)
    with pytest.raises(ValueError, match="above high"):
        ht.random.uniform((2,), low=2.0, high=1.0)
