import copy
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import models, nn, optim
from hesper_typed.graph.quantized import Block, from_blocks
from hesper_typed.models._architectures.bitnet import BitLinear
from tests.models import tiny

TOKENS = tiny.TOKENS[:, :5]


def close(actual, expected, atol=1e-4):
    expected = expected.numpy() if isinstance(expected, ht.Tensor) else expected
    np.testing.assert_allclose(actual.numpy(), expected, atol=atol)


def perturbed(model):
    for name, x in model.parameters().items():
        if name.endswith("lora.B"):
            nn.init.normal_(x, std=0.1)
    return model


def new_model():
    ht.random.seed(0)
    return nn.Sequential(nn.Linear(5, 7), nn.LayerNorm(7), nn.Linear(7, 3))


@pytest.fixture
def load(tmp_path):
    def load(family, **options):
        tiny.write(tmp_path / family, tiny.CONFIGS[family])
        return models.load(tmp_path / family, **options)

    return load


def test_the_output_and_gradients_are_those_of_the_formula():
    layer = perturbed(nn.LoRA.apply(nn.Linear(5, 7), rank=3, alpha=6))
    w = {name: x.numpy() for name, x in layer.state_dict().items()}
    x, a, b = ht.random.normal((4, 5)), w["lora.A"], w["lora.B"]
    y = x.numpy() @ (w["weight"] + 2 * b @ a).T + w["bias"]
    close(layer(x=x), y)
    gradients = ht.grad(lambda layer: (layer(x) ** 2).sum() / 2)(layer)
    assert list(gradients) == ["lora.A", "lora.B"]
    close(gradients["lora.A"], 2 * b.T @ y.T @ x.numpy())
    close(gradients["lora.B"], 2 * y.T @ x.numpy() @ a.T)


def test_a_new_adapter_changes_nothing_and_follows_its_layers_mode():
    model, x = new_model().eval(), ht.random.normal((4, 5))
    before = model(x)
    close(nn.LoRA.apply(model, dropout=0.5)(x), before, atol=0)
    close(perturbed(model)(x), model(x), atol=0)
    assert not np.array_equal(model.train()(x).numpy(), model(x).numpy())


def test_a_float16_model_has_float32_adapters():
    model = perturbed(nn.LoRA.apply(new_model().astype(ht.float16)))
    x = ht.random.normal((4, 5)).astype(ht.float16)
    assert {p.dtype for p in model.parameters().values()} == {ht.float32}
    before = model(x)
    close(nn.LoRA.merge(model)(x), before, atol=1e-2)
    assert before.dtype == model[0].weight.dtype == ht.float16


def test_a_quantised_model_trains_as_its_unpacked_twin_and_stays_packed(load):
    packed, twin = load("llama", quantize="q8_0"), load("llama")
    twin.load_state_dict({name: x.numpy() for name, x in packed.state_dict().items()})
    sizes = {name: x.nbytes for name, x in packed.state_dict().items()}
    tokens = ht.asarray(TOKENS)

    def loss(model):
        return nn.cross_entropy(model(tokens[:, :-1]), tokens[:, 1:])

    def losses(model):
        ht.random.seed(0)
        nn.LoRA.apply(model, "layers.0.*.q_proj", "down_proj", rank=3)
        optimizer = optim.SGD(0.3)

        @ht.jit
        def step():
            value, gradients = ht.value_and_grad(loss)(model)
            optimizer.step(model, gradients)
            return value

        return [step().item() for _ in range(4)]

    curve = losses(packed)
    np.testing.assert_allclose(curve, losses(twin), atol=2e-2)
    assert curve[-1] < curve[0] - 0.1
    assert {name: packed.state_dict()[name].nbytes for name in sizes} == sizes
    before = loss(packed).item()
    assert loss(nn.LoRA.merge(packed)).item() == pytest.approx(before, abs=2e-2)
    assert list(packed.state_dict()) == list(sizes)


@pytest.mark.parametrize("block", [Block.F16, Block.BF16])
def test_gradients_pass_through_a_packed_16_bit_weight(block):
    w = np.random.default_rng(0).integers(-8, 8, (3, 7)).astype(np.float32) / 8
    halves = w.astype("<f2") if block is Block.F16 else (w.view("<u4") >> 16).astype("<u2")
    model, x = nn.Sequential(nn.Linear(5, 7), nn.Linear(7, 3)), ht.random.normal((4, 5))
    model[1].weight = ht.Tensor(from_blocks(halves.view(np.uint8), block))
    gradients = ht.grad(lambda model: model(x).sum())(nn.LoRA.apply(model, rank=2))
    close(gradients["0.lora.B"], np.outer(w.sum(0), model[0].lora.A.numpy() @ x.numpy().sum(0)))
    assert model[1].weight.nbytes < w.nbytes
    before = perturbed(model)(x)
    close(nn.LoRA.merge(model)(x), before)


def test_merging_into_a_tied_head_leaves_the_embedding(load):
    model = perturbed(nn.LoRA.apply(load("gpt2"), "lm_head", "c_attn", rank=2))
    embedding, before = model.wte.weight.numpy(), model(ht.asarray(TOKENS))
    close(nn.LoRA.merge(model)(ht.asarray(TOKENS)), before)
    close(model.wte.weight, embedding, atol=0)
    assert type(model.lm_head) is nn.Linear


