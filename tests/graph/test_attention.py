"""Attention's decomposition and gradients hide what is masked, and take long inputs by blocks."""

import numpy as np
import pytest

from hesper_typed import runtime
from hesper_typed.graph import attention, build
from hesper_typed.graph.composites import decompose
from hesper_typed.graph.gradients import backpropagate
from tests.lowering.graphs import apply, array, expected
from tests.lowering.ops.test_attention import attended, operands


def on_device(nodes):
    runtime.evaluate(nodes)
    return [runtime.read(node) for node in nodes]


each_executor = pytest.mark.parametrize("run", [on_device, expected], ids=["wgpu", "numpy"])


def graph(q, k, v, mask, causal):
    nodes = [array(x) for x in (q, k, v)]
    shape = (*q.shape[:3], k.shape[2])
    allowed = None if mask is None else build.broadcast(array(mask, "bool"), shape)
    return nodes, build.attention(*nodes, allowed, scale=0.3, causal=causal)


def gradients(q, k, v, mask, causal):
    """Of half the sum of the result's squares."""
    nodes, result = graph(q, k, v, mask, causal)
    return backpropagate(apply("multiply", apply("multiply", result, result), 0.5), nodes)


def exact_gradients(q, k, v, mask, causal):
    group, keys = q.shape[1] // k.shape[1], k.shape[2]
    weights = attended(q, k, np.broadcast_to(np.eye(keys), (*k.shape[:3], keys)), mask, causal, 0.3)
    result = weights @ np.repeat(v, group, 1)
    of_weights = result @ np.repeat(v, group, 1).mT
    of_scores = 0.3 * weights * (of_weights - (weights * of_weights).sum(-1, keepdims=True))
    of_k, of_v = (
        x.reshape(*k.shape[:2], group, keys, -1).sum(2)
        for x in (of_scores.mT @ q, weights.mT @ result)
    )
    return of_scores @ np.repeat(k, group, 1), of_k, of_v


@each_executor
@pytest.mark.parametrize("special", [np.nan, -np.inf])
def test_what_no_query_sees_reaches_no_gradient(run, special):
    q, k, v = operands(2, 4, 2, 5, 9, 3, 6)
    mask = np.random.default_rng(1).random((5, 9)) < 0.7
    mask[:, [0, 6]] = mask[2] = False
    want = exact_gradients(q, k, v, mask, True)
    q[:, :, 2] = k[:, :, [0, 6]] = v[:, :, [0, 6]] = special
    for got, wanted in zip(run(gradients(q, k, v, mask, True)), want, strict=True):
        np.testing.assert_allclose(got, wanted, atol=2e-5)


@each_executor
def test_a_nan_spoils_only_the_gradients_of_the_sequence_that_sees_it(run):
    q, k, v = operands(1, 1, 1, 6, 6, 3, 2)
    same_sequence = np.arange(6)[:, None] // 3 == np.arange(6) // 3
    want = exact_gradients(q, k, v, same_sequence, False)
    k[0, 0, 4, 1] = np.nan
    for got, wanted in zip(run(gradients(q, k, v, same_sequence, False)), want, strict=True):
        wanted[:, :, 3:] = np.nan
        np.testing.assert_allclose(got, wanted, atol=2e-5)


@each_executor
@pytest.mark.parametrize("width", [4, 520])
def test_a_special_value_reaches_only_the_results_that_sum_it(run, width):
    q, k, v = operands(1, 2, 1, 6, 6, 4, width)
    want = attended(q, k, v, None, True, 0.3)
    v[0, 0, 2, :2] = want[0, :, 2:, :2] = np.inf, -np.inf
    v[0, 0, 4, 1:3] = np.inf, np.nan
    k[0, 0, 5, 0] = want[0, :, 4:, 1:3] = want[0, :, 5] = np.nan
    np.testing.assert_allclose(*run([graph(q, k, v, None, True)[1]]), want, atol=2e-5)


@each_executor
@pytest.mark.parametrize(("t", "s", "causal"), [(11, 14, True), (23, 5, True), (7, 5, False)])
def test_blocks_of_queries_add_up_to_the_whole(monkeypatch, run, t, s, causal):
    monkeypatch.setattr(attention, "_MOST_SCORES", 1)
    monkeypatch.setattr(attention, "_FEWEST_QUERIES", 4)
    given = (*operands(2, 4, 2, t, s, 3, 2), np.random.default_rng(1).random((t, s)) < 0.7, causal)
    results = run([decompose(graph(*given)[1]), *gradients(*given)])
    for got, want in zip(results, (attended(*given, 0.3), *exact_gradients(*given)), strict=True):
        np.testing.assert_allclose(got, want, atol=2e-5)


def test_no_keys_give_no_gradient():
    of_q, of_k, _ = on_device(gradients(*operands(1, 2, 1, 3, 0, 4, 2), None, True))
    np.testing.assert_array_equal(of_q, np.zeros((1, 2, 3, 4)))
    assert of_k.shape == (1, 1, 0, 4)


@each_executor
@pytest.mark.parametrize("most_queries", [4, 256])
@pytest.mark.parametrize(("bias_shape", "softcap"), [((4, 11, 14), 0.8), ((2, 1, 1, 14), None)])
def test_a_bias_and_a_softcap_have_pytorchs_gradients(
    monkeypatch, run, most_queries, bias_shape, softcap
):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(attention, "_MOST_SCORES", 1)
    monkeypatch.setattr(attention, "_FEWEST_QUERIES", most_queries)
    bias = np.random.default_rng(1).standard_normal(bias_shape, np.float32)
    bias[..., [2, 9]] = -np.inf
    arrays = [*operands(2, 4, 2, 11, 14, 3, 2), bias]
    mask = np.arange(14) != 5

    q, k, v, b = leaves = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in arrays]
    scores = q @ k.repeat_interleave(2, 1).mT * 0.3
    scores = (softcap * (scores / softcap).tanh() if softcap else scores) + b
    scores = scores.masked_fill(torch.tensor(~(np.tri(11, 14, 3, bool) & mask)), -np.inf)
    want = scores.softmax(-1) @ v.repeat_interleave(2, 1)
    wanted = [want.detach(), *torch.autograd.grad((want * want).sum(), leaves)]

    arrays[1][:, :, 2] = arrays[2][:, :, 9] = np.nan  # The bias hides these.
    nodes = [array(x) for x in arrays]
    allowed, added = (build.broadcast(x, scores.shape) for x in (array(mask, "bool"), nodes[3]))
    result = build.attention(
        *nodes[:3], allowed, scale=0.3, causal=True, bias=added, softcap=softcap
    )
    results = run([decompose(result), *backpropagate(apply("multiply", result, result), nodes)])
    for got, expected_value in zip(results, wanted, strict=True):
        np.testing.assert_allclose(got, expected_value, atol=2e-5)


@each_executor
def test_a_row_of_the_lowest_bias_weighs_every_key_alike(run):
    q, k, v = operands(1, 1, 1, 2, 5, 3, 2)
    bias = array(np.full((1, 1, 2, 5), np.finfo(np.float32).min))
    node = build.attention(*map(array, (q, k, v)), None, scale=1.0, causal=False, bias=bias)
    np.testing.assert_allclose(run([decompose(node)])[0][0, 0], [v.mean(2)[0, 0]] * 2, atol=1e-6)
