import numpy as np
import pytest

import hesper_typed as ht


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (1, ht.int32),
        (1.5, ht.float32),
        ([True], ht.bool),
        ([], ht.float32),
        (range(3), ht.int32),
        ([[1, 2.5]], ht.float32),
        (np.arange(3, dtype=np.uint8), ht.int32),
        (np.arange(3, dtype=">i8"), ht.int32),
        (np.array([2**32 - 1], np.uint64), ht.uint32),
        (np.ones(3, np.float16), ht.float16),
        (np.asfortranarray(np.arange(6.0).reshape(2, 3)), ht.float32),
    ],
)
def test_asarray_chooses_a_dtype_that_holds_the_data(data, dtype):
    x = ht.asarray(data)
    assert x.dtype is dtype
    assert x.tolist() == np.asarray(data).tolist()


@pytest.mark.parametrize(
    ("data", "dtype", "error", "message"),
    [
        ([2**31], None, ht.DTypeError, "2147483648 does not fit in int32"),
        ([2**63], None, ht.DTypeError, "does not fit"),
        ([2**80], None, ht.DTypeError, "does not fit in int32"),
        ([-1], ht.uint32, ht.DTypeError, "-1 does not fit in uint32"),
        ([1e10], ht.int32, ht.DTypeError, "does not fit in int32"),
        ([np.nan], ht.int32, ht.DTypeError, "nan does not fit in int32"),
        ([[1], [2, 3]], None, ht.ShapeError, "rows differ in length"),
        (np.ma.array([1, 2], mask=[0, 1]), None, ht.DTypeError, "no masked elements"),
        ("text", None, ht.DTypeError, "expected real numbers"),
        (None, None, ht.DTypeError, "expected real numbers"),
        ([1j], None, ht.DTypeError, "complex128"),
        ([1], np.float32, TypeError, "`dtype` cannot be"),
    ],
)
def test_asarray_refuses(data, dtype, error, message):
    with pytest.raises(error, match=message):
        ht.asarray(data, dtype=dtype)


def test_a_tensor_shares_nothing_with_arrays():
    data = np.zeros(3, np.float32)
    x = ht.asarray(data)
    data[0] = x.numpy()[1] = 1
    assert x.tolist() == [0, 0, 0]


def test_asarray_of_tensors():
    x = ht.arange(3.0)
    assert ht.asarray(x) is x
    assert ht.asarray(x, copy=True) is not x
    assert ht.asarray([[x[0], np.int64(7)], [x[2], x[1]]]).tolist() == [[0, 7], [2, 1]]
    assert ht.grad(lambda x: ht.asarray([1, x[2]]).sum())(x).tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    "bounds",
    [(5,), (2, 9, 3), (5, -1, -2), (3, 1), (0, 1, 0.1), (2.5,), (-(2**31), 2**31, 2**30 + 1)],
)
def test_arange(bounds):
    x, expected = ht.arange(*bounds), np.arange(*bounds)
    assert x.dtype.value[0] == expected.dtype.kind
    np.testing.assert_allclose(x, expected, rtol=1e-6 if x.dtype is ht.float32 else 0)


def test_arange_at_the_ends_of_its_dtype():
    assert ht.arange(2**32 - 2, 2**32, dtype=ht.uint32).tolist() == [2**32 - 2, 2**32 - 1]
    with pytest.raises(ht.DTypeError, match="2147483648 does not fit in int32"):
        ht.arange(2**31 - 2, 2**31 + 1)


def test_arange_rounds_each_value_once():
    assert ht.arange(-20_000_001, 3, dtype=ht.float32)[-4:].tolist() == [-1, 0, 1, 2]
    for bounds in ((-1, 1, 0.1), (0, 5e9, 1e9), (3.0, -1.5, -2), (0.5, 0)):
        np.testing.assert_allclose(ht.arange(*bounds), np.arange(*bounds), rtol=1e-7, atol=1e-15)
    with pytest.raises(ht.DTypeError, match="4000000000 does not fit in int32"):
        ht.arange(0, 5e9, 1e9, dtype=ht.int32)
    with pytest.raises(ht.ShapeError, match="cannot count from 0 to inf"):
        ht.arange(ht.inf)


def test_a_float_holds_an_integer_past_64_bits():
    assert ht.asarray([2**70], dtype=ht.float32).item() == 2.0**70
    assert ht.asarray([1.5, 2**70]).tolist() == [1.5, 2.0**70]


def test_draws_of_positions_take_a_dtype():
    assert ht.random.permutation(3, dtype=ht.uint32).dtype is ht.uint32
    assert ht.random.categorical(ht.zeros((2, 3)), dtype=ht.uint32).dtype is ht.uint32
    with pytest.raises(ht.DTypeError, match="`dtype` has to be integer, not float32"):
        ht.random.permutation(3, dtype=ht.float32)


def test_linspace_and_eye():
    np.testing.assert_array_equal(ht.linspace(1e-4, 2, 7), np.linspace(1e-4, 2, 7, dtype="f4"))
    np.testing.assert_array_equal(ht.linspace(0, 1, 4, endpoint=False), [0, 0.25, 0.5, 0.75])
    assert (
        ht.linspace(-3, 3, 5, dtype=ht.int32).tolist() == np.linspace(-3, 3, 5, dtype=int).tolist()
    )
    np.testing.assert_array_equal(ht.eye(3, 4, k=1), np.eye(3, 4, 1))


def test_unique_all():
    data = np.array([[3, 1, 3], [0, 1, 3]], np.int32)
    for found, expected in zip(ht.unique_all(ht.asarray(data)), np.unique_all(data), strict=True):
        np.testing.assert_array_equal(found, expected)
