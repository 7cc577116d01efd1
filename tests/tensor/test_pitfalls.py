"""Where plain WGSL or a device's limits give another answer than NumPy, through the public API."""

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import nn, runtime

INF, NAN = np.inf, np.nan


def shifted(x):
    x = +x
    x[1:] = x[:-1]
    return x


def half(*values):
    return np.array(values, np.float16)


# A function, its operands, and the right answer.
VALUES = {
    "power": (lambda a, b: a**b, [[-2.0, -8, 0], [2.0, 3, 0]], [4, -512, 1]),
    "power by a scalar": (lambda a: a**3 + a**0, [[-8.0, 0]], [-511, 1]),
    "floor division": (lambda a: a // 2, [[-7]], [-4]),
    "integer remainder": (lambda a: a % 768, [[-1]], [767]),
    "float remainder": (lambda a: a % -2, [[5.5]], [-0.5]),
    "maximum": (lambda a: ht.maximum(a, 1), [[NAN, 0]], [NAN, 1]),
    "clip": (lambda a: ht.clip(a, 0, 1), [[NAN, 2]], [NAN, 1]),
    "sign": (ht.sign, [[NAN, -2]], [NAN, -1]),
    "max": (ht.max, [[1, NAN, 3]], NAN),
    "argmax": (ht.argmax, [[1, NAN, 3, NAN]], 1),
    "isnan": (lambda a: ht.isnan(a) & (a != a), [[NAN, 1]], [True, False]),
    "log1p": (ht.log1p, [[1e-8]], [1e-8]),
    "expm1": (ht.expm1, [[1e-8]], [1e-8]),
    "tanh": (ht.tanh, [[1e-5, 1000]], [1e-5, 1]),
    "sinh": (ht.sinh, [[1e-5]], [1e-5]),
    "asinh": (ht.asinh, [[1e30]], [np.arcsinh(1e30)]),
    "atan2": (ht.atan2, [[0.0], [0.0]], [0]),
    "shift": (lambda a: (a << 32) + (a >> 32), [[1, -1]], [0, -1]),
    "tanh GELU": (lambda a: nn.gelu(a, approximate=True), [[-13.24]], [0]),
    "constants": (lambda a: ht.stack([a - INF, a + NAN, a + 1e-7]), [0.0], [-INF, NAN, 1e-7]),
    "float16 variance": (nn.layer_norm, [half(795, -795)], [1, -1]),
    "three float16 values": (lambda a: a + a, [half(1, 2, 3)], [2, 4, 6]),
    "32 tensors": (lambda *parts: ht.concat(parts), [[n] for n in range(32)], range(32)),
    "an empty part": (lambda *parts: ht.concat(parts, 1), [[[], []], [[1.0], [2.0]]], [[1], [2]]),
    "an overlapping write": (shifted, [range(300)], [0, *range(299)]),
}

ROWS, LONG, MANY = 70_001, 140_003, 4_194_241


def counting(*shape):
    return (np.arange(np.prod(shape), dtype=np.float32) % 7).reshape(shape)


# A function that takes `ht` or `np` first, and the shapes of its operands.
SIZES = {
    "a copy past 65,535 workgroups": (lambda xp, x: x[::-1], [(MANY,)]),
    "a sum of millions": (lambda xp, x: (x * 0.1).sum(), [(MANY,)]),
    "a long inner product": (lambda xp, x: x @ x, [(LONG,)]),
    "a long product of matrices": (lambda xp, x: x @ x.T, [(5, LONG)]),
    "a long scan": (lambda xp, x: xp.cumsum(x), [(LONG,)]),
    "many rows": (lambda xp, x: x - x.max(axis=1, keepdims=True), [(ROWS, 3)]),
    "many batches": (lambda xp, x: x @ x, [(ROWS, 2, 2)]),
    "many sorts": (lambda xp, x: xp.sort(x), [(ROWS, 3)]),
}

each_way = pytest.mark.parametrize("way", ["fused", "unfused", "jitted"])


def computed(way, function, operands):
    tensors = list(map(ht.asarray, operands))
    with runtime.overridden(fuse=way != "unfused"):
        return (ht.jit(function) if way == "jitted" else function)(*tensors).numpy()


@each_way
@pytest.mark.parametrize("name", VALUES)
def test_values_that_plain_wgsl_gets_wrong(name, way):
    function, operands, expected = VALUES[name]
    np.testing.assert_allclose(computed(way, function, operands), expected, rtol=1e-6, atol=1e-30)


@each_way
@pytest.mark.parametrize("name", SIZES)
def test_sizes_past_the_limits_of_one_launch(name, way):
    function, shapes = SIZES[name]
    operands = [counting(*shape) for shape in shapes]
    expected = function(np, *(x.astype(np.float64) for x in operands))
    result = computed(way, lambda *tensors: function(ht, *tensors), operands)
    np.testing.assert_allclose(result, expected, rtol=1e-6)


@each_way
def test_a_tensor_may_be_larger_than_one_binding(way):
    def ends(places):
        x = ht.arange(2**25 + 3)
        x[places] = -1
        return x[::-1][:4] + x[:4]

    with runtime.overridden(max_binding_bytes=2**27):
        result = computed(way, ends, [[1, -1]])
    assert result.tolist() == [-1, 2**25, 2**25 + 2, 2**25 + 2]


@each_way
def test_thousands_of_chained_operations(way):
    def chain(x):
        for _ in range(1000):
            x = (x + x) // 2 + 1
        return x

    assert computed(way, chain, [[0, 5]]).tolist() == [1000, 1005]


@each_way
def test_empty_and_scalar_tensors(way):
    def totals(empty, scalar):
        return ht.stack([empty.sum(), empty.prod(), (empty.T @ empty).max(), scalar.mean()])

    assert computed(way, totals, [np.zeros((0, 3)), 2.5]).tolist() == [0, 1, 0, 2.5]


@each_way
@pytest.mark.parametrize(
    "use",
    [
        lambda x, index: x[index],
        lambda x, index: ht.take_along_axis(x, index, 0).sum(),
        lambda x, index: ht.index_add(x, index, 1.0),
    ],
)
def test_an_index_that_the_device_computed_is_checked(use, way):
    with pytest.raises(IndexError, match="index 3 is out of range for an axis of size 3"):
        computed(way, lambda x, index: use(x, index + 1), [[1.0, 2, 3], [0, 2]])


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x[[0], [0]],
        lambda x: x.flatten()[[-1]],
        lambda x: ht.take_along_axis(x, ht.zeros((len(x), 1), dtype=ht.int32), 1),
        lambda x: x.argmax(),
        lambda x: ht.argsort(x.flatten()),
        lambda x: ht.nonzero(x),
        lambda x: ht.arange(x.size, dtype=ht.uint32),
    ],
)
def test_positions_past_int32_are_refused(use):
    with pytest.raises(ht.ShapeError, match="cannot number 2,500,000,000 elements"):
        use(ht.zeros((50_000, 50_000)))
