"""Every attention variant against NumPy, at awkward sizes."""

import math

import numpy as np
import pytest

from hesper_typed import runtime
from hesper_typed.graph import build
from hesper_typed.lowering import lower
from hesper_typed.lowering.ir.target import Target, preset
from hesper_typed.lowering.ops.variants import ATTENTION
from hesper_typed.shapes.dtypes import DType
from tests.lowering.forcing import forced, kernels


def operands(b, heads, kv_heads, t, s, e, f, dtype=np.float32):
    rng = np.random.default_rng(0)
    shapes = [(b, heads, t, e), (b, kv_heads, s, e), (b, kv_heads, s, f)]
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def attended(q, k, v, mask, causal, scale, bias=0.0, softcap=None):
    k, v = (np.repeat(x.astype(np.float64), q.shape[1] // x.shape[1], 1) for x in (k, v))
    t, s = q.shape[2], k.shape[2]
    allowed = np.tri(t, s, s - t if causal else s, bool) & (True if mask is None else mask)
    scores = q @ k.mT * scale
    scores = softcap * np.tanh(scores / softcap) if softcap else scores
    scores = np.where(allowed, scores + bias, -np.inf)
    weights = np.exp(scores - np.maximum(scores.max(-1, keepdims=True), -1e300))
    return weights @ v / np.maximum(weights.sum(-1, keepdims=True), 1e-300)


def heads_inside(array):
    """The layout that splitting a projection into heads leaves."""
    return build.permute(build.from_array(array.swapaxes(1, 2).copy()), (0, 2, 1, 3))


def attention(q, k, v, mask=None, *, causal=False, scale=0.3, bias=None, softcap=None):
    shape = (*q.shape[:3], k.shape[2])
    mask, bias = (
        None if x is None else build.broadcast(build.from_array(x), shape) for x in (mask, bias)
    )
    nodes = map(heads_inside, (q, k, v))
    return build.attention(*nodes, mask, scale=scale, causal=causal, bias=bias, softcap=softcap)


def check(q, k, v, mask=None, *, causal=False, scale=0.3, kernel="attention", **options):
    node = attention(q, k, v, mask, causal=causal, scale=scale, **options)
    assert kernels(node)[0].startswith(kernel)
    tolerance = 3e-3 if q.dtype == np.float16 else 3e-5
    with np.errstate(invalid="ignore"):
        want = attended(q, k, v, mask, causal, scale, **options)
    np.testing.assert_allclose(runtime.read(node), want, rtol=0, atol=tolerance)


@pytest.fixture(params=ATTENTION.variants, ids=lambda variant: variant.name)
def kernel(request):
    with forced(ATTENTION, request.param.name):
        yield f"attention_{request.param.name}"


def test_causal_with_grouped_heads(kernel):
    for t, s in [(70, 70), (5, 37), (37, 5), (1, 1)]:
        check(*operands(2, 6, 2, t, s, 12, 8), causal=True, kernel=kernel)


def test_no_mask(kernel):
    check(*operands(1, 2, 1, 35, 43, 12, 8), kernel=kernel)


def test_large_scores_do_not_overflow(kernel):
    q, k, v = operands(1, 2, 1, 9, 43, 12, 8)
    check(np.round(q * 3), np.round(k * 3), v, scale=1000 / np.log2(np.e), kernel=kernel)


def test_nan_reaches_the_queries_that_see_it(kernel):
    q, k, v = operands(1, 2, 2, 11, 11, 12, 8)
    k[0, 0, 6, 3] = q[0, 1, 2, 0] = np.nan
    check(q, k, v, causal=True, kernel=kernel)


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_hidden_keys_and_values_may_hold_anything(kernel, special):
    q, k, v = operands(1, 2, 2, 34, 45, 7, 5)
    mask = np.random.default_rng(1).random((34, 45)) < 0.5
    spoilt = [0, 13, 22, 44]
    mask[::2, spoilt] = False
    want = attended(q, k, v, mask, False, 0.3)
    k[:, :, spoilt] = v[:, :, spoilt] = special
    got = runtime.read(attention(q, k, v, mask))
    np.testing.assert_allclose(got[:, :, ::2], want[:, :, ::2], atol=3e-5)


@pytest.mark.parametrize("causal", [True, False])
def test_an_infinite_value_reaches_only_the_results_that_sum_it(kernel, causal):
    q, k, v = operands(1, 2, 1, 11, 11, 12, 8)
    want = attended(q, k, v, None, causal, 0.3)
    v[0, 0, 10, 3] = want[0, :, 10 * causal :, 3] = np.inf
    np.testing.assert_allclose(runtime.read(attention(q, k, v, causal=causal)), want, atol=3e-5)


def test_masks_with_odd_head_sizes(kernel):
    rng = np.random.default_rng(1)
    q, k, v = operands(3, 2, 2, 34, 45, 7, 5)
    padding = np.arange(45) >= np.array([0, 30, 45]).reshape(3, 1, 1, 1)
    check(q, k, v, padding, causal=True, kernel=kernel)
    check(q, k, v, rng.random((1, 2, 34, 45)) < 0.1, kernel=kernel)


def test_a_bias_broadcasts_and_may_hide_keys(kernel):
    rng = np.random.default_rng(1)
    q, k, v = operands(2, 4, 2, 34, 77, 7, 5)
    for shape in [(1, 4, 34, 77), (2, 1, 1, 77), (34, 1)]:
        bias = 3 * rng.standard_normal(shape, np.float32)
        check(q, k, v, bias=bias, causal=True, kernel=kernel)
        bias[rng.random(shape) < 0.3] = -np.inf
        check(q, k, v, bias=bias, kernel=kernel)


def test_extreme_biases(kernel):
    q, k, v = operands(2, 4, 2, 34, 77, 7, 5)
    bias = np.zeros((34, 77), np.float32)
    bias[0] = bias[:, 70] = -np.inf
    bias[1, :70] = bias[2, :40] = np.finfo(np.float32).min
    bias[1, 70:] = -np.inf
    bias[3, 50], bias[4, 5] = 1e30, np.nan
    want = attended(q, k, v, None, False, 0.3, bias)
    k[:, :, 70] = v[:, :, 70] = np.nan
    np.testing.assert_allclose(runtime.read(attention(q, k, v, bias=bias)), want, atol=3e-5)


def test_a_softcap_comes_before_the_bias_and_the_mask(kernel):
    rng = np.random.default_rng(1)
    q, k, v = operands(1, 4, 2, 34, 45, 7, 5)
    mask, bias = rng.random((34, 45)) < 0.7, rng.standard_normal((4, 1, 45)).astype(np.float16)
    q[0, 0, 3], q[0, 1, 5, 0] = 1e6 * q[0, 0, 3], np.nan
    for softcap in (0.5, 5.0):
        check(q, k, v, mask, bias=bias, softcap=softcap, kernel=kernel)


@pytest.mark.parametrize(("e", "f"), [(64, 64), (80, 96), (130, 127), (200, 256), (512, 509)])
def test_tiles_that_are_hidden_mixed_and_seen_with_no_features(e, f):
    q, k, v = operands(1, 2, 1, 75, 391, e, f)
    window = np.arange(391) > np.arange(75)[:, None] + 130
    with runtime.overridden(is_cpu=False, has_subgroups=False, has_int64=False):
        check(q, k, v, window, causal=True, scale=e**-0.5, kernel="attention_shared")
        check(q, k, v, causal=True, scale=e**-0.5, kernel="attention_shared")


@pytest.mark.parametrize("is_cpu", [True, False])
@pytest.mark.parametrize("filled", [1, 700, 2500])
def test_decoding_from_a_preallocated_cache_splits_the_keys(is_cpu, filled):
    with runtime.overridden(is_cpu=is_cpu):
        mask = np.arange(2500) < filled
        check(*operands(2, 4, 2, 1, 2500, 64, 70), mask, kernel="attention_decode")
        bias = np.where(mask, np.arange(2500) / 100, -np.inf).astype(np.float32)
        check(*operands(2, 4, 2, 1, 2500, 64, 70), bias=bias, kernel="attention_decode")


@pytest.mark.parametrize("is_cpu", [True, False])
@pytest.mark.parametrize("t", [2, 19])
def test_float16_and_values_wider_than_a_tile(is_cpu, t):
    with runtime.overridden(is_cpu=is_cpu):
        check(*operands(1, 2, 1, t, 21, 16, 132, np.float16), causal=True)


@pytest.mark.parametrize(("name", "keys"), [("registers", 300_000), ("shared", 200_000)])
def test_more_keys_than_a_loop_may_pass_over(name, keys):
    q, k, v = operands(1, 1, 1, 8, keys, 4, 4)
    with forced(ATTENTION, name):
        check(q, k, v + np.linspace(0, 1, keys, dtype=np.float32)[:, None])


def test_heads_too_wide_for_registers_and_no_keys():
    check(*operands(1, 1, 1, 3, 4, 600, 2), scale=0.05, kernel="")
    nodes = map(build.from_array, operands(1, 1, 1, 3, 0, 4, 2))
    node = build.attention(*nodes, None, scale=1.0, causal=False)
    np.testing.assert_array_equal(runtime.read(node), np.zeros((1, 1, 3, 2)))


def planned(target, t, s):
    q, k, v = (build.placeholder((1, 4, length, 64), DType.float32) for length in (t, s, s))
    return lower([build.attention(q, k, v, None, scale=1.0, causal=True)], target).executable


def test_few_queries_of_a_long_cache_fill_a_gpu():
    assert math.prod(planned(Target(), 40, 32_768).launches[0].workgroups) >= 1000


def test_more_spans_than_a_merge_may_pass_over_take_plain_kernels():
    q, k = (build.placeholder((1, 1, length, 1), DType.float32) for length in (1, 70_000_000))
    node = build.attention(q, k, k, None, scale=1.0, causal=False)
    target = Target(**preset(is_cpu=True), max_storage_buffers=32)
    assert not any(name.startswith("attention") for name in kernels(node, target))


each_family = pytest.mark.parametrize(
    "target", [Target(), Target(**preset(is_cpu=True))], ids=["gpu", "cpu"]
)


@each_family
def test_memory_is_linear_in_the_sequence(target):
    (launch,) = planned(target, 32_768, 32_768).launches
    assert sum(binding.nbytes for binding in launch.bindings) == 4 * (4 * 32_768 * 64 * 4)


@each_family
def test_a_new_cache_length_does_not_change_the_source(target):
    sources = {launch.wgsl for s in range(1, 3000, 37) for launch in planned(target, 1, s).launches}
    assert len(sources) == 3  # One span; several; and their merge.


def test_queries_of_no_elements_weigh_every_key_alike():
    q, k, v = operands(1, 1, 1, 2, 3, 0, 2)
    check(q, k, v, kernel="")


def test_float16_keys_and_values_are_widened_as_they_load(kernel):
    q, k, v = operands(2, 4, 2, 3, 37, 10, 6)
    k, v = k.astype(np.float16), v.astype(np.float16)
    keys, values = (build.cast(build.from_array(x), DType.float32) for x in (k, v))
    node = build.attention(build.from_array(q), keys, values, None, scale=0.3, causal=True)
    assert kernels(node) == [kernel]
    np.testing.assert_allclose(runtime.read(node), attended(q, k, v, None, True, 0.3), atol=3e-5)
