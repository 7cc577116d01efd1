"""`hesper doctor` passes on a right adapter, and names what a wrong one gets wrong."""

import pytest

from hesper_typed import runtime
from hesper_typed.cli import _probes
from hesper_typed.cli.main import main
from hesper_typed.lowering.ops.variants import ATTENTION, MATMUL, MATVEC, QUANTIZED
from hesper_typed.runtime import backend
from hesper_typed.tensor.handle import node_of
from tests.lowering.forcing import kernels


@pytest.fixture
def miscompile(monkeypatch):
    """Has the device see other WGSL than it was given, as a faulty driver would."""
    device = backend.accelerator("a test").memory.device
    compile = device.compile

    def replace(old, new):
        def faulty(sources):
            return compile([each._replace(wgsl=each.wgsl.replace(old, new)) for each in sources])

        monkeypatch.setattr(device, "compile", faulty)

    return replace


@pytest.mark.full
def test_every_check_passes_here(capsys):
    assert main(["doctor"]) == 0
    assert capsys.readouterr().out.count("GFLOP/s") == 4


def test_the_report_has_the_adapter_and_the_chosen_checks(capsys):
    assert main(["doctor", "scan=", "of int32"]) == 0
    out = capsys.readouterr().out
    assert runtime.device().name in out
    assert "3 of 3 checks pass" in out


@pytest.mark.parametrize("family", [MATMUL, MATVEC, QUANTIZED, ATTENTION], ids=lambda x: x.name)
def test_each_variant_is_reached_by_its_probe(family):
    target = runtime.target()
    probes = {probe.name: probe for probe in _probes.probes(target)}
    for variant in (each for each in family.variants if each.runs_on(target)):
        probe = probes[f"{family.name}={variant.name}"]
        with runtime.overridden(variants=probe.variants):
            assert any(variant.name in name for name in kernels(node_of(probe.problem())))


@pytest.mark.parametrize(
    ("check", "old", "new", "expected"),
    [
        ("reduce=serial", "exp(", "exp2(", "are wrong"),
        ("of int32", "max(", "min(", "maximum(0, 1) gives 0, not 1"),
        ("scan=serial", "fn main", "fn 1", "cannot compile"),
    ],
)
def test_a_faulty_driver_is_reported(miscompile, capsys, check, old, new, expected):
    miscompile(old, new)
    assert main(["doctor", check]) == 1
    out = capsys.readouterr().out
    assert expected in out
    assert "0 of 1 checks pass" in out


def test_an_unknown_check_is_refused_in_one_line(capsys):
    assert main(["doctor", "matmull"]) == 1
    assert capsys.readouterr().err == "hesper: no check is named like 'matmull'\n"
