"""Reusing memory changes no value: random graphs and programs agree with the oracle."""

import functools
import operator
import os
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hesper_typed as ht
from hesper_typed import Tensor, runtime
from hesper_typed.graph import build
from hesper_typed.graph.node import Node, in_order
from hesper_typed.graph.primitives import Input
from hesper_typed.tensor.handle import node_of
from tests.lowering.graphs import RandomGraph, check, expected

SEEDS = int(os.environ.get("HESPER_TEST_ROUNDS", "3")) * 10
GROUPS = range(5)


def seeds(group):
    return range(group * SEEDS, (group + 1) * SEEDS)


class WritingGraph(RandomGraph):
    """It writes far more often, and its larger arrays take the kernels for large ones."""

    def __init__(self, seed):
        sizes = (1, 2, 3, 4, 4, 8, 12) if seed % 3 else (1, 4, 16, 70)
        super().__init__(seed, sizes, steps=16, largest=6000)

    make_another_write = make_yet_another_write = RandomGraph.make_write
    make_another_scatter = RandomGraph.make_scatter

    def make_shift(self, x):
        """A write whose values overlap the place that they go to."""
        part = build.narrow(x, 0, 0, -(-x.shape[0] // 2))
        starts = (x.shape[0] - part.shape[0], *[0] * (x.ndim - 1))
        return build.write_slice(x, starts, (1,) * x.ndim, part)

    def make_product(self, x):
        """Products would soon be too large to be exact."""
        return self.make_binary(x)


@pytest.mark.parametrize("group", GROUPS)
def test_random_graphs(group):
    for seed in seeds(group):
        check(RandomGraph(seed).outputs())
        check(WritingGraph(seed).outputs(), rtol=1e-6)


@pytest.mark.parametrize("group", GROUPS)
def test_results_read_one_by_one_survive_each_others_writes(group):
    for seed in seeds(group):
        graph = WritingGraph(seed)
        held = graph.outputs(count=6)
        wanted, tensors = expected(held), [Tensor(node) for node in held]
        for place in graph.rng.permutation(len(held)):
            runtime.evaluate([held[place]])
        for tensor, want in zip(tensors, wanted, strict=True):
            np.testing.assert_allclose(tensor.numpy(), want, rtol=1e-6, err_msg=str(seed))


@pytest.mark.parametrize("group", GROUPS)
def test_a_replay_writes_only_to_spent_inputs_and_its_outputs_share_nothing(executor, group):
    for seed in seeds(group):
        outputs = WritingGraph(seed).outputs(count=4)
        outputs = [node for node in outputs if node.value is None]
        leaves = [node for node in in_order(outputs) if node.value is not None]
        wanted, arrays = expected(outputs), [leaf.value for leaf in leaves]
        for leaf in leaves:
            leaf.value = None
        program = executor.compile(leaves, outputs, ())
        for call in range(3):
            inputs = [build.identity(build.from_array(array)) for array in arrays]
            for node in inputs:
                runtime.evaluate([node])
            spent = inputs[:: call + 1]
            values = program(inputs, spent)
            for node, value, want in zip(outputs, values, wanted, strict=True):
                got = runtime.read(Node(Input(), (), node.shape, node.dtype, value))
                np.testing.assert_allclose(got, want, rtol=1e-6, err_msg=str(seed), strict=True)
                value.data[...] = 7  # As a later write in place would.
            for node, array in zip(inputs, arrays, strict=True):
                if node.value is not None or node not in spent:
                    assert_array_equal(runtime.read(node), array, str(seed))


def random_program(seed):
    """Statements over a list of 4 by 4 arrays. `copy` gives NumPy the meaning that tensors have."""
    draw = random.Random(seed)

    def statement():
        a, b, c = (draw.randrange(4) for _ in range(3))
        i, j = draw.randrange(4), draw.randrange(4)

        def put(value):
            return lambda xs, at, copy: xs.__setitem__(a, copy(value(xs)))

        def write(index, value):
            return lambda xs, at, copy: xs[a].__setitem__(index(at), copy(value(xs)))

        return draw.choice(
            [
                put(lambda xs: xs[b].T),
                put(lambda xs: xs[b][::-1]),
                put(lambda xs: xs[b].reshape(2, 8).reshape(4, 4)),
                put(lambda xs: xs[b] - xs[c].T),
                put(lambda xs: xs[b] + xs[c][i]),
                put(lambda xs: xs[b] @ xs[c] % 5),
                write(lambda at: i, lambda xs: xs[b][j]),
                write(lambda at: (slice(None), i), lambda xs: xs[b][j] + 1),
                write(lambda at: slice(1, None), lambda xs: xs[b][:-1]),
                write(lambda at: at, lambda xs: xs[b][1:3]),
                write(lambda at: (..., at), lambda xs: xs[b][:, 2:] * 2),
            ]
        )

    statements, early = [statement() for _ in range(draw.randrange(1, 9))], draw.randrange(4)

    def run(state, at, copy):
        old, xs = copy(state[early][1:]), list(state)
        for each in statements:
            each(xs, at, copy)
        return old, xs[-1] + 0, copy(xs[0].T)

    return run


@pytest.mark.parametrize("wrap", [ht.jit, lambda function: function], ids=["jit", "eager"])
def test_programs_of_views_and_writes_leave_every_earlier_value_alone(wrap):
    for seed in range(2 * SEEDS):
        run, rng = random_program(seed), np.random.default_rng(seed)
        arrays = list(rng.integers(-3, 4, (4, 4, 4)).astype(np.float32))
        tensors, kept = [ht.asarray(array) for array in arrays], []
        step = wrap(functools.partial(run, copy=operator.itemgetter(...)))
        for _ in range(4):
            at = rng.permutation(4)[:2].astype(np.int32)
            kept += zip(step(tensors, ht.asarray(at)), run(arrays, at, np.copy), strict=True)
            which = rng.integers(4)
            kept.append((tensors[which][::2].T, arrays[which][::2].T.copy()))
            ht.eval(*(x for x in (*tensors, *(x for x, _ in kept)) if rng.random() < 0.7))
        for tensor, array in (*kept, *zip(tensors, arrays, strict=True)):
            assert_array_equal(tensor.numpy(), array, str(seed))


def address(tensor):
    ht.eval(tensor)
    return node_of(tensor).value.data.ctypes.data


def append(cache, at):
    cache[:, at] = at.astype(ht.float32)
    return cache.sum()


@pytest.mark.parametrize("step", [append, ht.jit(append)], ids=["eager", "jit"])
def test_a_cache_is_written_in_place_unless_its_old_value_can_be_seen(step):
    cache = ht.zeros((3, 50))
    before, old = address(cache), cache[0]
    assert step(cache, ht.asarray([4])).item() == 12
    assert (after := address(cache)) != before
    assert old.sum().item() == 0
    assert [step(cache, ht.asarray([i])).item() for i in (1, 2, 3)] == [15, 21, 30]
    assert address(cache) == after


def test_a_jitted_function_may_return_the_value_that_it_overwrites():
    @ht.jit
    def step(x):
        old = Tensor(node_of(x))
        x[0] += 1
        return old

    x = ht.zeros((2,))
    assert [step(x).tolist() for _ in range(3)] == [[0, 0], [1, 0], [2, 0]]


@pytest.mark.parametrize("then", [lambda weight: weight, lambda weight: weight * 2])
def test_a_weight_that_is_kept_decoded_is_never_written(then):
    @ht.jit
    def step(half):
        weight = half.astype(ht.float32)
        return weight @ weight, then(weight)

    half = ht.asarray(np.eye(2, dtype=np.float16))
    for _ in range(3):
        product, other = step(half)
        other[0] = 5.0
        assert other[0].tolist() == [5, 5]
        assert product.tolist() == [[1, 0], [0, 1]]


def test_an_array_from_the_host_is_never_written():
    array = np.zeros((3, 50), np.float32)
    cache = Tensor(build.from_array(array))
    assert ht.jit(append)(cache, ht.asarray([2])).item() == 6
    assert not array.any()
