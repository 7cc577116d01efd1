import math

import numpy as np
import pytest

import hesper_typed as ht

A, B = np.random.default_rng(0).normal(size=(2, 7, 33)).astype(np.float32)


def test_is_one_kernel_with_its_neighbours():
    def loss(a, b):
        return ht.map(lambda p, q: ht.where(p > q, (p - q) * (p - q), ht.exp(q)), a + 1, b[0])

    expected = np.where(B[0] < A + 1, (A + 1 - B[0]) ** 2, np.exp(B[0]))
    np.testing.assert_allclose(loss(ht.asarray(A), ht.asarray(B)), expected, 1e-5, 1e-6)
    assert len(ht.trace(loss, ht.asarray(A), ht.asarray(B)).kernels) == 1


def test_gradients_reach_operands_and_captured_scalars():
    def loss(pair):
        x, scale = pair
        return ht.map(lambda v: ht.sin(v) * (scale + 1), x).sum()

    for gradient in (ht.grad(loss), ht.jit(ht.grad(loss))):
        of_x, of_scale = gradient((ht.asarray(A), ht.asarray(2.0)))
        np.testing.assert_allclose(of_x, 3 * np.cos(A), 1e-5)
        np.testing.assert_allclose(of_scale, np.sin(A).sum(), 1e-4)


@pytest.mark.parametrize("x", [np.arange(-3, 3), np.array(2), np.zeros((0, 2), int)])
def test_the_function_decides_the_dtype(x):
    table, tensor = np.array([1.5, 2.5, 4.0], np.float32), ht.asarray(x)
    looked_up = ht.map(lambda i: ht.asarray(table)[i] + i.astype(ht.float32), tensor)
    np.testing.assert_array_equal(looked_up, (table[x] + x).astype(np.float32), strict=True)
    np.testing.assert_array_equal(ht.map(lambda i: i % 2 == 0, tensor), x % 2 == 0, strict=True)
    np.testing.assert_array_equal(ht.map(lambda i: 1.0, tensor), np.ones(x.shape))


def test_changing_a_scalar_leaves_the_operand():
    def bump(v):
        v += 1
        return v

    x = ht.arange(3)
    assert (ht.map(bump, x).tolist(), x.tolist()) == ([1, 2, 3], [0, 1, 2])


@pytest.mark.parametrize(
    ("function", "others", "error", "message"),
    [
        (lambda v: v if v > 0 else -v, (), TypeError, r"ht\.where"),
        (lambda v: max(v, 0.0), (), TypeError, r"ht\.maximum"),
        (lambda v: math.exp(v), (), TypeError, r"ht\.exp"),
        (lambda v: None, (), TypeError, "returned a NoneType"),
        (lambda v: v + ht.ones((3,)), (), ht.ShapeError, "not a scalar"),
        (lambda v: (v + ht.ones((3,))).sum(), (), ht.ShapeError, "only elementwise"),
        (lambda a, b: a + b, (ht.ones((4,)),), ht.ShapeError, "map: "),
        (lambda a, b: a + b, (ht.arange(3),), ht.DTypeError, "float32.*int32"),
        (lambda a, b: a + b, (np.ones(3),), TypeError, "ht.asarray"),
    ],
)
def test_mistakes(function, others, error, message):
    with pytest.raises(error, match=message):
        ht.map(function, ht.ones((3,)), *others)


def test_map_sees_inside_a_jitted_function():
    square = ht.jit(lambda x: x * x + 1)
    x = ht.asarray([1.0, 2.0, 3.0])
    np.testing.assert_array_equal(ht.map(square, x).numpy(), [2, 5, 10])
    assert square(ht.asarray(4.0)).item() == 17
    np.testing.assert_array_equal(ht.map(lambda a: square(a + 1), x).numpy(), [5, 10, 17])
    np.testing.assert_array_equal(ht.map(lambda a: ht.jit(lambda: a * 2)(), x).numpy(), [2, 4, 6])
    with pytest.raises(ht.TracingError, match="map: the function is traced once"):
        ht.map(ht.jit(lambda a: a if a > 0 else -a), x)
