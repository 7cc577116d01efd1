"""Fused, unfused and NumPy results are equal, for both families of kernels."""

import pytest

from tests.lowering.graphs import RandomGraph, check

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
@pytest.mark.parametrize("seed", range(12))
def test_a_random_graph_agrees_with_numpy(seed, target):
    check(RandomGraph(seed).outputs(), **TARGETS[target])


@pytest.mark.full
@pytest.mark.parametrize("seed", range(100, 220))
def test_more_random_graphs_agree_with_numpy(seed):
    targets = list(TARGETS.values())
    check(RandomGraph(seed, steps=20).outputs(), **targets[seed % len(targets)])
