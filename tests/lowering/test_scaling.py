"""Ten times the steps take ten times the launches, traffic and memory, and give NumPy's values."""

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import nn
from hesper_typed.graph import build
from hesper_typed.lowering import lower
from hesper_typed.lowering.ir.target import Target
from hesper_typed.tensor.handle import node_of
from tests.lowering.graphs import check


def chain(x):
    row = x[0]
    for _ in range(len(x)):
        row = ht.tanh(row) + ht.roll(row, 1) * 0.5
    return row


def restacked(x):
    return ht.stack([ht.tanh(row) for row in x])


def picked_one_by_one(x):
    return sum(x[ht.asarray([i, i // 2])] ** 2 for i in range(len(x)))


def filled(x):
    row, result = x[0], ht.zeros_like(x)
    for i in range(len(x)):
        result[i] = row = ht.tanh(row)
    return result


def recurrence(x):
    x = x * 1
    for i in range(1, len(x)):
        x[i] = ht.tanh(x[i - 1]) * x[i] + 0.5
    return x


def read_then_overwritten(x):
    x, total = x * 1, 0
    for i in range(len(x)):
        total = total + x[ht.asarray([i])] + x[i // 2 : i // 2 + 1] @ ht.eye(x.shape[1])
        x[i] = 1.0
    return x + total


each_loop = pytest.mark.parametrize(
    "loop", [chain, restacked, picked_one_by_one, filled, recurrence, read_then_overwritten]
)


def value_and_gradient(loop, x):
    return [node_of(y) for y in ht.value_and_grad(lambda x: (loop(x) ** 2).sum())(x)]


def given(*shape):
    return ht.Tensor(build.placeholder(shape, ht.float32))


def needs(outputs):
    """The launches, the bytes that they move, and the bytes that they reserve."""
    executable = lower(outputs, Target()).executable
    traffic = sum(launch.cost.bytes for launch in executable.launches)
    borrowed = sum(executable.buffers[len(executable.inputs) :])
    return np.array([len(executable.launches), traffic, borrowed])


@each_loop
def test_a_loop_over_rows_and_its_gradient_are_linear(loop):
    short, long = (needs(value_and_gradient(loop, given(steps, 64))) for steps in (20, 200))
    assert (long <= 13 * short).all(), long / short


@each_loop
@pytest.mark.parametrize("fuse", [True, False])
def test_what_a_loop_writes_in_place_is_not_missed(loop, fuse):
    x = ht.asarray(np.random.default_rng(0).uniform(-1, 1, (33, 5)))
    check(value_and_gradient(loop, x), rtol=1e-4, atol=1e-4, fuse=fuse)


@pytest.mark.parametrize("loop", [restacked, picked_one_by_one, recurrence, read_then_overwritten])
def test_gradients_that_are_added_row_by_row_agree_with_differences(loop):
    x, direction = np.random.default_rng(0).uniform(-1, 1, (2, 33, 5))
    above, below = (float((loop(ht.asarray(x + h * direction)) ** 2).sum()) for h in (0.01, -0.01))
    gradient = ht.grad(lambda x: (loop(x) ** 2).sum())(ht.asarray(x)).numpy()
    assert (gradient * direction).sum() == pytest.approx((above - below) / 0.02, rel=5e-3)


def test_the_gradient_of_a_recurrent_layer_is_linear():
    gradient = ht.grad(lambda x: nn.GRU(8, 8)(x)[0].sum())
    short, long = (needs([node_of(gradient(given(2, steps, 8)))]) for steps in (17, 170))
    assert (long <= 13 * short).all(), long / short


@pytest.mark.parametrize("causal", [True, False])
def test_the_memory_of_attentions_gradient_is_linear_in_the_sequence(causal):
    def reserved(length):
        gradient = ht.grad(lambda qkv: nn.attention(*qkv, causal=causal).sum())
        return needs([node_of(x) for x in gradient([given(1, 8, length, 16) for _ in "qkv"])])[2]

    assert reserved(10_000) <= 10 * reserved(1000)
