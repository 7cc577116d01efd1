import logging
from dataclasses import replace
from types import SimpleNamespace

import pytest

import hesper_typed as ht
from hesper_typed import runtime
from hesper_typed.lowering.ir.target import Target, preset
from hesper_typed.runtime import log, options, tuning_cache
from hesper_typed.runtime.webgpu import adapter

DEVICE = runtime.Device(backend="wgpu", name="Some GPU")


def fake_adapter(name, kind, api):
    info = {"device": name, "adapter_type": kind, "backend_type": api, "description": ""}
    return SimpleNamespace(info=info)


ADAPTERS = [
    fake_adapter("GeForce 4090", "DiscreteGPU", "Vulkan"),
    fake_adapter("GeForce 4090", "DiscreteGPU", "D3D12"),
    fake_adapter("Iris", "IntegratedGPU", "Vulkan"),
    fake_adapter("Iris", "IntegratedGPU", "OpenGL"),
    fake_adapter("llvmpipe", "CPU", "Vulkan"),
]


def test_the_fastest_kind_of_adapter_comes_first(monkeypatch):
    monkeypatch.setattr("wgpu.gpu.enumerate_adapters_sync", lambda: ADAPTERS[::-1])
    assert adapter.find_adapters() == ADAPTERS


@pytest.mark.parametrize(
    ("wanted", "position"), [("", 0), ("3", 3), ("4090", 0), ("IRIS", 2), ("opengl iris", 3)]
)
def test_an_adapter_is_picked_by_number_or_words(wanted, position, monkeypatch):
    monkeypatch.setenv("HESPER_ADAPTER", wanted)
    assert adapter.candidates(ADAPTERS)[0] is ADAPTERS[position]


@pytest.mark.parametrize(
    "name", ["silent", "QUIET", "Error", "warn", "warning", "OFF", "0", "False", "none"]
)
def test_quiet_log_levels(name, monkeypatch, caplog, recwarn):
    caplog.set_level(logging.DEBUG, "hesper_typed")
    monkeypatch.setenv("HESPER_LOG_LEVEL", name)
    log._read_environment()
    assert not log.logger.isEnabledFor(logging.INFO)
    assert not recwarn


def test_limits_that_drivers_report_are_brought_down_to_what_works():
    limits = {name: getattr(Target(), field) for field, name in adapter.LIMITS.items()}
    limits |= {
        "max-compute-workgroup-size-x": 1024,
        "max-storage-buffers-per-shader-stage": 1 << 20,
        "max-storage-buffer-binding-size": 2**32 - 1,
    }
    for buffer_bytes, binding_bytes in [(1 << 52, 2**31 - 256), (2**30 - 1, 2**30 - 256)]:
        target = adapter.target_of(DEVICE, set(), limits | {"max-buffer-size": buffer_bytes})
        assert (target.max_storage_buffers, target.max_binding_bytes) == (29, binding_bytes)


def test_a_misspelt_check_is_not_silently_ignored(monkeypatch):
    monkeypatch.setenv("HESPER_CHECK", "nan")
    with pytest.warns(UserWarning, match="is not 0, 1, finite or jit"):
        assert options.checks() == "annotations"


def test_a_target_is_overridden_from_text():
    parsed = options.parse("portable, fuse=0,is_cpu=0,max_workgroups=9,matmul=tiled")
    cpu = Target(**preset(is_cpu=True), has_f16=True, variants=(("matmul", "other"),))
    assert parsed.applied_to(cpu) == Target(max_workgroups=9, variants=(("matmul", "tiled"),))
    assert not parsed.fuse
    for text in ("fuze=0", "is_cpu=maybe", "tiled"):
        with pytest.raises(ValueError, match=text):
            options.parse(text)


def target_named(name, kind):
    limits = {name: getattr(Target(), field) for field, name in adapter.LIMITS.items()}
    limits["max-compute-workgroup-size-x"] = 256
    return adapter.target_of(replace(DEVICE, name=name, kind=kind), set(), limits)


def test_a_driver_gets_only_its_own_peculiarities():
    cpu = Target(**preset(is_cpu=True))
    assert target_named("GeForce 4090", "DiscreteGPU") == Target()
    assert target_named("SwiftShader Device", "CPU") == cpu
    assert target_named("llvmpipe (LLVM 15.0.6, 256 bits)", "CPU") == replace(
        cpu, simd_lanes=8, packs_non_finite=True, may_cut_loops=True
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("portable", Target(**preset(is_cpu=True), may_cut_loops=True)),
        ("is_cpu=0", Target(simd_lanes=8, packs_non_finite=True, may_cut_loops=True)),
        ("portable,is_cpu=0,has_watchdog=0", Target(has_watchdog=False, may_cut_loops=True)),
    ],
)
def test_testing_other_kernels_on_lavapipe_keeps_its_loops_guarded(text, expected):
    lavapipe = target_named("llvmpipe (LLVM 15.0.6, 256 bits)", "CPU")
    assert options.parse(text).applied_to(lavapipe) == expected


def test_overrides_nest_and_reach_a_jitted_function():
    f, x = ht.jit(lambda x: x * x + x), ht.asarray([1.0])

    def dispatches():
        before = ht.stats().dispatches
        f(x)
        return ht.stats().dispatches - before

    with runtime.overridden(fuse=True):
        assert dispatches() == 1
        with runtime.overridden(fuse=False), runtime.overridden(max_workgroups=7):
            assert (dispatches(), runtime.target().max_workgroups) == (2, 7)
        assert dispatches() == 1


@pytest.mark.parametrize("damage", [b"", b"\xff", b"[]", b'{"variants": 3}', b"{}"])
def test_tuned_variants_are_kept_for_each_adapter_and_damage_is_ignored(
    damage, tmp_path, monkeypatch
):
    monkeypatch.setenv("HESPER_CACHE", str(tmp_path / "new folder"))
    path = tuning_cache.save_variants(DEVICE, [("matmul", "tiled")])
    assert tuning_cache.load_variants(DEVICE) == (("matmul", "tiled"),)
    assert tuning_cache.load_variants(replace(DEVICE, name="Another GPU")) == ()
    path.write_bytes(damage)
    assert tuning_cache.load_variants(DEVICE) == ()
