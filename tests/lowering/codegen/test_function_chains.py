"""Functions that are right alone must stay right when a driver's compiler sees them together."""

import numpy as np
import pytest

from hesper_typed import runtime
from tests.lowering.graphs import apply, array

UNARY = (
    *("negative", "abs", "sign", "floor", "rint", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p"),
    *("sin", "cos", "atan", "sinh", "tanh", "asinh", "erf", "sigmoid"),
)
BINARY = (
    *("add", "subtract", "multiply", "multiply", "divide", "maximum", "minimum"),
    *("atan2", "hypot", "copysign", "logaddexp"),
)


def chains(seed):
    """Products feed the functions of products, the form in which Mesa 22 once lost `tanh`."""
    rng = np.random.default_rng(seed)
    values = rng.uniform(-2, 2, (2, 64))
    values[:, :6] = rng.permuted([[np.nan, np.inf, -np.inf, 0.0, -0.0, 1e30]] * 2, axis=1)
    x, y = array(values[0]), array(values[1])
    results = [apply("tanh", apply("multiply", x, apply("sigmoid", y)))]
    for _ in range(4):
        inner = apply(rng.choice(BINARY), x, apply(rng.choice(UNARY), y))
        results.append(apply(rng.choice(UNARY), inner))
    return results


def computed(seed, **target):
    results = chains(seed)
    with runtime.overridden(**target):
        return [runtime.read(result) for result in results]


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(6, 40))]
)
def test_a_fused_chain_agrees_with_its_functions_run_one_by_one(seed):
    fused = computed(seed, variants=(("elements", "vector" if seed % 2 else "scalar"),))
    np.testing.assert_allclose(fused, computed(seed, fuse=False), rtol=1e-4, atol=1e-5)
