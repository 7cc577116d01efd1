import copy
import dataclasses
import pickle
from typing import NamedTuple

import numpy as np
import pytest
from jaxtyping import Float32, Int32

import hesper_typed as ht
from hesper_typed import Tensor, nn
from hesper_typed import shader as sh
from hesper_typed.shader import Input, Output, f32, i32


def normal(*shape, seed=0):
    return ht.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32))


def close(got, want, tolerance=2e-5):
    got, want = (x.numpy() if isinstance(x, ht.Tensor) else x for x in (got, want))
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


def looped(function, in_axes=0):
    def run(*args):
        axes = in_axes if isinstance(in_axes, tuple) else (in_axes,) * len(args)
        moved = [x if a is None else ht.moveaxis(x, a, 0) for x, a in zip(args, axes, strict=True)]
        pairs = list(zip(moved, axes, strict=True))
        size = next(len(x) for x, a in pairs if a is not None)
        return ht.stack(
            [function(*(x if a is None else x[i] for x, a in pairs)) for i in range(size)]
        )

    return run


def written(x, index, value):
    x = x.copy()
    x[index] = value
    return x


def attend(q, k, v, bias):
    return nn.attention(q, k, v, mask=bias > -1, bias=bias, causal=True)


BINARY = {
    "matmul": (ht.matmul, (3, 5), (5, 2)),
    "matvec": (ht.matmul, (3, 5), (5,)),
    "batched_matmul": (ht.matmul, (2, 3, 5), (2, 5, 2)),
    "convolution": (lambda x, w: nn.conv2d(x, w, padding=1, groups=2), (2, 4, 5, 3), (6, 2, 3, 3)),
    "attention": (lambda q, k: attend(q, k, 2 * k, q[..., :3]), (2, 4, 3, 8), (2, 2, 3, 8)),
    "gather": (lambda x, y: x[:, ht.argsort(y)], (3, 5), (4,)),
    "scatter": (lambda x, y: written(x, (slice(None), ht.argsort(y) // 2), y), (3, 5), (4,)),
}


@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, -1)], ids=str)
@pytest.mark.parametrize("name", BINARY)
def test_an_operation_agrees_with_a_loop_whichever_operand_is_mapped(name, axes):
    function, *shapes = BINARY[name]
    args = [
        normal(*{0: (3, *shape), -1: (*shape, 3), None: shape}[axis], seed=seed)
        for seed, (shape, axis) in enumerate(zip(shapes, axes, strict=True))
    ]
    close(ht.vmap(function, axes)(*args), looped(function, axes)(*args))


@pytest.mark.parametrize("out_axis", [0, 1, 2, -1, -3])
@pytest.mark.parametrize("in_axis", [0, 1, -1])
def test_the_axis_is_taken_from_and_put_at_any_place(in_axis, out_axis):
    x = np.arange(24, dtype=np.int32).reshape(2, 3, 4)
    want = np.stack([each.T for each in np.moveaxis(x, in_axis, 0)], out_axis)
    close(ht.vmap(lambda m: m.T, in_axis, out_axis)(ht.asarray(x)), want)


class Pair(NamedTuple):
    left: object
    right: object


@dataclasses.dataclass
class Sample:
    x: ht.Tensor
    label: str


def test_axes_may_be_trees_that_stop_above_the_leaves():
    a, b, c = normal(3, 2), normal(2, 3), normal(2)

    def function(tree, sample):
        assert sample.label == "kept"
        total = tree["pair"].left + tree["pair"].right[0] + tree["shared"] + sample.x
        return {"total": total, "rest": (tree["shared"], 2, None)}

    in_axes = [{"shared": None, "pair": Pair(0, 1)}, 0]
    mapped = ht.vmap(function, in_axes, {"total": -1, "rest": (None, 0, 0)})
    result = mapped({"pair": Pair(a, [b]), "shared": c}, Sample(a, "kept"))
    close(result["total"], (2 * a + b.T + c).T)
    assert result["rest"][0] is c
    assert (result["rest"][1].tolist(), result["rest"][2]) == ([2, 2, 2], None)


