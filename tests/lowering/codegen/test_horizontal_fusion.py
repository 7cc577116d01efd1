"""Which launches share a dispatch, and that they then compute what NumPy does."""

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import models, nn, runtime
from hesper_typed.graph import build
from hesper_typed.graph.quantized import Block
from hesper_typed.lowering import lower
from hesper_typed.lowering.ir.target import Target, preset
from hesper_typed.models._architectures.decoder import Config, Llama
from hesper_typed.models._architectures.rope import Rotary
from tests.lowering.graphs import apply, array, check, normal
from tests.lowering.ops.test_quantized import weights

KINDS = {"native": {}, "gpu": {"is_cpu": False}, "least": {"portable": True, "is_cpu": False}}
each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
ALWAYS = (("horizontal", "always"),)


def members(outputs, **target):
    """How many launches each dispatch has."""
    with runtime.overridden(**target):
        launches = lower(outputs, runtime.target()).executable.launches
    return [launch.name.count("+") + 1 for launch in launches]


def linear(x, width, seed):
    weight = normal(width, x.shape[-1], seed=seed, dtype=x.dtype.value)
    return build.matmul(x, build.transpose(weight))


def gated(gate, up):
    return apply("multiply", apply("tanh", gate), up)


@each_kind
@pytest.mark.parametrize("shape", [(1, 64), (3, 37)])
def test_products_of_one_input_are_one_launch_with_their_own_epilogues(kind, shape):
    x = normal(*shape)
    q, k, v = (linear(x, width, seed) for seed, width in enumerate((131, 145, 70), 1))
    outputs = [q, apply("tanh", k), apply("multiply", v, 3.0)]
    del k, v
    assert members(outputs, **kind) == [3]
    check(outputs, atol=1e-4, **kind)


@each_kind
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float16", 0.05)])
def test_a_gate_and_its_twin_are_one_launch(kind, dtype, tolerance):
    x = normal(1, 37, dtype=dtype)
    y = gated(linear(x, 133, 1), linear(x, 133, 2))
    assert members([y], **kind) == [2]
    check([y], atol=tolerance, **kind)


@each_kind
def test_quantised_products_merge_even_with_different_blocks(kind):
    x = normal(1, 256)

    def product(block, rows):
        return build.matmul(x, build.transpose(weights(block, rows, 256 // block.elements)[0]))

    siblings = [product(Block.Q4_0, 37), product(Block.Q8_0, 9)]
    twins = [apply("add", product(Block.Q4_0, 21), product(Block.Q4_0, 21))]
    for outputs in (siblings, twins):
        assert members(outputs, **kind) == [2]
        check(outputs, rtol=1e-4, atol=0.05, **kind)


def test_tiled_products_merge_on_a_gpu_and_share_their_workgroup_memory():
    x = normal(70, 68)
    outputs = [linear(x, 72, 1), gated(linear(x, 132, 2), linear(x, 132, 3))]
    assert members(outputs, is_cpu=True) == [1, 1, 1]
    assert members(outputs, **KINDS["least"]) == [3]
    (merged,), (alone,) = (lower(x, Target()).executable.launches for x in (outputs, outputs[:1]))
    assert merged.wgsl.count("var<workgroup>") == alone.wgsl.count("var<workgroup>") > 0
    check(outputs, atol=1e-3, **KINDS["least"])


@each_kind
@pytest.mark.parametrize("use", ["reversed", "operand", "other_tiling"])
def test_a_product_waits_for_what_other_invocations_compute(kind, use):
    x = normal(1, 200)
    first = linear(x, 200, 1)
    if use == "reversed":
        y = gated(build.strided_slice(first, (0, 199), (1, -1), (1, 200)), linear(x, 200, 2))
    elif use == "operand":
        y = build.matmul(first, first.inputs[1])
    else:
        y = gated(first, build.matmul(x, normal(200, 200, seed=2)))
    assert members([y], **kind) == [1, 1]
    check([y], atol=1e-2, **kind)


@pytest.mark.parametrize(("buffers", "wanted"), [(4, [1, 1, 1]), (5, [2, 1]), (7, [3])])
def test_a_merged_launch_stays_within_the_storage_buffers(buffers, wanted):
    x = normal(1, 8)
    outputs = [linear(x, 40, seed) for seed in (1, 2, 3)]
    assert members(outputs, max_storage_buffers=buffers) == wanted
    check(outputs, atol=1e-4, max_storage_buffers=buffers)


def test_small_kernels_merge_only_where_the_merged_one_is_used_again():
    once = [apply("exp", normal(5)), apply("sin", normal(300))]
    assert (members(once), members(once, variants=ALWAYS)) == ([1, 1], [2])
    pairs = [apply(name, normal(n)) for n in (5, 300, 7) for name in ("exp", "sin", "cos", "tanh")]
    assert members(pairs) == [4, 4, 4]
    assert members(pairs, variants=(("horizontal", "never"),)) == [1] * 12
    check(pairs, rtol=1e-5, atol=1e-5)


def test_each_member_reports_its_own_bad_index():
    table = ht.asarray(np.arange(6.0))
    good, bad = table[ht.asarray([5, 0])], table[ht.asarray([0, 5, 1]) + 1]
    before = ht.stats().dispatches
    with runtime.overridden(variants=ALWAYS):
        ht.eval(good, bad)
    assert (ht.stats().dispatches - before, good.tolist()) == (1, [5, 0])
    with pytest.raises(IndexError, match="6"):
        bad.numpy()


def test_a_write_in_place_does_not_join_a_reader_of_its_base():
    base = build.scan(normal(600), build.p.Reduction.SUM, 0)
    read = apply("add", build.strided_slice(base, (599,), (-1,), (600,)), 1.0)
    outputs = [read, build.write_slice(base, (0,), (1,), array([7.0] * 300))]
    del base
    assert max(members(outputs, variants=ALWAYS)) == 1
    check(outputs, atol=1e-3, variants=ALWAYS)


@pytest.mark.parametrize(
    "target",
    [preset(is_cpu=True), {"is_cpu": False}, KINDS["least"]],
    ids=["cpu", "gpu", "least"],
)
def test_smollm2_decodes_in_at_most_250_dispatches(target):
    rotary = Rotary(tuple(1e5 ** (-pair / 32) for pair in range(32)), 8192)
    model = Llama(Config(49152, 576, 1536, 9, 3, 64, 30, rotary, tied=True))
    cache = model.new_cache(1, 256)

    def step(model, cache, token):
        return models.Sampler()(model.next_logits(token, cache))

    with runtime.overridden(**target):
        assert len(ht.trace(step, model, cache, ht.asarray([[1]])).kernels) <= 250


def test_a_users_layers_merge_and_keep_their_weights():
    query, key = nn.Linear(24, 40), nn.Linear(24, 18)
    x = np.random.default_rng(0).standard_normal((2, 24), np.float32)
    both = ht.jit(lambda x: (query(x), key(x)))
    both(ht.asarray(x))
    before = ht.stats().dispatches
    results = both(ht.asarray(x))
    assert ht.stats().dispatches == before + 1
    for layer, y in zip((query, key), results, strict=True):
        wanted = x @ layer.weight.numpy().T + layer.bias.numpy()
        np.testing.assert_allclose(y.numpy(), wanted, atol=1e-5)
