import pytest

import hesper_typed as ht
from hesper_typed import nn
from hesper_typed.profiling.units import Bytes, BytesPerElement, Elements, Flops, FlopsPerElement


def test_costs_of_a_fused_expression():
    trace = ht.trace(lambda x: x * x + x, ht.TensorDesc((3,), ht.float32))
    (kernel,) = trace.kernels
    assert (kernel.elements, kernel.flops, kernel.bytes) == (3, 6, 24)
    assert (int(trace.flops), int(trace.bytes)) == (6, 24)
    assert "@compute" in kernel.wgsl
    assert len(ht.trace(lambda x: x * x + x, ht.ones((3,)), fuse=False).kernels) == 2


def test_descriptors():
    assert ht.TensorDesc((768, 768), ht.float32).nbytes == 2_359_296
    assert ht.TensorDesc([3], ht.float16).nbytes == 6
    with pytest.raises(ht.ShapeError, match="negative"):
        ht.TensorDesc((2, -1))
    with pytest.raises(ht.DTypeError, match="not a dtype"):
        ht.TensorDesc((2,), "float32")


def test_a_reduction_names_its_accumulator_in_the_table():
    trace = ht.trace(lambda xs: xs["x"].sum(axis=1), {"x": ht.TensorDesc((5, 700), ht.float16)})
    assert trace.kernels[0].accumulator == ht.float32
    heading, row, *_, total = str(trace).splitlines()
    assert heading.split() == ["kernel", "elements", "FLOPs", "bytes", "accumulator"]
    assert row.endswith("float32")
    assert total.endswith(f"{int(trace.bytes):,}")


def test_lists_what_jit_runs():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8)), ht.ones((3, 8))
    ht.eval(x, *model.parameters().values())
    before = ht.stats().dispatches
    kernels = ht.trace(model, x).kernels
    ht.jit(model)(x)
    assert ht.stats().dispatches - before == len(kernels)


@pytest.mark.parametrize("examine", ["trace", "profile"])
def test_changes_nothing(examine):
    def step(layer, cache):
        cache[0] = 1.0
        layer.bias = layer.bias + 1

    layer, cache = nn.Linear(2, 2), ht.asarray([0.0, 0.0])
    bias = layer.bias
    assert getattr(ht, examine)(step, layer, cache).kernels
    assert layer.bias is bias
    assert cache.tolist() == [0, 0]


def test_works_inside_jit():
    count = ht.jit(lambda x: len(ht.trace(lambda y: y + x, x * 2).kernels))
    assert count(ht.ones((2,))) == 1


def test_a_profile_times_each_kernel_and_draws_it(tmp_path):
    desc = ht.TensorDesc((64, 64))
    profile = ht.profile(lambda a, b: nn.softmax(a @ b), desc, b=desc)
    assert len(profile.kernels) > 1
    assert all(0 < kernel.seconds < 60 for kernel in profile.kernels)
    assert "GFLOP/s" in str(profile)
    figure = profile.plot(tmp_path / "roofline.png", roof=(1e10, 1e9))
    dots = [dot for group in figure.axes[0].collections for dot in group.get_offsets()]
    assert len(dots) == sum(kernel.flops > 0 for kernel in profile.kernels)
    assert (tmp_path / "roofline.png").read_bytes().startswith(b"\x89PNG")
    assert ht.profile(lambda x: x, desc).seconds == 0


def test_units_stay_apart():
    assert repr(Elements(3) * BytesPerElement(4)) == "Bytes(12)"
    assert repr(FlopsPerElement(2) * Elements(3)) == "Flops(6)"
    assert repr(sum([Bytes(1), 2 * Bytes(2)]) - Bytes(1)) == "Bytes(4)"
    assert 3 < Bytes(4) <= Bytes(4) == 4
    assert Flops(6) / Bytes(24) == 6 / Bytes(24) == 0.25
    assert Bytes(4) != Flops(4)
    for mistake in (
        lambda: Bytes(1) + Flops(1),
        lambda: Bytes(1) < Flops(2),
        lambda: Bytes(1) * Bytes(1),
        lambda: 1 + Bytes(1),
    ):
        with pytest.raises(TypeError):
            mistake()
