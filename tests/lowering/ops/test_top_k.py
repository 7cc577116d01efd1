"""The top-k tournament against NumPy's stable sort."""

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import runtime


def check(x, k, axis=-1, *, is_tournament=True):
    for largest in (True, False):
        _, ranks = np.unique(x, return_inverse=True)  # NaNs are equal, and the largest.
        want = np.argsort(-ranks if largest else ranks, axis, stable=True).take(range(k), axis)

        def top(x, largest=largest):
            return ht.topk(x, k, axis, largest=largest)

        values, positions = top(ht.asarray(x))
        np.testing.assert_array_equal(positions.numpy(), want)
        np.testing.assert_array_equal(values.numpy(), np.take_along_axis(x, want, axis))
        names = [kernel.name for kernel in ht.trace(top, ht.asarray(x)).kernels]
        assert any(name.startswith("top_k") for name in names) == is_tournament


def hard_rows(length):
    rng = np.random.default_rng(0)
    noise, ramp = rng.standard_normal(length), np.arange(length)
    specials = rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0], length)
    rows = [
        noise,
        np.round(noise * 2),
        ramp,
        -ramp,
        ramp % 7,
        np.zeros(length),
        np.full(length, np.nan),
        specials,
        np.where(rng.random(length) < 20 / length, specials, noise),
    ]
    return np.array(rows, np.float32)


@pytest.mark.parametrize("is_cpu", [True, False])
@pytest.mark.parametrize(
    ("length", "k"), [(513, 1), (521, 32), (4099, 2), (50_257, 50), (9001, 134)]
)
def test_ties_and_special_values(is_cpu, length, k):
    with runtime.overridden(is_cpu=is_cpu):
        check(hard_rows(length), k)


@pytest.mark.parametrize("dtype", ["float16", "int32", "uint32", "bool"])
def test_other_dtypes_along_a_middle_axis(dtype):
    x = np.random.default_rng(0).integers(-300, 300, (2, 1003, 3))
    check(x > 298 if dtype == "bool" else x.astype(dtype), 5, axis=1)


def test_the_largest_k_stays_under_the_limit_on_loops():
    check(np.arange(512 * 1024, dtype=np.float32) % 2039, 1024)


@pytest.mark.parametrize(("length", "k"), [(64, 2), (1000, 900)])
def test_a_short_row_or_most_of_one_is_sorted(length, k):
    check(hard_rows(length), k, is_tournament=False)


def test_other_slices_of_an_order_are_not_mistaken_for_its_start():
    x = hard_rows(2000)[:2]
    want = np.argsort(x, stable=True)
    for index in np.s_[:, 1:6], np.s_[:, :10:2], np.s_[:1, :5], np.s_[:, :5]:
        np.testing.assert_array_equal(ht.argsort(ht.asarray(x))[index].numpy(), want[index])
    folded = ht.argsort(ht.asarray(x)).reshape(4, 1000)[:, :5]
    np.testing.assert_array_equal(folded.numpy(), want.reshape(4, 1000)[:, :5])
