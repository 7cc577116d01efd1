"""Fused, unfused and NumPy results are equal, for both families of kernels."""

import numpy as np
import pytest

from hesper_typed import Tensor, runtime
from hesper_typed.lowering import lower
from tests.lowering.graphs import BranchingGraph, RandomGraph, check, expected

VECTORS = ("elements", "vector")
TARGETS = {
    "fused": {},
    "unfused": {"fuse": False},
    "vectors": {"variants": (VECTORS,)},
    "gpu": {"portable": True, "is_cpu": False},
    "gpu_vectors": {"is_cpu": False, "variants": (VECTORS,)},
    "cramped": {"max_binding_bytes": 2048, "max_workgroups": 5, "variants": (VECTORS,)},
}
ALWAYS = ("horizontal", "always")
MERGING = {
    "native": {"variants": (ALWAYS,)},
    "gpu": {"is_cpu": False, "variants": (ALWAYS, VECTORS)},
    "least": {"portable": True, "is_cpu": False, "variants": (ALWAYS,)},
    "cramped": {"max_binding_bytes": 2048, "max_workgroups": 5, "variants": (ALWAYS,)},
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


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(8, 60))]
)
def test_horizontally_fused_graphs_agree_with_numpy(seed):
    targets = list(MERGING.values())
    check(BranchingGraph(seed).outputs(count=6), **targets[seed % len(targets)])


def test_the_branching_graphs_have_merged_products_twins_and_small_kernels():
    found = set()
    for seed in range(8):
        with runtime.overridden(**MERGING["native"]):
            lowered = lower(BranchingGraph(seed).outputs(count=6), runtime.target())
        merged = (launch for launch in lowered.executable.launches if "+" in launch.name)
        found |= {
            (x.name.startswith("mat"), x.name.count("+") == x.wgsl.count("} else if workgroup_id"))
            for x in merged
        }
    assert found == {(True, True), (True, False), (False, True)}
