"""`ht.linalg` against NumPy and PyTorch."""

import math
from functools import partial

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import linalg
from tests.references import close, same_as_numpy, same_as_pytorch

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2, 3, 5))


def matrices(*shape):
    """Well conditioned, but with zeros where elimination without pivoting would divide."""
    n = shape[-1]
    a = RNG.normal(size=(*shape, n)) / math.sqrt(8 * n) + np.roll(np.eye(n), 1, axis=0)
    return a * (1 - np.eye(n)) if n > 1 else a


def calls(la, axis="axis"):
    """By name, a call in the namespace `la`, and its arguments for `n` rows."""
    return {
        "solve": (la.solve, lambda n: (matrices(2, 1, n), RNG.normal(size=(3, n, 2)))),
        "solve vector": (la.solve, lambda n: (matrices(2, n), RNG.normal(size=n))),
        "inv": (la.inv, lambda n: [matrices(3, n)]),
        "det": (la.det, lambda n: [matrices(3, n)]),
        "slogdet": (lambda a: math.prod(la.slogdet(a)), lambda n: [matrices(3, n)]),
        "cholesky": (lambda a: la.cholesky(a @ a.mT), lambda n: [matrices(3, n)]),
        "upper": (lambda a: la.cholesky(a @ a.mT, upper=True), lambda n: [matrices(n)]),
        "cross": (
            partial(la.cross, **{axis: -2}),
            lambda n: (RNG.normal(size=(2, 3, n)), RNG.normal(size=(1, 3, 1))),
        ),
    }


@pytest.mark.parametrize("name", calls(linalg))
def test_against_numpy(name):
    function, arguments = calls(linalg)[name]
    same_as_numpy(function, calls(np.linalg)[name][0], *arguments(5))


@pytest.mark.full
@pytest.mark.parametrize("n", [1, 2, 37])
@pytest.mark.parametrize("name", calls(linalg))
def test_against_pytorch(name, n):
    import torch

    function, arguments = calls(linalg)[name]
    same_as_pytorch(function, calls(torch.linalg, "dim")[name][0], *arguments(n))


@pytest.mark.full
@pytest.mark.parametrize("name", ["solve vector", "inv", "det", "slogdet", "cholesky"])
def test_second_derivatives(name):
    import torch

    (ours, arguments), (theirs, _) = calls(linalg)[name], calls(torch.linalg, "dim")[name]
    same_as_pytorch(
        ht.grad(lambda *x: (ours(*x) ** 2).sum()),
        lambda *x: torch.autograd.grad((theirs(*x) ** 2).sum(), x[0], create_graph=True)[0],
        *arguments(3),
        tolerance=1e-3,
    )


@pytest.mark.full
def test_the_gradient_of_cholesky_is_symmetric_as_in_pytorch():
    import torch

    a = matrices(2, 6)
    same_as_pytorch(linalg.cholesky, torch.linalg.cholesky, a @ a.mT)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(("vector_norm", {"ord": ord}) for ord in (2, 1, 3, 0.5, math.inf, -math.inf)),
        *(("matrix_norm", {"ord": ord}) for ord in ("fro", 1, -1, math.inf, -math.inf)),
        ("diagonal", {"offset": -2}),
    ],
)
def test_norms_at_ties_and_zeros(name, options):
    import torch

    x = RNG.integers(-2, 3, (3, 5, 7)) * np.array([0.0, 1.0, 1.0])[:, None, None]
    is_vector = name == "vector_norm"
    same_as_pytorch(
        partial(getattr(linalg, name), **options, **{"axis": (0, 2)} if is_vector else {}),
        partial(getattr(torch.linalg, name), **options, **{"dim": (0, 2)} if is_vector else {}),
        x,
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("vector_norm", {}),
        *(("vector_norm", {"ord": ord, "axis": (0, 2)}) for ord in (0, 3, -1.5, -math.inf)),
        ("vector_norm", {"ord": 1, "axis": 1, "keepdims": True}),
        ("matrix_norm", {"keepdims": True}),
        *(("matrix_norm", {"ord": ord}) for ord in (1, math.inf, -1)),
        *(("diagonal", {"offset": offset}) for offset in (-1, 3, 9)),
        ("trace", {"offset": 1}),
    ],
)
def test_norms_and_diagonals(name, options):
    same_as_numpy(*(partial(getattr(la, name), **options) for la in (linalg, np.linalg)), X)


