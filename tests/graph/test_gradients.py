"""Each gradient, on the device, against finite differences of a float64 NumPy twin."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import nn
from hesper_typed.graph import convolution
from hesper_typed.graph.derivatives import DERIVATIVES, PIECEWISE_CONSTANT
from hesper_typed.graph.primitives import PREDICATES, Function

ROWS = np.array([2, 0, 2, 1, 2])
MASK = np.random.default_rng(1).random((2, 1, 3, 5)) < 0.7
MASK[0, 0, 1] = False


def np_attention(q, k, v, mask=None, causal=False):
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    weights = np.exp(q @ k.mT / math.sqrt(q.shape[-1])) * (1 if mask is None else mask)
    weights = np.tril(weights, k.shape[2] - q.shape[2]) if causal else weights
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v


def np_conv2d(x, w, stride=1, padding=0, dilation=1, groups=1):
    x = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    spans = [dilation * (size - 1) + 1 for size in w.shape[2:]]
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, axis=(2, 3))
    windows = windows[:, :, ::stride, ::stride, ::dilation, ::dilation]
    parts = zip(np.split(windows, groups, axis=1), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("bchwij,ocij->bohw", *part) for part in parts], axis=1)


def np_index_add(x, rows, values):
    x = x.copy()
    np.add.at(x, rows, values)
    return x


NUMPY = SimpleNamespace(
    **vars(np),
    attention=np_attention,
    conv2d=np_conv2d,
    index_add=np_index_add,
    erf=np.vectorize(math.erf),
    rsqrt=lambda x: x**-0.5,
    sigmoid=lambda x: 1 / (1 + np.exp(-x)),
    logsumexp=np.logaddexp.reduce,
)
OURS = SimpleNamespace(
    **{name: getattr(ht, name) for name in ht.__all__},
    attention=nn.attention,
    conv2d=nn.conv2d,
    sigmoid=nn.sigmoid,
)


def written(x, index, value, adds=False):
    x = x * 1
    x[index] = x[index] + value if adds else value
    return x


def with_zeros(xp, x):
    return x * xp.asarray(np.array([[1, 0, 1, 1, 1], [0, 1, 0, 1, 1], [1] * 5], np.float32))


UNARY = (
    "negative abs sign floor ceil round trunc sqrt rsqrt exp expm1 log log1p log2 log10 sin cos tan"
    " asin acos atan sinh cosh tanh asinh atanh erf sigmoid square reciprocal"
)
BINARY = "add subtract multiply divide pow maximum minimum atan2 hypot logaddexp remainder"
CASES = {
    "unary": (
        lambda xp, x: xp.stack([getattr(xp, f)(x[i]) for i, f in enumerate(UNARY.split())]),
        (len(UNARY.split()), 3),
    ),
    "binary": (
        lambda xp, x, y: xp.stack(
            [getattr(xp, f)(x[i], y[i]) for i, f in enumerate(BINARY.split())]
        ),
        (len(BINARY.split()), 5),
        (len(BINARY.split()), 5),
    ),
    "signs": (lambda xp, x, y: xp.abs(x - 0.5) + xp.copysign(x - 0.5, y - 0.5), (7,), (7,)),
    "acosh and powers": (lambda xp, x: xp.acosh(x + 1) + (-x) ** 3 + 2.0**x + x**0, (7,)),
    "where and clip": (lambda xp, x, y: xp.where(x > y, xp.clip(x, 0.3, 0.7), y), (9,), (9,)),
    "broadcast": (lambda xp, x, y, z: x * y + z, (3, 1, 5), (7, 1), ()),
    "shared": (lambda xp, x: x * x.T @ x, (3, 3)),
    "views": (lambda xp, x: xp.permute_dims(x, (2, 0, 1)).reshape(5, 6)[::-2, 1:5], (2, 3, 5)),
    "joins": (lambda xp, x, y: xp.concat([x, y, x[:, :0], x], axis=1), (3, 2), (3, 5)),
    "pad and roll": (lambda xp, x: xp.roll(xp.pad(x, ((1, 0), (2, 3))), 2, axis=1), (3, 5)),
    "repeat and tile": (lambda xp, x: xp.tile(xp.repeat(x, 3, axis=0), (2, 2)), (2, 3)),
    "repeat by counts": (lambda xp, x: xp.repeat(x, [2, 0, 3], axis=1), (2, 3)),
    "divmod": (lambda xp, x, y: xp.stack(divmod(3 * x, y)), (5,), (5,)),
    "triangles": (lambda xp, x: xp.tril(x) - xp.triu(xp.flip(x, axis=0), k=1), (3, 5)),
    "repeated rows": (lambda xp, x: x[xp.asarray(ROWS)], (3, 7)),
    "repeated pairs": (lambda xp, x: x[:, xp.asarray(ROWS), xp.asarray(ROWS - 1)], (2, 3, 5)),
    "masked": (lambda xp, x: x[xp.asarray(MASK[0, 0])], (3, 5)),
    "slice write": (lambda xp, x, v: written(x, np.s_[1:, ::2], v), (3, 5), (3,)),
    "slice add": (lambda xp, x, v: written(x, np.s_[:, 3], v, adds=True), (3, 5), (3,)),
    "repeated write": (lambda xp, x, v: written(x, xp.asarray(ROWS), v), (4, 3), (5, 3)),
    "index add": (lambda xp, x, v: xp.index_add(x, xp.asarray(ROWS), v), (4, 3), (5, 3)),
    "sum and mean": (lambda xp, x: xp.sum(x, axis=(0, 2)) * xp.mean(x), (3, 5, 7)),
    "max and min": (lambda xp, x: xp.max(x, axis=1) * xp.min(x), (3, 5, 2)),
    "var and std": (lambda xp, x: xp.var(x, axis=0) + xp.std(x), (5, 3)),
    "logsumexp": (lambda xp, x: xp.logsumexp(x, axis=1), (3, 7)),
    "prod": (lambda xp, x: xp.prod(x, axis=(0, 2)), (2, 3, 2)),
    "prod with zeros": (
        lambda xp, x, y: xp.prod(with_zeros(xp, x) + y - y[0], axis=1),
        (3, 5),
        (3, 1),
    ),
    "cumsum": (lambda xp, x: xp.cumsum(x, axis=0), (7, 3)),
    "cumprod with zeros": (lambda xp, x: xp.cumprod(with_zeros(xp, x), axis=1), (3, 5)),
    "sort": (lambda xp, x: xp.sort(x, axis=0), (7, 3)),
    "matmul": (lambda xp, a, b: a @ b, (2, 1, 3, 7), (3, 7, 5)),
    "matvec": (lambda xp, a, v, u: u @ a @ v, (5, 7), (7,), (5,)),
    "einsum": (lambda xp, a, b: xp.einsum("bij,kj->kib", a, b), (2, 3, 5), (7, 5)),
    "attention": (
        lambda xp, q, k, v: xp.attention(q, k, v, causal=True),
        *[(2, 4, 3, 6), (2, 2, 5, 6), (2, 2, 5, 3)],
    ),
    "masked attention": (
        lambda xp, q, k, v: xp.attention(q, k, v, mask=xp.asarray(MASK)),
        *[(2, 2, 3, 3), (2, 2, 5, 3), (2, 2, 5, 2)],
    ),
    "convolution": (lambda xp, x, w: xp.conv2d(x, w, padding=1), (2, 3, 5, 4), (5, 3, 3, 3)),
    "strided grouped convolution": (
        lambda xp, x, w: xp.conv2d(x, w, stride=3, padding=3, dilation=2, groups=2),
        *[(1, 4, 7, 6), (6, 2, 2, 3)],
    ),
    "empty": (lambda xp, x, y: x.sum(axis=0) + y, (0, 3), (3,)),
}


def finite_differences(function, arrays, step=1e-6):
    gradients = [np.zeros_like(array) for array in arrays]
    for array, gradient in zip(arrays, gradients, strict=True):
        for index in np.ndindex(array.shape):
            array[index] += step
            above = function(arrays)
            array[index] -= 2 * step
            gradient[index] = (above - function(arrays)) / (2 * step)
            array[index] += step
    return gradients


@pytest.mark.parametrize("case", CASES)
def test_gradient_agrees_with_finite_differences(case):
    function, *shapes = CASES[case]
    rng = np.random.default_rng(0)
    arrays = [np.asarray(rng.uniform(0.1, 0.9, shape)) for shape in shapes]
    weights = rng.normal(size=np.shape(function(NUMPY, *arrays)))
    expected = finite_differences(lambda xs: (function(NUMPY, *xs) * weights).sum(), arrays)

    gradient = ht.grad(lambda xs: (function(OURS, *xs) * ht.asarray(weights)).sum())
    tensors = [ht.asarray(array) for array in arrays]
    has_a_shape_that_depends_on_values = case == "masked"
    for run in [gradient] if has_a_shape_that_depends_on_values else [gradient, ht.jit(gradient)]:
        results = run(tensors)
        ht.eval(*results)
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(result.numpy(), wanted, rtol=2e-3, atol=2e-4)


@pytest.mark.parametrize(
    "case",
    ["binary", "shared", "repeated rows", "prod", "attention", "strided grouped convolution"],
)
def test_second_derivative_along_a_line(case):
    function, *shapes = CASES[case]
    rng = np.random.default_rng(0)
    starts = [rng.uniform(0.1, 0.9, shape) for shape in shapes]
    directions = [rng.normal(size=shape) for shape in shapes]

    def along(xp, t):
        points = (
            xp.asarray(x) + t * xp.asarray(d) for x, d in zip(starts, directions, strict=True)
        )
        return (function(xp, *points) ** 2).sum()

    h = 1e-4
    expected = (along(NUMPY, h) - 2 * along(NUMPY, 0.0) + along(NUMPY, -h)) / h**2
    second = ht.grad(ht.grad(lambda t: along(OURS, t)))(ht.zeros(()))
    assert second.item() == pytest.approx(expected, rel=2e-3)


def test_a_convolutions_weight_gradient_takes_a_large_batch_in_parts(monkeypatch):
    monkeypatch.setattr(convolution, "_MOST_WINDOW_ELEMENTS", 400)
    x, w = (np.random.default_rng(0).normal(size=shape) for shape in [(5, 2, 4, 3), (3, 2, 3, 2)])
    (wanted,) = finite_differences(lambda ws: (np_conv2d(x, *ws, padding=1) ** 2).sum(), [w])
    gradient = ht.grad(lambda w: (nn.conv2d(ht.asarray(x), w, padding=1) ** 2).sum())
    np.testing.assert_allclose(gradient(ht.asarray(w)).numpy(), wanted, rtol=1e-4, atol=1e-3)


def test_ties_share_the_gradient_and_zeros_do_not_hide_it():
    def gradient(function, values):
        return ht.grad(lambda x: function(x).sum())(ht.asarray(values)).tolist()

    assert gradient(ht.max, [3.0, 1.0, 3.0]) == [0.5, 0, 0.5]
    assert gradient(lambda x: ht.maximum(x, 1.0), [0.0, 1.0, 2.0]) == [0, 0.5, 1]
    assert gradient(nn.relu, [-1.0, 0.0, 2.0]) == [0, 0, 1]
    assert gradient(ht.prod, [2.0, 0.0, 3.0]) == [0, 6, 0]
    assert gradient(ht.cumprod, [2.0, 0.0, 3.0]) == [1, 8, 0]


def test_every_floating_function_has_a_derivative():
    on_bits = {f for f in Function if f.startswith("bitwise") or f.endswith(("shift", "invert"))}
    assert {*DERIVATIVES, *PIECEWISE_CONSTANT} == set(Function) - PREDICATES - on_bits
