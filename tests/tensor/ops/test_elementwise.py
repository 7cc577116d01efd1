import operator

import numpy as np
import pytest

import hesper_typed as ht

FLOATS = np.array([-np.inf, -7.5, -2, -0.5, -0.0, 0, 0.25, 1, 2.5, 30, np.inf, np.nan], np.float32)
INTEGERS = np.array([-(2**31), -7, -1, 0, 1, 2, 5, 2**31 - 1], np.int32)
MASK = np.array([True, False, True, False])


def assert_same(result, expected):
    assert result.dtype.value == expected.dtype.name
    np.testing.assert_allclose(result, expected, rtol=2e-5, atol=1e-7)


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize(
    "name",
    [
        "abs",
        "acos",
        "acosh",
        "asin",
        "asinh",
        "atan",
        "atanh",
        "ceil",
        "conj",
        "cos",
        "cosh",
        "exp",
        "expm1",
        "floor",
        "imag",
        "isfinite",
        "isinf",
        "isnan",
        "log",
        "log10",
        "log1p",
        "log2",
        "negative",
        "positive",
        "real",
        "reciprocal",
        "round",
        "sign",
        "signbit",
        "sin",
        "sinh",
        "sqrt",
        "square",
        "tan",
        "tanh",
        "trunc",
    ],
)
def test_functions_of_one_float(name):
    assert_same(getattr(ht, name)(ht.asarray(FLOATS)), getattr(np, name)(FLOATS))


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "subtract",
        "multiply",
        "divide",
        "floor_divide",
        "remainder",
        "pow",
        "maximum",
        "minimum",
        "atan2",
        "hypot",
        "copysign",
        "logaddexp",
        "nextafter",
        "equal",
        "not_equal",
        "less",
        "less_equal",
        "greater",
        "greater_equal",
        "isclose",
    ],
)
def test_functions_of_two_floats(name):
    x = ht.asarray(FLOATS)
    assert_same(getattr(ht, name)(x[:, None], x), getattr(np, name)(FLOATS[:, None], FLOATS))


@pytest.mark.parametrize(
    "name", ["abs", "bitwise_invert", "ceil", "isfinite", "isnan", "round", "signbit"]
)
def test_functions_of_one_integer(name):
    assert_same(getattr(ht, name)(ht.asarray(INTEGERS)), getattr(np, name)(INTEGERS))


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"]
)
def test_operators_forwards_reflected_and_in_place(name):
    data = np.array([1, 2, 5, 9], np.int32)
    plain, in_place = (getattr(operator, f"__{prefix}{name}__") for prefix in ("", "i"))
    x = alias = ht.asarray(data)
    results = [plain(x, 3), plain(3, x), plain(np.int64(3), x)]
    assert in_place(x, 3) is alias
    expected = [plain(data, 3), plain(3, data), plain(3, data), plain(data, 3)]
    assert_same(ht.stack([*results, alias]), np.stack(expected))


@pytest.mark.parametrize("exponent", [0, 0.5, 1, 2, 2.0, 3, 4, -1])
def test_powers_by_a_scalar(exponent):
    assert_same(ht.asarray(FLOATS) ** exponent, FLOATS**exponent)


def test_divmod():
    for data in (FLOATS, INTEGERS):
        x = ht.asarray(data)
        assert_same(ht.stack(divmod(x[:, None], x)), np.stack(divmod(data[:, None], data)))
        assert_same(ht.stack(divmod(7, x)), np.stack(divmod(7, data)))


@pytest.mark.parametrize("decimals", [None, 0, 2, -1])
def test_round(decimals):
    data = np.append(FLOATS, np.float32([0.125, 0.375, 15, 25, -1234.5678]))
    assert_same(round(ht.asarray(data), decimals), np.round(data, decimals or 0))


def test_round_keeps_what_has_no_more_decimals():
    assert_same(ht.round(ht.asarray([3e38, 1.5]), 400), np.float32([3e38, 1.5]))
    assert_same(ht.round(ht.asarray([999.5], dtype=ht.float16), 2), np.float16([999.5]))
    assert_same(ht.round(ht.asarray(INTEGERS), 2), INTEGERS)


def test_a_mask_multiplies_anything():
    mask = ht.asarray(MASK)
    assert_same(mask * ht.full((4,), 2.5, dtype=ht.float16), MASK * np.float16(2.5))
    assert_same(-1e9 * mask, MASK * np.float32(-1e9))
    assert_same(mask * 3, MASK * np.int32(3))
    assert_same(mask * mask[::-1], MASK * MASK[::-1])
    assert_same((mask == 0) & 1, ~MASK)


def test_clip_keeps_nan_and_passes_the_gradient_on_a_bound():
    assert_same(ht.clip(ht.asarray(FLOATS), -1, 2.5), np.clip(FLOATS, -1, 2.5))
    assert np.isnan(ht.clip(ht.ones(2), max=ht.nan)).all()
    gradient = ht.grad(lambda x: ht.clip(x, 0, 1).sum())(ht.asarray([-1.0, 0, 0.5, 1, 2]))
    assert gradient.tolist() == [0, 1, 1, 1, 0]


def test_allclose_is_a_truth_value():
    x = ht.asarray([1.0, ht.nan])
    assert ht.allclose(x, x + 1e-7, equal_nan=True)
    assert not ht.allclose(x, x)
    assert not ht.allclose(ht.asarray([2**30]), 2**30 + 1, rtol=0)


def test_half_precision_statistics_do_not_overflow():
    x = ht.asarray([60000, 60000, 58016, 58016], dtype=ht.float16)
    assert x.mean().item() == 59008
    assert x.std().item() == 992


def test_equal_values_give_std_a_gradient_of_zero():
    gradient = ht.grad(lambda x: x.std(axis=1).sum())(ht.asarray([[2.0, 2], [1, 3]]))
    np.testing.assert_allclose(gradient, [[0, 0], [-0.5, 0.5]], rtol=1e-6)


def test_logsumexp_of_extremes():
    x = ht.asarray([[1000.0, 1000.0], [-ht.inf, -ht.inf], [ht.inf, 0]])
    assert_same(ht.logsumexp(x, axis=1), np.array([1000 + np.log(2), -np.inf, np.inf], np.float32))
