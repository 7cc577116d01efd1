import copy
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn, optim, runtime
from hesper_typed.graph import build
from hesper_typed.graph.checkpoints import checkpointed
from hesper_typed.graph.gradients import backpropagate
from hesper_typed.graph.node import Node, in_order
from hesper_typed.runtime.planning import lower_for
from hesper_typed.shapes.dtypes import DType
from hesper_typed.tensor.handle import node_of
from tests.lowering.graphs import RandomGraph, check, expected
from tests.transforms.test_vmap import close, normal, scale

MODES = pytest.mark.parametrize("mode", [lambda f: f, ht.jit], ids=["eager", "jit"])


def same(function):
    return function


class Block(nn.Module):
    def __init__(self, d: int, hidden: int) -> None:
        self.norm = nn.LayerNorm(d)
        self.up, self.down = nn.Linear(d, hidden), nn.Linear(hidden, d)

    def __call__(self, x: Float[Tensor, "b d"]) -> Float[Tensor, "b d"]:
        return x + self.down(nn.dropout(nn.gelu(self.up(self.norm(x))), 0.25, self.training))


def stack(wrap, depth, d):
    ht.random.seed(0)
    return nn.Sequential(*(wrap(Block(d, 4 * d)) for _ in range(depth)))


def loss(model, x):
    return (model(x) ** 2).mean()


@MODES
def test_training_is_the_same_with_dropout_and_running_statistics(mode):
    def trained(wrap):
        ht.random.seed(0)
        layers = (nn.Sequential(Block(3, 5), nn.BatchNorm1d(3)) for _ in range(2))
        model, optimizer = nn.Sequential(*map(wrap, layers)), optim.SGD(0.1)
        step = mode(lambda x: optimizer.step(model, ht.grad(loss)(model, x)))
        for seed in range(2):
            step(normal(7, 3, seed=seed))
        return model.state_dict() | {"next": ht.random.uniform(3)}

    got, want = trained(ht.remat), trained(same)
    assert list(got) == list(want)
    for name in want:
        close(got[name], want[name])


def test_the_python_runs_once_and_captured_and_escaping_tensors_get_their_gradients():
    def gradient(wrap):
        def total(tree):
            penalties = []

            def block(x):
                hidden = ht.tanh(x @ tree["w"])
                penalties.append((hidden**2).sum())
                return {"y": hidden * x, "z": hidden.sum(), "x": x, "order": ht.argsort(hidden)}

            first = wrap(block)(tree["x"])
            second = wrap(block)(first["y"] + first["x"])
            assert len(penalties) == 2
            return second["y"].sum() * first["z"] + sum(penalties)

        return ht.grad(total)({"w": normal(3, 3), "x": normal(2, 3)})

    got, want = gradient(ht.remat), gradient(same)
    close(got["w"], want["w"])
    close(got["x"], want["x"])


def test_a_function_may_read_values_and_write_in_place():
    def function(x):
        y = ht.exp(x)
        if y.sum().item() > 0:
            y[0] = y[1] * 3
        return y

    x = ht.asarray([0.5, 1.0])
    close(ht.grad(lambda x: ht.remat(function)(x).sum())(x), np.array([0, 4 * np.e]))


@MODES
def test_higher_derivatives_pass_through_nested_checkpoints(mode):
    function = ht.remat(lambda x: x * ht.remat(ht.sin)(x))
    x, sin, cos = 0.7, np.sin(0.7), np.cos(0.7)
    for want in (sin + x * cos, 2 * cos - x * sin, -3 * sin - x * cos):
        function = ht.grad(function)
        assert mode(function)(ht.asarray(x)).item() == pytest.approx(want, rel=1e-5)


@pytest.mark.parametrize("order", ["vmap_grad_remat", "grad_vmap_remat", "grad_remat_vmap"])
def test_it_composes_with_vmap(order):
    def gradient(wrap):
        model, x = stack(same, 1, 3), normal(4, 2, 3)
        if order == "vmap_grad_remat":
            return ht.vmap(ht.grad(lambda m, x: loss(wrap(m), x)), (None, 0))(model, x)
        if order == "grad_vmap_remat":
            return ht.grad(lambda m: loss(ht.vmap(wrap(m)), x))(model)
        return ht.grad(lambda m: loss(wrap(ht.vmap(m)), x))(model)

    got, want = gradient(ht.remat), gradient(same)
    for name in want:
        close(got[name], want[name])


