"""The CPU kernels against the oracle, at awkward sizes and on special values."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hesper_typed as ht
from hesper_typed import nn, runtime
from hesper_typed.graph import build
from hesper_typed.graph.node import Node
from hesper_typed.graph.primitives import Convolution, Primitive
from hesper_typed.graph.quantized import Block, from_blocks
from hesper_typed.runtime.cpu import attention, blas, cache, convolution, kernels
from hesper_typed.runtime.reference import primitives
from tests.lowering.graphs import apply, array, check, normal, reduce

SPECIALS = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-30, -1e-30, 3e38, -3e38]


@pytest.mark.parametrize("name", ["erf", "sigmoid", "rsqrt"])
def test_a_function_is_within_a_few_roundings_everywhere(name):
    x = np.concatenate([np.linspace(-80, 80, 9001), np.linspace(-5, 5, 40001), SPECIALS])
    check([apply(name, array(np.append(x, np.logspace(-30, 30, 200))))], rtol=4e-7)


def test_erf_keeps_its_bounds_and_the_sign_of_zero():
    x = np.append(np.linspace(0, 4.1, 5000), np.logspace(math.log10(4.1), 38, 5000))
    y = ht.erf(ht.asarray(x, dtype=ht.float32)).numpy()
    assert (y <= 1).all()
    assert (y[5000:] == 1).all()
    assert np.signbit(ht.erf(ht.asarray([0.0, -0.0])).numpy()).tolist() == [False, True]
    assert nn.gelu(ht.asarray([-1e10, -30.0, 1e10])).tolist() == [0, 0, 1e10]


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "bool"])
def test_where_passes_every_bit_on(dtype):
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        x, y = rng.choice([*SPECIALS, 1, -2], (2, 40, 51)).astype(dtype)
    condition = rng.random((40, 51)) < 0.5
    zero, minus_zero = np.zeros((), dtype), np.array(-0.0).astype(dtype)
    for operands in itertools.product([condition, condition[0]], *[[x, y[:, :1], zero]] * 2):
        for last in (operands[2], minus_zero):
            given = (*operands[:2], last)
            got = runtime.read(apply("where", *(array(each, each.dtype) for each in given)))
            assert got.tobytes() == np.where(*given).tobytes()


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((1 << 20,), (0,)), ((1 << 18, 3), (0,)), ((3, 1024), (1,)), ((300, 2, 300), (0, 2))],
)
@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_long_sum_keeps_its_digits(shape, axes, is_transposed):
    x = array(np.full(shape[::-1] if is_transposed else shape, 0.1))
    x = build.permute(x, tuple(reversed(range(x.ndim)))) if is_transposed else x
    check([reduce("sum", x, *axes)], rtol=1e-6)


def test_sums_go_past_the_last_whole_number_of_their_dtype():
    steps = np.ones((1000, 2), np.float32)
    steps[0] = 1 << 24
    assert ht.asarray(steps[:-1]).sum(0).tolist() == [(1 << 24) + 998] * 2
    halves = ht.asarray(np.ones((4096, 2), np.float16))
    assert halves.sum(0).tolist() == (halves.T @ halves)[0].tolist() == [4096, 4096]
    added = build.scatter(
        array([0, 0], "float16"),
        array(np.zeros(4096), "int32"),
        array(np.ones(4096), "float16"),
        0,
        adds=True,
    )
    assert runtime.read(added).tolist() == [4096, 0]


@pytest.mark.parametrize("dtype", ["int32", "uint32"])
def test_integers_wrap(dtype):
    x = array(np.random.default_rng(0).integers(1 << 30, 1 << 31, (5, 5)), dtype)
    added = build.scatter(x, array([1, 1, 4, 1, 0], "int32"), x, 1, adds=True)
    check([apply("multiply", x, x), reduce("sum", x, 0), build.matmul(x, x), added])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("seed", range(12))
def test_convolution(monkeypatch, seed, dtype):
    rng = np.random.default_rng(seed)
    for module in (blas, convolution):
        monkeypatch.setattr(module, "TILE_ELEMENTS", [1, 500, 5000][seed % 3])
    monkeypatch.setattr(convolution, "_FEWEST_POSITIONS", 10)
    groups, c, out, kh, kw, *steps = map(int, rng.integers(1, 4, 9))
    steps[:2] = steps[:2] if seed < 6 else (1, 1)
    padding = tuple(map(tuple, rng.integers(0, 3, (2, 2)).tolist()))
    padding = padding if seed % 2 else ((0, 0), (0, 0))
    op = Convolution(tuple(steps[:2]), padding, tuple(steps[2:]), groups)
    x = build.permute(normal(3, 9, 8, groups * c, dtype=dtype), (0, 3, 1, 2))
    weight = normal(groups * out, c, kh, kw, dtype=dtype)
    check([build.convolution(x, weight, op)], rtol=2e-3 * (dtype == "float16"), atol=1e-5)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("t", "s"), [(1, 13), (7, 7), (11, 4), (5, 1)])
@pytest.mark.parametrize("scores", [1, 150, 1 << 17])
def test_attention_under_every_broadcast_of_a_mask_and_a_bias(monkeypatch, causal, t, s, scores):
    for module in (blas, attention):
        monkeypatch.setattr(module, "TILE_ELEMENTS", scores)
    monkeypatch.setattr(attention, "_SHORT_ROW", 5)
    monkeypatch.setattr(attention, "_FEWEST_QUERIES", 3)
    rng, whole = np.random.default_rng(0), (3, 4, t, s)
    for number, shape in enumerate([None, *itertools.product(*((1, n) for n in whole))]):
        kv_heads = (1, 2, 4)[number % 3]
        q = build.permute(normal(3, t, 4, 5), (0, 2, 1, 3))
        k, v = normal(3, kv_heads, s, 5, seed=1), normal(3, kv_heads, s, 6, seed=2)
        mask = shape and build.broadcast(array(rng.random(shape) < 0.6, "bool"), whole)
        options = {"scale": 0.7, "causal": causal, "softcap": (None, 1.5)[number % 2]}
        if shape:
            bias = np.where(rng.random(shape) < 0.7, rng.standard_normal(shape), -np.inf)
            bias = build.broadcast(array(bias), whole)
            check([build.attention(q, k, v, mask, bias=bias, **options)], atol=2e-6)
        check([build.attention(q, k, v, mask, **options)], atol=2e-6)


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("operand", range(3))
def test_attention_shows_a_special_value_only_to_the_queries_that_see_it(special, operand):
    q, k, v = operands = [normal(1, 2, 6, 4, seed=seed) for seed in range(3)]
    operands[operand].value[0, 0, 3, 1] = special
    check([build.attention(q, k, v, None, scale=0.5, causal=True)], atol=2e-6)


@pytest.mark.parametrize("block", Block)
def test_packed_weights_in_products_and_embeddings(monkeypatch, block):
    monkeypatch.setattr(kernels, "TILE_ELEMENTS", 600)
    # With bytes under 60, every scale is a small finite number.
    rows = np.random.default_rng(0).integers(0, 60, (7, 256 // block.elements * block.nbytes))
    weight = from_blocks(rows.astype(np.uint8), block)
    values = runtime.read(weight)
    assert_array_equal(values, primitives.compute(weight, [runtime.read(weight.inputs[0])]))
    x, indices = normal(3, 256), array([[6, 0], [6, 2]], "int32")
    for _ in range(2):
        product = runtime.read(build.matmul(x, build.transpose(weight)))
        assert_allclose(product, runtime.read(x) @ values.T, atol=1e-4 * np.abs(values).max())
        check([build.gather(weight, indices, 0), build.gather(weight, indices, 1)])
        check([apply("add", weight, 1.0)])


def test_a_primitive_without_a_kernel_runs_on_its_reference(monkeypatch):
    @dataclass(frozen=True)
    class Mirror(Primitive):
        pass

    def meaning(node, operands, known=primitives._apply):
        return operands[0][::-1] if isinstance(node.op, Mirror) else known(node, operands)

    monkeypatch.setattr(primitives, "_apply", meaning)
    x = apply("add", array([1, 2, 3]), 1.0)
    mirrored = Node(Mirror(), (x,), x.shape, x.dtype)
    result = apply("subtract", apply("negative", mirrored), x)
    assert runtime.read(result).tolist() == [-6, -6, -6]


def test_an_eager_graph_is_compiled_once_for_each_structure_and_constant(monkeypatch):
    compiled = []

    def compile_graph(*arguments, sound=cache.compile_graph):
        compiled.append(None)
        return sound(*arguments)

    monkeypatch.setattr(cache, "compile_graph", compile_graph)
    cases = [(1.0, 0.0), (2.0, 0.0), (1.0, -0.0), (1.0, np.nan), (3.0, np.nan), (-1.0, -0.0)]
    results = [(ht.asarray([x]) / divisor).item() for x, divisor in cases]
    assert_array_equal(results, [np.inf, np.inf, -np.inf, np.nan, np.nan, np.inf])
    assert len(compiled) == 3
    monkeypatch.setattr(cache, "_CAPACITY_BYTES", 0)
    assert [(ht.asarray([1.0]) / 0.0).item() for _ in range(3)] == [np.inf] * 3
    assert len(compiled) == 5


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_attention_over_a_float16_cache_ignores_its_unused_room(dtype):
    q, (k, v) = normal(2, 4, 3, 5, dtype=dtype), (normal(2, 2, 9, 5, dtype="float16") for _ in "kv")
    k.value[:, :, 6:] = v.value[:, :, 6:] = np.nan
    mask = build.broadcast(array(np.arange(9) < 6, "bool"), (2, 4, 3, 9))
    result = build.attention(q, k, v, mask, scale=0.5, causal=False)
    check([result], rtol=1e-3 * (dtype == "float16"), atol=2e-6)