def test_tensors_passed_by_keyword_are_mapped_along_the_first_axis():
    x, y = normal(2, 3), normal(3, 2)
    close(ht.vmap(lambda x, *, y, scale: scale * x * y, 1)(x, y=y, scale=2), 2 * x.T * y)


def test_a_tensor_can_be_both_mapped_and_captured():
    x = normal(3, 3)
    close(ht.vmap(lambda row, column: x @ row + column, (0, 1))(x, x), x @ x.T + x.T)


def test_maps_nest():
    a, b = normal(3, 5), normal(2, 5)
    close(ht.vmap(lambda u: ht.vmap(lambda v: (u * v).sum())(b))(a), a @ b.T)
    close(ht.vmap(ht.vmap(ht.vecdot, (None, 0)), (0, None), 1)(a, b), b @ a.T)


@pytest.mark.parametrize("size", [0, 1])
def test_a_batch_may_be_empty_or_single(size):
    def function(x, weight):
        image = nn.conv2d(x, weight)
        return image.flatten()[ht.argsort(image.flatten())] + ht.random.normal(())

    assert ht.vmap(function)(normal(size, 1, 2, 3, 3), normal(size, 4, 2, 2, 2)).numpy().shape == (
        size,
        16,
    )


def network():
    ht.random.seed(0)
    return nn.Sequential(nn.Linear(7, 13), nn.LayerNorm(13), nn.gelu, nn.Linear(13, 3))


def loss(model, x, label):
    return nn.cross_entropy(model(x)[None], label[None])


def test_per_sample_gradients_agree_with_a_loop():
    model, x, labels = network(), normal(5, 7), ht.arange(5) % 3
    values, grads = ht.vmap(ht.value_and_grad(loss), (None, 0, 0))(model, x, labels)
    for i in range(5):
        value, one = ht.value_and_grad(loss)(model, x[i], labels[i])
        close(values[i], value)
        for name in model.parameters():
            close(grads[name][i], one[name])


def test_64_per_sample_gradients_take_about_as_many_kernels_as_one():
    model = network()
    one = ht.trace(ht.grad(loss), model, normal(7), ht.asarray(1))
    many = ht.trace(ht.vmap(ht.grad(loss), (None, 0, 0)), model, normal(64, 7), ht.arange(64) % 3)
    assert len(many.kernels) <= len(one.kernels) + 3


ORDERS = {
    "jit_grad_vmap": lambda f, x: ht.jit(ht.grad(lambda x: ht.vmap(f)(x).sum()))(x),
    "grad_jit_vmap": lambda f, x: ht.grad(lambda x: ht.jit(ht.vmap(f))(x).sum())(x),
    "grad_vmap_jit": lambda f, x: ht.grad(lambda x: ht.vmap(ht.jit(f))(x).sum())(x),
    "jit_vmap_grad": lambda f, x: ht.jit(ht.vmap(ht.grad(f)))(x),
    "vmap_jit_grad": lambda f, x: ht.vmap(ht.jit(ht.grad(f)))(x),
    "vmap_grad_jit": lambda f, x: ht.vmap(ht.grad(ht.jit(f)))(x),
}


@pytest.mark.parametrize("order", ORDERS)
def test_it_composes_with_grad_and_jit_in_any_order(order):
    x, w = normal(3, 4), normal(4)
    want = np.cos(x.numpy() @ w.numpy())[:, None] * w.numpy()
    close(ORDERS[order](lambda row: ht.sin(row @ w), x), want)


def test_a_replay_follows_the_weights_and_the_mode_of_a_mapped_layer():
    layer, x = nn.Sequential(nn.Linear(2, 2), nn.Dropout(1.0)), normal(3, 2)
    mapped = ht.jit(ht.vmap(layer))
    assert not mapped(x).any()
    layer.eval()
    close(mapped(x), layer(x))
    layer[0].bias = ht.ones(2)
    close(mapped(x), layer(x))