def test_custom_gradients_hold_and_a_kernel_off_the_gradients_path_needs_none():
    rounded = ht.custom_gradient(lambda gradient, result, x: 3 * gradient)(lambda x: ht.round(x))
    data = normal(5)
    function = ht.remat(lambda w: rounded(w) * scale(data, data)[0])
    close(ht.grad(lambda w: function(w).sum())(normal(5, seed=1)), 3 * data * data)


def test_quantised_weights_stay_packed_in_the_recomputation():
    packed = ht.quantize(normal(32, 32), "q8_0")

    def total(wrap):
        return lambda w: wrap(lambda w: ht.tanh(nn.linear(normal(5, 32), packed)) @ w)(w).sum()

    names = [k.name for k in ht.trace(ht.value_and_grad(total(ht.remat)), ht.ones(32)).kernels]
    assert sum("q8_0" in name for name in names) == 2  # Nor does horizontal fusion merge the two.
    assert not any("dequantize" in name for name in names)
    close(ht.grad(total(ht.remat))(ht.ones(32)), ht.grad(total(same))(ht.ones(32)))


def test_a_bad_index_is_still_reported():
    table, index = normal(3), ht.asarray([1, 2]) + 1
    with pytest.raises(IndexError, match="index 3 is out of range"):
        ht.grad(lambda t: ht.remat(lambda t: ht.exp(t[index]))(t).sum())(table).numpy()


def gradients_of_a_random_graph(seed, is_checkpointed):
    """With a checkpoint at some nodes, whose regions reach back to some others and so overlap."""
    graph, rng = RandomGraph(seed), np.random.default_rng(seed)
    if graph.dtype is not DType.float32 or graph.has_specials:
        return []
    result, copies, sources, outside = graph.outputs()[0], {}, [], set()
    for node in in_order([result]):
        made = Node(
            node.op, tuple(copies[x] for x in node.inputs), node.shape, node.dtype, node.value
        )
        if node.value is not None and node.dtype is DType.float32:
            sources.append(made := build.identity(made))
        if is_checkpointed and rng.random() < 0.3 and node.dtype is DType.float32:
            (made,) = checkpointed([made], outside.__contains__)
        if rng.random() < 0.3:
            outside.add(made)
        copies[node] = made
    return backpropagate(copies[result], sources)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.full) for n in range(12, 120, 12))]
)
def test_checkpoints_anywhere_in_a_random_graph_leave_its_gradients_as_they_are(seed):
    pairs = [
        (gradients_of_a_random_graph(each, True), gradients_of_a_random_graph(each, False))
        for each in range(seed, seed + 12)
    ]
    assert any(nodes for nodes, _ in pairs)
    for nodes, plain in pairs:
        check(nodes, rtol=1e-5, atol=1e-5)
        for node, want in zip(nodes, expected(plain), strict=True):
            close(runtime.read(node), want)


def planned_bytes(tensors):
    """The memory of all the buffers that computing these together takes, but for the inputs."""
    lowered = lower_for([node_of(x) for x in tensors], runtime.target())
    return sum(lowered.executable.buffers[len(lowered.inputs) :])


@pytest.mark.parametrize(("is_tied", "is_cpu"), [(False, True), (True, True), (False, False)])
def test_a_deep_model_stores_one_activation_for_each_block(is_tied, is_cpu):
    rows, d = 2048, 16

    def nbytes(wrap, depth):
        model = stack(wrap, 1 if is_tied else depth, d)
        model = nn.Sequential(*[model[0]] * depth) if is_tied else model
        value, grads = ht.value_and_grad(loss)(model, normal(rows, d))
        with runtime.overridden(is_cpu=is_cpu):
            return planned_bytes([value, *grads.values()])

    activation = rows * d * 4
    assert nbytes(ht.remat, 16) - nbytes(ht.remat, 8) < 8 * 1.25 * activation
    assert nbytes(ht.remat, 16) < nbytes(same, 16) / 3


@pytest.mark.parametrize("device", ["numpy", pytest.param("wgpu", marks=pytest.mark.full)])
def test_the_peak_memory_of_a_process_falls(device):
    program = """if True:
        from tests.transforms.test_remat import *
        for wrap in (ht.remat, same):
            ht.eval(*ht.grad(loss)(stack(wrap, 12, 8), normal(4096, 8)).values())
            print(ht.stats().peak_bytes)
    """
    options = {"env": os.environ | {"HESPER_DEVICE": device}, "cwd": Path(__file__).parents[2]}
    output = subprocess.check_output([sys.executable, "-c", program], **options)
    checkpointed_peak, plain_peak = map(int, output.split())
    assert checkpointed_peak < plain_peak / 3


