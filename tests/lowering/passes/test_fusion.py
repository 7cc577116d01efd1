"""Which kernels a graph becomes, and what they cost."""

import pytest

from hesper_typed.graph import build
from hesper_typed.graph.node import retaining
from hesper_typed.lowering import lower
from hesper_typed.lowering.ir.target import Target, preset
from hesper_typed.shapes.dtypes import DType
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.handle import node_of
from tests.lowering.graphs import apply, check, layer_norm, normal, reduce, softmax


@pytest.fixture(params=[Target(), Target(**preset(is_cpu=True))], ids=["gpu", "cpu"])
def launches(request):
    return lambda *outputs, **options: lower(outputs, request.param, **options).executable.launches


def given(*shape, dtype="float32"):
    return build.placeholder(shape, DType(dtype))


def linear(x, width):
    weight = build.transpose(given(width, x.shape[-1]))
    return apply("add", build.matmul(x, weight), given(width))


def gelu(x):
    return apply("multiply", x, apply("add", apply("erf", apply("multiply", x, 0.707)), 1.0))


def heads_of(x, heads):
    t, d = x.shape
    return build.permute(build.reshape(x, (1, t, heads, d // heads)), (0, 2, 1, 3))


def block(x, heads=4):
    t, d = x.shape
    qkv = linear(layer_norm(x, given(d), given(d)), 3 * d)
    q, k, v = (heads_of(build.narrow(qkv, 1, part * d, d), heads) for part in range(3))
    attended = build.attention(q, k, v, None, scale=0.25, causal=True)
    x = apply("add", x, linear(build.reshape(build.permute(attended, (0, 2, 1, 3)), (t, d)), d))
    return apply("add", x, linear(gelu(linear(layer_norm(x, given(d), given(d)), 4 * d)), d))


def test_a_chain_is_one_kernel_that_moves_only_its_ends(launches):
    x = given(3)
    (launch,) = launches(apply("add", apply("multiply", x, x), x))
    assert (launch.cost.elements, launch.cost.flops, launch.cost.bytes) == (3, 6, 24)


def test_a_chain_fuses_through_views_and_broadcasts(launches):
    x = apply("exp", build.transpose(apply("add", given(6, 8), given(8))))
    assert len(launches(apply("add", build.narrow(build.reshape(x, (4, 12)), 1, 3, 5), 1.0))) == 1


def test_without_fusion_each_primitive_has_a_kernel(launches):
    assert len(launches(softmax(given(6, 8)), fuse=False)) == 5


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_softmax_is_one_kernel(launches, axis):
    (launch,) = launches(softmax(apply("multiply", given(5, 6, 70), 0.5), axis))
    assert launch.cost.bytes == 2 * 5 * 6 * 70 * 4
    assert launch.cost.accumulator is DType.float32


def test_a_residual_and_its_norm_are_one_kernel(launches):
    x = apply("add", given(7, 96), given(7, 96))
    assert len(launches(x, layer_norm(x, given(96), given(96)))) == 1


def test_sibling_reductions_share_a_kernel(launches):
    x, g = given(7, 96), given(7, 96)
    moments = apply("add", reduce("sum", g), reduce("sum", apply("multiply", x, g)))
    assert len(launches(apply("subtract", g, moments))) == 1


def test_a_shared_subexpression_is_computed_once(launches):
    x = given(100)
    (alone,) = launches(apply("tanh", x))
    (launch,) = launches(apply("multiply", apply("tanh", x), apply("negative", apply("tanh", x))))
    assert launch.cost.flops == alone.cost.flops + 200


def test_what_is_broadcast_is_not_computed_for_each_copy(launches):
    (alone,) = launches(apply("tanh", given(100)))
    both = launches(apply("add", given(50, 100), apply("tanh", given(100))))
    assert sum(launch.cost.flops for launch in both) == alone.cost.flops + 5000


def test_bias_activation_and_residual_join_the_matmul(launches):
    x = given(16, 32)
    fused = launches(apply("add", x, gelu(linear(x, 32))))
    assert len(fused) == len(launches(build.matmul(x, build.transpose(given(32, 32)))))


def activation_and_gradient(x, weight):
    hidden = build.matmul(x, weight)
    square = apply("multiply", hidden, hidden)
    gate = apply("sigmoid", square)
    output = build.matmul(apply("multiply", hidden, gate), weight)
    upstream = apply("multiply", build.matmul(output, weight), hidden)
    return apply("add", apply("multiply", upstream, gate), square)


def test_a_gradient_redoes_an_activation_and_does_not_load_its_steps(launches):
    first, _, last = launches(activation_and_gradient(given(16, 32), given(32, 32)))
    assert sum(binding.is_writable for binding in first.bindings) == 2
    assert len(last.bindings) == 4
    check([activation_and_gradient(normal(16, 32), normal(32, 32, seed=1))], rtol=1e-3, atol=1e-2)


def test_an_optimiser_step_is_one_kernel(launches):
    weight, gradient, mean, square = (given(40, 30) for _ in range(4))
    mean = apply("add", apply("multiply", mean, 0.9), apply("multiply", gradient, 0.1))
    square = apply("add", apply("multiply", square, 0.99), apply("multiply", gradient, gradient))
    weight = apply("subtract", weight, apply("divide", mean, apply("sqrt", square)))
    assert len(launches(weight, mean, square)) == 1


def test_a_transformer_block_is_at_most_ten_kernels(launches):
    y = block(given(16, 64))
    assert len(launches(y)) <= 10 < len(launches(y, fuse=False))


def test_an_embedding_with_its_check_is_one_kernel(launches):
    rows = build.gather(given(50, 16), build.check_index(given(9, dtype="int32"), 50), 0)
    assert len(launches(apply("add", rows, given(9, 16)))) == 1


@pytest.mark.parametrize("by_index", [False, True])
def test_a_projection_goes_straight_into_a_cache(by_index):
    cache, keys = given(1, 4, 100, 8), heads_of(linear(given(1, 32), 32), 4)
    if by_index:
        position = build.check_index(given(1, dtype="int32"), 100)
        written = build.scatter(cache, position, keys, 2, adds=False)
    else:
        written = build.write_slice(cache, (0, 0, 7, 0), (1, 1, 1, 1), keys)
    assert len(lower([written], Target()).executable.launches) == 1
    assert is_in_place(written, cache)


def is_in_place(written, base):
    executable, inputs, outputs = lower([written], Target())
    return executable.outputs[outputs.index(written)].buffer == inputs.index(base)


def test_a_base_that_something_can_still_see_is_not_overwritten():
    base = given(10)
    written = build.write_slice(base, (2,), (1,), given(3))
    assert is_in_place(written, base)
    with retaining():
        assert not is_in_place(written, base)
    view = build.narrow(base, 0, 0, 4)
    assert not is_in_place(written, base)
    del view
    tensor = Tensor(base)
    assert not is_in_place(written, base)
    del tensor
    assert is_in_place(written, base)


def test_an_update_from_its_own_base_is_still_in_place():
    base = given(1000)
    written = build.write_slice(base, (2,), (1,), apply("add", build.narrow(base, 0, 1, 3), 1.0))
    assert is_in_place(written, base)


def test_a_result_that_a_tensor_holds_is_kept_but_a_view_is_not():
    held = apply("exp", given(4, 4))
    view = Tensor(build.transpose(held))
    total = reduce("sum", node_of(view))
    assert set(lower([total], Target()).outputs) == {total, held}


def sources(launches, *outputs):
    return [launch.wgsl for launch in launches(*outputs)]


def test_scalars_offsets_and_lengths_do_not_reach_the_source(launches):
    def step(scale, start, length):
        window = build.narrow(given(3, 200), 1, start, length)
        scores = softmax(apply("add", apply("multiply", window, scale), 1.0))
        written = build.write_slice(given(3, 200), (0, start), (1, 1), scores)
        joined = build.concat([given(3, length), given(3, 1)], 1)
        return sources(launches, written, joined, reduce("argmax", window))

    first = step(0.5, 1, 7)
    for scale, start, length in [(1.0, 0, 8), (0.0, 4, 64), (float("inf"), 7, 2), (2.0, 100, 99)]:
        assert step(scale, start, length) == first


def test_the_start_of_a_large_slice_does_not_reach_the_source(launches):
    x = given(512, 512)
    doubled = (apply("add", build.narrow(x, 1, start, 256), 1.0) for start in range(5))
    assert len({tuple(sources(launches, y)) for y in doubled}) == 1


def test_thousands_of_operations_take_few_kernels_and_fewer_sources(launches):
    x = given(8, 8)
    for _ in range(1500):
        x = apply("add", apply("multiply", x, x), build.transpose(given(8, 8)))
    texts = sources(launches, x)
    assert len(texts) <= 1500 // 5
    assert len(set(texts)) < 10


def test_a_long_chain_of_views_needs_no_recursion(launches):
    x = given(4000, 3)
    for _ in range(1500):
        x = build.transpose(build.narrow(build.transpose(x), 1, 1, x.shape[0] - 1))
    assert len(launches(apply("exp", x))) < 100


def test_large_products_share_one_kernel_on_a_software_adapter():
    def sources(target, blocks):
        x = given(384, 384)
        for _ in range(blocks):
            x = apply("add", x, linear(gelu(linear(linear(x, 384), 1536)), 384))
        launches = lower([x], target).executable.launches
        return len({x.wgsl for x in launches if "matmul" in x.name}), len(launches)

    software = Target(**preset(is_cpu=True))
    assert sources(software, 3) == (1, 15)
    assert sources(software, 1) == (3, 3)
    assert sources(Target(), 3)[1] == 9


def test_large_products_with_limited_epilogues_agree_with_numpy():
    x = y = normal(512, 256)
    for seed in range(1, 9):
        biased = apply("add", build.matmul(y, normal(256, 256, seed=seed)), normal(256, seed=seed))
        y = apply("add", apply("tanh", apply("multiply", biased, 0.05)), x)
    check([y], atol=1e-4, is_cpu=True, variants=(("matmul", "registers_4"),))