@pytest.mark.parametrize("wrap", [lambda f: f, ht.jit], ids=["eager", "jit"])
def test_an_ensemble_is_built_and_run_and_keeps_each_members_statistics(wrap):
    def member(_):
        return nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))

    ht.random.seed(1)
    members, x = [member(None) for _ in range(4)], normal(5, 2)
    ht.random.seed(1)
    ensemble = ht.vmap(member)(ht.arange(4))
    run = wrap(ht.vmap(lambda model, x: model(x), (0, None)))
    for _ in range(2):
        close(run(ensemble, x), ht.stack([each(x) for each in members]), 1e-4)
    for name, value in ensemble.state_dict().items():
        close(value, ht.stack([each.state_dict()[name] for each in members]))


def test_an_ensemble_has_each_members_gradient():
    ensemble, x = ht.vmap(lambda _: nn.Linear(2, 1))(ht.arange(3)), normal(3, 2)
    outside = ht.grad(lambda e: ht.vmap(lambda m, x: m(x))(e, x).sum())(ensemble)
    inside = ht.vmap(ht.grad(lambda m, x: m(x).sum()))(ensemble, x)
    close(outside["weight"], x[:, None])
    close(inside["weight"], x[:, None])


@pytest.mark.parametrize("wrap", [lambda f: f, ht.jit], ids=["eager", "jit"])
def test_a_write_to_a_mapped_argument_reaches_the_callers_tensor(wrap):
    def put(column, position):
        column[position] = 1

    table = ht.zeros((3, 2))
    before = table.copy()
    assert wrap(ht.vmap(put, (1, 0)))(table, ht.asarray([2, 0])) is None
    assert (table.tolist(), before.any().item()) == ([[0, 1], [0, 0], [1, 0]], False)


@pytest.mark.parametrize("is_passed", [False, True])
def test_a_write_to_a_shared_tensor_is_refused_and_nothing_changes(is_passed):
    total, x = ht.zeros(()), ht.ones((3, 2))

    def add(row, into):
        row[0] = 7
        (into if is_passed else total)[...] += 1

    with pytest.raises(ht.TracingError, match=r"test_vmap.py:\d+ writes to .* all examples share"):
        ht.vmap(add, (0, None))(x, total)
    assert (total.item(), x.sum().item()) == (0, 6)


def test_replacing_a_tensor_of_a_mapped_module_is_refused():
    def step(layer):
        layer.bias = layer.bias + 1

    with pytest.raises(ht.TracingError, match="replaces `bias` of a mapped Linear"):
        ht.vmap(step)(ht.vmap(lambda _: nn.Linear(2, 1))(ht.arange(3)))


def test_a_tensor_that_was_put_aside_cannot_be_read():
    aside = []
    ht.vmap(aside.append)(ht.ones(2))
    with pytest.raises(ht.TracingError, match=r"put aside .* `ht.vmap`"):
        aside[0].item()


def test_shared_batch_norm_is_refused_while_it_trains():
    norm, x = nn.BatchNorm1d(2), normal(3, 4, 2)
    with pytest.raises(ht.TracingError, match="call `eval"):
        ht.vmap(norm)(x)
    close(ht.vmap(norm.eval())(x), looped(norm)(x))


def test_only_shared_values_can_be_read():
    scale = ht.asarray(2.0) + 1
    close(ht.vmap(lambda x: x * scale.item())(ht.ones(2)), np.full(2, 3.0))
    for function in (lambda x: x if x > 0 else -x, lambda x: x[None][x[None] > 0]):
        with pytest.raises(ht.TracingError, match="vmap: the function is traced once"):
            ht.vmap(function)(ht.ones(2))


def test_an_index_is_checked_against_its_own_example():
    with pytest.raises(IndexError, match="index 3 is out of range for an axis of size 3"):
        ht.vmap(lambda row, i: row[i])(normal(2, 3), ht.asarray([3, 0])).numpy()
    close(ht.vmap(lambda row, i: row[i])(ht.arange(6).reshape(2, 3), -ht.arange(2)), np.r_[0, 5])


def noisy(x):
    return nn.dropout(x, 0.5) + ht.random.normal(x.shape) + ht.random.uniform()