def test_a_vector_of_zeros_has_a_gradient_of_zeros():
    close(ht.grad(linalg.vector_norm)(ht.zeros(3)), np.zeros(3))


def test_a_singular_matrix_spoils_only_its_own_result():
    a = ht.asarray([[[1.0, 2.0], [2.0, 4.0]], [[0.0, 0.0], [0.0, 0.0]], [[2.0, 0.0], [0.0, 4.0]]])
    nans = np.full((2, 2), math.nan)
    close(linalg.inv(a), [nans, nans, np.diag([0.5, 0.25])])
    close(linalg.solve(a, ht.ones(2)), [nans[0], nans[0], [0.5, 0.25]])
    close(linalg.cholesky(a), [nans, nans, np.diag([2**0.5, 2])])
    close(linalg.det(a), [0, 0, 8])
    close(linalg.slogdet(a).sign, [0, 0, 1])
    close(linalg.slogdet(a).logabsdet, [-math.inf, -math.inf, math.log(8)])
    cofactors = [[[4, -2], [-2, 1]], np.zeros((2, 2)), np.diag([4, 2])]
    close(ht.grad(lambda a: linalg.det(a).sum())(a), cofactors)


def test_cholesky_reads_one_triangle():
    close(linalg.cholesky(ht.asarray([[4.0, math.nan], [2.0, 10.0]])), [[2, 0], [1, 3]])


def test_a_determinant_survives_pivots_whose_running_product_overflows():
    close(linalg.det(ht.asarray(np.diag([1e30, 1e30, 1e-30, -3e-30]))), -3.0)
    assert linalg.det(ht.eye(2) * 1e30).item() == math.inf


def test_float16_is_computed_in_float32():
    result = linalg.inv(ht.asarray([[300.0, 299.0], [301.0, 300.0]], ht.float16))
    assert result.dtype == ht.float16
    close(result, [[300, -299], [-301, 300]], 2e-2)
    close(linalg.vector_norm(ht.asarray([3000.0, 4000.0], ht.float16)), 5000.0)


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0)])
def test_empty_arrays(shape):
    for name in ("inv", "det", "cholesky", "trace", "matrix_norm"):
        close(getattr(linalg, name)(ht.ones(shape)), getattr(np.linalg, name)(np.ones(shape)))


@pytest.mark.parametrize("function", [linalg.inv, linalg.cholesky])
def test_a_larger_matrix_needs_no_more_distinct_kernels(function):
    def distinct(n):
        return len({kernel.wgsl for kernel in ht.trace(function, ht.ones((2, n, n))).kernels})

    assert distinct(24) == distinct(8) <= 16


def test_refusals():
    with pytest.raises(ht.ShapeError, match="at most 256 rows"):
        linalg.inv(ht.zeros((100_000, 100_000)))
    with pytest.raises(ValueError, match="ord must be"):
        linalg.matrix_norm(ht.eye(2), ord=2)


@pytest.mark.full
def test_the_largest_system_has_a_small_residual():
    a, b = RNG.normal(size=(256, 256)).astype(np.float32), RNG.normal(size=256).astype(np.float32)
    x = linalg.solve(ht.asarray(a), ht.asarray(b)).numpy().astype(float)
    assert np.linalg.norm(a @ x - b) < 1e-5 * np.linalg.norm(a, 2) * np.linalg.norm(x)
