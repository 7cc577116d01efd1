"""Fused, unfused and NumPy results are equal, for both families of kernels."""

import numpy as np
import pytest

from hesper_typed import Tensor, runtime
from tests.lowering.graphs import RandomGraph, check, expected

VECTORS = ("elements", "vector")
TARGETS = {
    "fused": {},
    "unfused": {"fuse": False},
    "vectors": {"variants": (VECTORS,)},
    "gpu": {"portable": True, "is_cpu": False},
    "gpu_vectors": {"is_cpu": False, "variants": (VECTORS,)},
    "cramped": {"max_binding_bytes": 2048, "max_workgroups": 5, "variants": (VECTORS,)},
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("seed", range(8))
def test_a_random_graph_agrees_with_numpy(seed, target):
    check(RandomGraph(seed).outputs(), **TARGETS[target])


@pytest.mark.parametrize("seed", range(20, 32))
def test_results_read_one_by_one_survive_each_others_writes(seed):
    graph = RandomGraph(seed)
    held = graph.outputs(count=5)
    wanted = expected(held)
    tensors = [Tensor(node) for node in held]
    for place in graph.rng.permutation(len(held)):
        runtime.evaluate([held[place]])
    for tensor, want in zip(tensors, wanted, strict=True):
        np.testing.assert_array_equal(tensor.numpy(), want)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(100, 190))
def test_more_random_graphs_agree_with_numpy(seed):
    targets = list(TARGETS.values())
    check(RandomGraph(seed, steps=20).outputs(), **targets[seed % len(targets)])
