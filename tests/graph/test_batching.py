"""The batching rules give what a loop over the examples gives."""

import importlib
import pkgutil

import numpy as np
import pytest

from hesper_typed import graph, runtime
from hesper_typed.graph import build
from hesper_typed.graph import primitives as p
from hesper_typed.graph.batching import Batcher, batch
from hesper_typed.graph.node import Node, in_order
from tests.lowering.graphs import RandomGraph, check, expected


def test_every_primitive_with_operands_has_a_rule():
    names = (f"{graph.__name__}.{each.name}" for each in pkgutil.iter_modules(graph.__path__))
    values = (value for name in names for value in vars(importlib.import_module(name)).values())
    kinds = {x for x in values if isinstance(x, type) and issubclass(x, p.Primitive)}
    without = {kind for kind in kinds if batch.dispatch(kind) is batch.dispatch(object)}
    assert without == {p.Primitive, p.Input, p.Constant, p.Iota}


def with_leaves(outputs, leaves):
    copies = dict(leaves)
    for node in in_order(outputs):
        if node not in copies:
            inputs = tuple(copies[x] for x in node.inputs)
            copies[node] = Node(node.op, inputs, node.shape, node.dtype, node.value)
    return [copies[node] for node in outputs]


def batched_and_looped(seed, steps):
    """Some leaves, indices and random states among them, get shuffled values for each example."""
    outputs, rng = RandomGraph(seed, steps=steps).outputs(), np.random.default_rng(seed)
    size = int(rng.choice([1, 2, 3, 5]))
    leaves = [x for x in in_order(outputs) if x.value is not None and rng.random() < 0.6]
    wholes = {
        x: np.stack([rng.permutation(x.value.ravel()).reshape(x.shape) for _ in range(size)])
        for x in leaves
    }
    turns = [
        expected(with_leaves(outputs, {x: build.from_array(a[i, ...]) for x, a in wholes.items()}))
        for i in range(size)
    ]
    stand_ins = {x: build.placeholder(x.shape, x.dtype) for x in leaves}
    batcher = Batcher(size, {stand_ins[x]: build.from_array(a) for x, a in wholes.items()})
    batched = [batcher.stacked(batcher(node)) for node in with_leaves(outputs, stand_ins)]
    return batched, [np.stack(each) for each in zip(*turns, strict=True)]


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_random_graphs_agree_with_a_loop_in_numpy(first):
    for seed in range(first, first + 100):
        batched, looped = batched_and_looped(seed, steps=14)
        for got, want in zip(expected(batched), looped, strict=True):
            np.testing.assert_array_equal(got, want, err_msg=f"seed {seed}", strict=True)


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.full) for n in range(6, 60))]
)
def test_random_graphs_agree_with_a_loop_on_the_device(seed):
    batched, looped = batched_and_looped(seed, steps=12)
    check(batched)
    for node, want in zip(batched, looped, strict=True):
        np.testing.assert_array_equal(runtime.read(node), want, strict=True)