@pytest.mark.parametrize("wrap", [lambda f: f, ht.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("depth", [1, 2])
def test_each_example_draws_what_it_would_in_a_loop(depth, wrap):
    mapped, loop, x = noisy, noisy, normal(3, 2, 5)
    for _ in range(depth):
        mapped, loop = ht.vmap(mapped), looped(loop)
    mapped = wrap(mapped)
    ht.random.seed(3)
    got = [mapped(x), mapped(x), ht.random.uniform(2)]
    ht.random.seed(3)
    for each, want in zip(got, [loop(x), loop(x), ht.random.uniform(2)], strict=True):
        close(each, want)


def test_seeding_inside_is_as_in_a_loop_or_refused():
    def seeded(x):
        ht.random.seed(5)
        return x + ht.random.uniform(2)

    got = ht.vmap(seeded)(ht.zeros((3, 2))), ht.random.uniform(2)
    want = looped(seeded)(ht.zeros((3, 2))), ht.random.uniform(2)
    assert [x.tolist() for x in got] == [x.tolist() for x in want]
    with pytest.raises(ht.TracingError, match="draws random numbers and then sets"):
        ht.vmap(lambda x: ht.random.uniform(2) + seeded(x))(ht.zeros((3, 2)))


def test_a_custom_gradient_is_batched_with_all_that_its_rule_captures():
    def function(w, x, factor):
        @ht.custom_gradient(lambda g, result, w, x: (g * x * factor, g * result))
        def product(w, x):
            return w * x

        return product(w, x).sum()

    w, x, factors = normal(2), normal(3, 2), normal(3)

    def gradients(transform):
        def total(pair):
            return (transform(function, (None, 0, 0))(*pair, factors) ** 2).sum()

        return *ht.grad(total)((w, x)), *ht.grad(lambda p: ht.grad(total)(p)[0].sum())((w, x))

    for got, want in zip(gradients(ht.vmap), gradients(looped), strict=True):
        close(got, want)


def test_a_custom_gradient_draws_anew_for_each_example():
    noised = ht.custom_gradient(lambda g, _, x: g + ht.random.uniform())(lambda x: x * 1)
    gradients = ht.grad(lambda x: ht.vmap(ht.vmap(noised))(x).sum())(ht.zeros((2, 3)))
    assert len(set(gradients.flatten().tolist())) == 6


def test_a_gradient_lost_behind_a_batched_custom_gradient_is_warned_of():
    def total(w):
        return ht.vmap(ht.custom_gradient(lambda g, _, x: g)(lambda x: x * w))(ht.ones(2)).sum()

    with pytest.warns(RuntimeWarning, match="has a custom gradient"):
        ht.grad(total)(ht.asarray(2.0))


@pytest.mark.parametrize("axes", [(0, None), (0, 0)], ids=str)
def test_quantised_weights_can_be_shared_or_mapped(axes):
    packed = ht.quantize(normal(*(4, 6, 32)[axes[1] is None :]), "q8_0")
    x, plain = normal(4, 32), ht.asarray(packed.numpy())
    close(ht.vmap(nn.linear, axes)(x, packed), looped(nn.linear, axes)(x, plain), 1e-4)


def test_shared_quantised_weights_stay_packed():
    packed = ht.quantize(normal(6, 32), "q8_0")
    trace = ht.trace(ht.vmap(lambda x, i: packed @ x + packed[i, :6]), normal(4, 32), ht.arange(4))
    assert any("q8_0" in k.name and "dequantize" not in k.name for k in trace.kernels)


@ht.vmap
def doubled(x):
    return 2 * x.sum()


def test_a_mapped_function_can_be_pickled_and_a_mapped_layer_keeps_its_weights():
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    model = nn.Sequential(ht.vmap(nn.Linear(2, 3), in_axes=1))
    assert list(model.parameters()) == ["0.weight", "0.bias"]
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert twin.parameters()["0.bias"] is not model.parameters()["0.bias"]
        close(twin(normal(2, 4)), model(normal(2, 4)))


@pytest.mark.parametrize(
    ("options", "args", "error", "message"),
    [
        ((0,), (ht.ones(2), ht.ones(3)), ht.ShapeError, "argument 1 has 2 .* argument 2 has 3"),
        ((1,), (ht.ones(2),), ht.ShapeError, 'axis 1 is out of range for "2", in argument 1'),
        ((0, 2), (ht.ones(2),), ht.ShapeError, "axis 2 is out of range for a new axis"),
        ((0, None), (ht.ones(2),), ValueError, "the result differs between examples"),
        ((0, (0, 0)), (ht.ones(2),), ValueError, r"`out_axes` has \(0, 0\) for the result"),
        ((None,), (ht.ones(2),), ValueError, "no tensor is mapped"),
        (((0,),), (ht.ones(2), 1), ht.ShapeError, "1 entries, for 2 positional arguments"),
        ((((0, 0),),), ([ht.ones(2)],), ValueError, "argument 1, which is a list of 1"),
        ((({"a": 0},),), ({"b": ht.ones(2)},), ValueError, "argument 1, which is a dict"),
        ((0,), (ht.ones(2), 0.5), ht.ShapeError, "argument 2 is a float, which has no tensor"),
        ((0,), (np.ones(2),), TypeError, "holds a NumPy array"),
        ((1.0,), (), TypeError, "must consist of integers and None"),
    ],
)
def test_bad_axes_and_arguments_are_refused_by_name(options, args, error, message):
    with pytest.raises(error, match=message):
        ht.vmap(lambda x, *_: x, *options)(*args)


@sh.compute(workgroup=64)
def scale_shader(x: Input[f32], by: Input[f32], out: Output[f32], signs: Output[i32]) -> None:
    i = sh.global_id().x
    if i < out.size:
        out[i] = x[i] * by[i]
        if x[i] < 0:
            signs[i] = -1


@ht.kernel
def scale(
    x: Float32[Tensor, "n"], by: Float32[Tensor, "n"]
) -> tuple[Float32[Tensor, "n"], Int32[Tensor, "n"]]:
    return ht.launch_many(scale_shader, x, by, threads=x.size)


def test_a_users_kernel_is_launched_for_each_example():
    x, by = normal(2, 3, 5), normal(5)
    scaled, signs = ht.vmap(ht.vmap(lambda row: scale(row, by)))(x)
    close(scaled, x * by)
    close(signs, -(x.numpy() < 0).astype(np.int32))
    with pytest.raises(TypeError, match=r"the kernel \w+ has no gradient"):
        ht.grad(lambda x: ht.vmap(lambda row: scale(row, by)[0])(x).sum())(x[0])


@pytest.mark.full
def test_per_sample_gradients_agree_with_pytorch():
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional
    weights = {"conv": normal(6, 3, 3, 2), "table": normal(11, 7), "out": normal(7, 5)}
    images, tokens = normal(13, 6, 9, 8), ht.arange(13 * 17).reshape(13, 17) * 7 % 11

    def ours(w, image, tokens):
        keys = nn.conv2d(image[None], w["conv"], padding=(1, 0), groups=2) / 4
        queries = ht.broadcast_to(w["table"][tokens], (1, 6, 17, 7))
        mixed = nn.attention(queries, keys, ht.tanh(keys))
        return ht.sort(mixed @ w["out"]).cumsum(-1).var()

    def theirs(w, image, tokens):
        keys = functional.conv2d(image[None], w["conv"], padding=(1, 0), groups=2) / 4
        queries = w["table"][tokens].expand(1, 6, 17, 7)
        mixed = (queries @ keys.mT / 7**0.5).softmax(-1) @ keys.tanh()
        return (mixed @ w["out"]).sort().values.cumsum(-1).var(correction=0)

    got = ht.jit(ht.vmap(ht.grad(ours), (None, 0, 0)))(weights, images, tokens)
    want = torch.func.vmap(torch.func.grad(theirs), (None, 0, 0))(
        {name: torch.tensor(w.numpy()) for name, w in weights.items()},
        torch.tensor(images.numpy()),
        torch.tensor(tokens.numpy()).long(),
    )
    for name in weights:
        close(got[name], want[name].numpy(), 2e-4)
