"""Tensors larger than one buffer, on a device whose largest is made small."""

import gc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hesper_typed as ht
from hesper_typed import gpu, nn, runtime
from hesper_typed.graph.quantized import Block
from hesper_typed.runtime import backend
from hesper_typed.runtime.accelerator.executor import AcceleratorExecutor
from hesper_typed.tensor.handle import node_of
from tests.lowering.graphs import RandomGraph, check
from tests.lowering.ops.test_quantized import weights

LARGEST = 40_000
"""Not a power of two, as 2 GiB less a byte is not. Segments are of 32 KiB."""


@pytest.fixture(
    autouse=True,
    params=[{}, {"max_binding_bytes": 1 << 14, "max_storage_buffers": 11, "is_cpu": False}],
    ids=["native", "gpu_with_few_small_bindings"],
)
def small_buffers(request, monkeypatch):
    """An executor of its own, whose device refuses a buffer over the limit."""
    device = backend.accelerator("a test").memory.device
    allocate = device.allocate

    def checked(nbytes):
        assert nbytes <= LARGEST
        return allocate(nbytes)

    monkeypatch.setattr(device, "allocate", checked)
    monkeypatch.setattr(device, "target", replace(device.target, max_buffer_bytes=LARGEST))
    monkeypatch.setattr(backend, "_executor", executor := AcceleratorExecutor(device))
    with runtime.overridden(**request.param):
        yield
    gc.collect()
    with executor.memory:
        executor.memory.pool.trim(0)


def table(rows=701, width=37, dtype=np.float32):
    return np.random.default_rng(0).integers(-4, 5, (rows, width)).astype(dtype)


def stored(values):
    ht.eval(x := ht.asarray(values))
    assert len(node_of(x).value.allocation.segments) > 1
    return x


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.bool_])
def test_it_is_uploaded_gathered_from_read_and_saved(dtype, tmp_path):
    x = stored(values := table(1101, dtype=dtype))
    assert_array_equal(x.numpy(), values)
    rows = np.array([0, 1100, 221, 222, 442, 443, -1, 886])
    assert_array_equal(x[ht.asarray(rows)].numpy(), values[rows])
    ht.save(tmp_path / "x.safetensors", {"x": x})
    assert_array_equal(ht.load(tmp_path / "x.safetensors")["x"].numpy(), values)


def test_it_is_created_computed_with_and_reduced():
    x = (ht.arange(30_011) % 7).astype(ht.float32)
    ht.eval(x)
    values = np.arange(30_011) % 7
    assert_array_equal((x[5:] - x[:-5]).numpy(), values[5:] - values[:-5])
    assert x.sum().item() == values.sum()
    assert_array_equal(x[8190:8200].numpy(), values[8190:8200])
    assert_array_equal(ht.cumsum(x[:12_000]).numpy(), values[:12_000].cumsum())


def test_it_is_multiplied_from_either_side():
    x, few = stored(values := table()), table(3)
    assert_array_equal((ht.asarray(few[:1]) @ x.T).numpy(), few[:1] @ values.T)
    assert_array_equal((x @ ht.asarray(few.T)).numpy(), values @ few.T)
    assert_array_equal((ht.asarray(values[:, :2].T) @ x).numpy(), values[:, :2].T @ values)


def test_it_is_written_in_place_and_an_earlier_copy_keeps_its_values():
    x = stored(values := table())
    before, original = x[...], values.copy()
    x[219:224] = values[219:224] = 9.0
    ht.eval(x)
    x[ht.asarray([700, 3])] = values[[700, 3]] = -7.0
    assert_array_equal(x.numpy(), values)
    assert_array_equal(before.numpy(), original)


def test_a_jitted_step_trains_an_embedding():
    layer, tokens = nn.Embedding(701, 37), ht.asarray([700, 221, 0, 221])
    layer.weight = stored(values := table())
    gradient = ht.jit(ht.grad(lambda weight: weight[tokens].sum()))
    wanted = np.zeros_like(values)
    np.add.at(wanted, tokens.numpy(), 1)
    for _ in range(2):
        assert_array_equal((layer.weight - gradient(layer.weight)).numpy(), values - wanted)


@pytest.mark.parametrize("block", [Block.Q8_0, pytest.param(Block.Q4_K, marks=pytest.mark.full)])
def test_a_quantised_table_is_gathered_from_and_multiplied(block):
    packed, values = weights(block, 301 if block is Block.Q4_K else 901, blocks=3)
    x, rows = ht.Tensor(packed), np.array([0, 75, 76, 300, -1, 151])
    assert_array_equal(x[ht.asarray(rows)].numpy(), values[rows])
    assert len(packed.inputs[0].value.allocation.segments) > 1
    for count in (1, 5):
        vectors = table(count, values.shape[1])
        wanted = vectors @ values.T
        assert_allclose((ht.asarray(vectors) @ x.T).numpy(), wanted, atol=1e-5 * abs(wanted).max())


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(3, 30))]
)
def test_random_graphs_of_them_agree_with_numpy(seed):
    graph = RandomGraph(seed, sizes=(20, 24, 27), steps=0, largest=24_000)
    graph.nodes = [graph.leaf((23, 24, 27))]
    makers = [graph.make_binary, graph.make_write, graph.make_pad, graph.make_normalised]
    for _ in range(4):
        graph.nodes.append(graph.pick([*makers, graph.make_scatter])(graph.nodes[-1]))
    check(graph.outputs())


def test_it_has_no_raw_buffer_and_is_none_the_worse_for_being_asked():
    x = stored(values := table())
    with pytest.raises(ValueError, match="largest buffer, 40,000 bytes"):
        gpu.buffer_of(x)
    assert_array_equal(x.numpy(), values)


def test_memory_returns_when_a_later_segment_is_refused(monkeypatch):
    device = backend.accelerator("a test").memory.device
    allocate, free, live = device.allocate, device.free, []
    with monkeypatch.context() as patch:
        patch.setattr(device, "free", lambda x: (live.remove(x), free(x)))
        patch.setattr(
            device, "allocate", lambda n: None if live else live.append(allocate(n)) or live[0]
        )
        x = ht.asarray(values := table())
        with pytest.raises(ht.DeviceError, match="no room"):
            ht.eval(x)
    assert not live
    assert_array_equal((x + 1).numpy(), values + 1)