def test_a_ternary_layer_is_not_merged(load):
    model = nn.LoRA.apply(load("llama-bitlinear"), "v_proj", "o_proj")
    before = list(model.state_dict())
    with pytest.raises(TypeError, match=r"o_proj: a BitLinear has a `__call__` of its own"):
        nn.LoRA.merge(model)
    assert list(model.state_dict()) == before


@pytest.mark.parametrize("wrap", [ht.jit, ht.remat])
def test_a_transformed_layer_is_adapted_and_merged(wrap):
    model, x = nn.Sequential(wrap(nn.Linear(5, 7))), ht.random.normal((4, 5))
    plain, adapted = model(x), perturbed(nn.LoRA.apply(model))(x)
    assert not np.allclose(plain.numpy(), adapted.numpy())
    close(nn.LoRA.merge(model)(x), adapted)


def test_other_hooks_see_the_adapted_output_and_outlast_the_adapter():
    layer, x, seen = nn.Linear(5, 7), ht.ones(5), {}
    layer.register_forward_hook(lambda _, args, y: seen.update(y=y))
    plain = layer(x)
    close(perturbed(nn.LoRA.apply(layer))(x), seen["y"], atol=0)
    nn.LoRA.remove(layer)(x)
    close(seen["y"], plain, atol=0)


def test_an_adapted_model_is_copied_and_opens_in_another_process(tmp_path):
    model, x = perturbed(nn.LoRA.apply(new_model())), ht.ones(5)
    twin, before = copy.deepcopy(model), model(x)
    (tmp_path / "model").write_bytes(pickle.dumps((model, x)))
    nn.LoRA.remove(model)
    close(twin(x), before, atol=0)
    code = "import pickle, sys; m, x = pickle.load(open(sys.argv[1], 'rb')); print(m(x).tolist())"
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path / "model"])
    close(before, json.loads(output))


@pytest.mark.parametrize(
    ("names", "options", "error", "text"),
    [
        (("2", "1"), {}, ValueError, "'1' selects no Linear"),
        ((["2"],), {}, TypeError, "expected str, got list"),
        (("2",), {"rank": 0}, ValueError, "rank must be at least 1"),
        (("2",), {"alpha": np.nan}, ValueError, "alpha must be finite"),
        (("2", "0"), {}, ValueError, "0 already has an adapter"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(names, options, error, text):
    model = nn.LoRA.apply(new_model(), "0").unfreeze("1")
    before = list(model.state_dict()), list(model.parameters())
    with pytest.raises(error, match=text):
        nn.LoRA.apply(model, *names, **options)
    assert (list(model.state_dict()), list(model.parameters())) == before


def test_an_adapter_file_restores_the_settings_and_all_that_was_trained(tmp_path):
    model, path = new_model(), tmp_path / "adapter.safetensors"
    nn.LoRA.apply(nn.LoRA.apply(model, "0", rank=2, alpha=5), "2", rank=3, dropout=0.25)
    perturbed(model).unfreeze("1.bias")[1].bias[:] = 0.5
    ht.save_adapter(path, model)
    assert set(ht.load(path)) == {"0.lora.A", "0.lora.B", "1.bias", "2.lora.A", "2.lora.B"}
    assert json.loads(ht.load_metadata(path)["hesper.lora"]) == {
        "0": {"alpha": 5, "dropout": 0},
        "2": {"alpha": 3, "dropout": 0.25},
    }
    x = ht.random.normal((4, 5))
    for other in (new_model(), perturbed(nn.LoRA.apply(new_model(), rank=1))):
        state = ht.random.state.tolist()
        close(ht.load_adapter(path, other.eval())(x), model.eval()(x), atol=0)
        assert list(other.parameters()) == list(model.parameters())
        assert ht.random.state.tolist() == state


def test_an_adapter_file_that_does_not_fit_changes_nothing(tmp_path):
    path = tmp_path / "adapter.safetensors"
    ht.save_adapter(path, nn.LoRA.apply(new_model()))
    wider = nn.LoRA.apply(nn.Sequential(nn.Linear(5, 7), nn.relu, nn.Linear(7, 4)), "0", rank=1)
    before = wider.parameters()
    with pytest.raises(ht.ShapeError, match=r"2\.lora\.B"):
        ht.load_adapter(path, wider)
    assert list(map(id, wider.parameters().values())) == list(map(id, before.values()))
    with pytest.raises(ValueError, match="adapts '2', which is no Linear"):
        ht.load_adapter(path, nn.Sequential(nn.Linear(5, 7)))
    for metadata, text in [
        ({}, "not an adapter file"),
        ({"hesper.adapter": "2"}, "format 2: upgrade"),
        ({"hesper.adapter": "1", "hesper.lora": "[1]"}, "damaged"),
    ]:
        ht.save(path, ht.load(path), metadata=metadata)
        with pytest.raises(ValueError, match=text):
            ht.load_adapter(path, new_model())


def test_a_gradient_passes_straight_through_a_ternary_layers_rounding():
    layer = BitLinear(5, 3, bias=False, norm_eps=None)
    gradient = ht.grad(lambda x: layer(x).sum())(ht.random.normal((5,)))
    np.testing.assert_allclose(gradient.numpy(), layer.weight.numpy().sum(0), atol=1e-6)