def test_fusion_does_not_move_an_elementwise_recomputation_into_the_forward_pass():
    def nbytes(depth):
        def total(x):
            for _ in range(depth):
                x = ht.remat(lambda x: ht.sin(ht.exp(ht.cos(x)) * x))(x)
            return x.sum()

        return planned_bytes(ht.value_and_grad(total)(normal(4096)))

    assert nbytes(12) - nbytes(6) <= 6 * 4096 * 4


def test_the_loss_can_be_read_first_and_then_only_the_checkpoints_are_kept(no_collector):
    def kept(wrap):
        model, x = stack(wrap, 4, 8), normal(2048, 8)
        ht.eval(x, *model.parameters().values())
        before = ht.stats().live_bytes
        value, grads = ht.value_and_grad(loss)(model, x)
        value.item()
        during = ht.stats().live_bytes - before
        ht.eval(*grads.values())
        return during, grads["0.up.weight"].numpy(), ht.stats().live_bytes - before

    (during, got, after), (plain, want, _) = kept(ht.remat), kept(same)
    close(got, want)
    activation = 2048 * 8 * 4
    assert after < activation < during < 6 * activation < plain / 4


@pytest.mark.parametrize(
    "wrap",
    [ht.remat, lambda m: ht.jit(ht.remat(m)), lambda m: ht.remat(ht.jit(m))],
    ids=["remat", "jit_remat", "remat_jit"],
)
@pytest.mark.parametrize("clone", [same, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_module_keeps_its_names_and_class_and_survives_copies(wrap, clone):
    block, x = Block(3, 5).eval(), normal(2, 3)
    twin = clone(wrap(block))
    assert isinstance(twin, Block)
    assert list(twin.state_dict()) == list(block.state_dict())
    assert (twin.up is block.up) == (clone is same)
    flops = [ht.trace(ht.value_and_grad(loss), each, x).flops for each in (block, twin)]
    assert flops[0] < flops[1]


class Decorated(nn.Module):
    def __init__(self, d: int) -> None:
        self.linear, self.activation = nn.Linear(d, d), ht.remat(ht.tanh)

    @ht.remat
    def __call__(self, x: Float[Tensor, "b d"]) -> Float[Tensor, "b d"]:
        return self.activation(self.linear(x))


def test_a_decorated_method_is_still_checked():
    model, x = pickle.loads(pickle.dumps(Decorated(3))), normal(2, 3)
    want = ht.grad(lambda m: (ht.tanh(m.linear(x)) ** 2).mean())(model)
    close(ht.grad(loss)(model, x)["linear.weight"], want["linear.weight"])
    with pytest.raises(ht.ShapeError, match='argument "x" of Decorated'):
        model(normal(2, 4))
    with pytest.raises(TypeError, match="remat takes a function or a module, not an int"):
        ht.remat(3)


@pytest.mark.full
def test_gradients_agree_with_pytorchs_checkpoint():
    torch = pytest.importorskip("torch")
    from torch.utils.checkpoint import checkpoint

    weights, x = [normal(5, 5, 3, 3, seed=seed) / 7 for seed in range(3)], normal(3, 5, 11, 7)

    def ours(weights):
        def block(x, i):
            h = nn.conv2d(x, weights[i], padding=1)
            return x + nn.attention(h, h, nn.gelu(h), causal=True)

        h = x
        for i in range(3):
            h = ht.remat(block)(h, i)
        return (h**2).mean()

    leaves = [torch.tensor(w.numpy(), requires_grad=True) for w in weights]

    def block(x, i):
        functional = torch.nn.functional
        h = functional.conv2d(x, leaves[i], padding=1)
        return x + functional.scaled_dot_product_attention(h, h, functional.gelu(h), is_causal=True)

    h = torch.tensor(x.numpy())
    for i in range(3):
        h = checkpoint(block, h, i, use_reentrant=False)
    (h**2).mean().backward()
    for got, leaf in zip(ht.jit(ht.grad(ours))(weights), leaves, strict=True):
        close(got, leaf.grad.numpy(), 2e-4)
