"""The parser and the analyses on the kernels that the library writes."""

import re

import pytest

import hesper_typed as ht
from hesper_typed import models, nn, runtime
from hesper_typed.lowering.ops import variants
from hesper_typed.wgsl.analysis.reflection import Reflection
from hesper_typed.wgsl.analysis.uniformity import find_divergence
from hesper_typed.wgsl.parser import parse
from tests.lowering.forcing import forced
from tests.models import tiny
from tests.wgsl.printer import show

GPU = {"is_cpu": False, "simd_lanes": 0}


def significant(wgsl):
    """The text without what a printer may choose: comments, blanks and separators."""
    return re.sub(r"//.*|[\s(),:]|\bcase\s+(?=default)", "", wgsl)


def check(function, *arguments):
    sources = {kernel.wgsl for kernel in ht.trace(function, *arguments).kernels}
    assert sources
    for source in sources:
        module = Reflection(parse(source))
        printed = show(module.unit)
        assert significant(printed) == significant(source)
        runtime.compile_check("a printed kernel", printed)
        assert find_divergence(module, module.entry_points["main"]) is None


@pytest.fixture(autouse=True)
def open_device():
    """So that a trace is for the device that compiles it."""
    ht.device()


@pytest.mark.parametrize("name", ["gpt2", "bitnet-packed", "gemma4"])
def test_language_models(name, tmp_path):
    tiny.write(tmp_path, tiny.CONFIGS[name])
    check(models.load(tmp_path), ht.asarray(tiny.TOKENS))


@pytest.mark.parametrize("target", [{}, GPU, GPU | {"has_subgroups": False}], ids=str)
def test_gradients_scans_sorts_and_reductions(target):
    convolution = nn.Conv2d(3, 5, 3)

    def loss(x):
        rows = convolution(x).reshape((10, -1))
        picked = ht.take(ht.cumulative_sum(rows, axis=1), ht.argsort(rows[0]), axis=1)
        return ht.sum(nn.softmax(picked, axis=-1) * ht.sin(rows))

    with runtime.overridden(**target):
        check(ht.grad(loss), ht.ones((2, 3, 40, 37)))


def test_halves_unaligned_operands_and_dequantisation():
    def function(x, weight):
        halves = (x[1:, 1:] @ x[1:, 1:].mT).astype(ht.float16)
        return halves, x[:3, 1:] @ x[1:, 1:].mT, ht.exp(x[:, 1:601]), weight + 1

    with runtime.overridden(has_f16=False):
        check(function, ht.ones((602, 604)), ht.quantize(ht.ones((8, 64))))


@pytest.mark.parametrize(
    ("family", "name"),
    [
        pytest.param(family, variant.name, id=f"{family.name}-{variant.name}")
        for family in (variants.MATMUL, variants.MATVEC, variants.QUANTIZED, variants.ATTENTION)
        for variant in family.variants
    ],
)
def test_each_variant_of_the_templates(family, name):
    weight = ht.ones((131, 512))
    weight = ht.quantize(weight) if family is variants.QUANTIZED else weight
    x = ht.ones((1, 2, 133 if family is variants.MATMUL else 1, 512))
    queries, keys = ht.ones((1, 2, 1 if "decode" in name else 70, 16)), ht.ones((1, 2, 2100, 16))
    with forced(family, name):
        if family is variants.ATTENTION:
            check(nn.attention, queries, keys, keys)
            check(lambda q, k: nn.attention(q, k, k, bias=k[0, 0, :, 0]), queries, keys)
        else:
            check(lambda x, weight: x @ weight.mT, x[0, 0], weight)
