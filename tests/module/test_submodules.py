from collections import deque
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import nn
from hesper_typed.module.submodules import selects


class Two(NamedTuple):
    left: object
    right: object


@dataclass(frozen=True)
class Frozen:
    layer: object


class Nest(nn.Module):
    def __init__(self):
        self.plain = nn.Linear(2, 2)
        self.again = self.plain
        self.listed = [nn.Identity(), (nn.Identity(), Two(nn.Identity(), nn.Identity()))]
        self.keyed = {"a.b": nn.Identity(), 3: deque([nn.Identity()])}
        self.record = Frozen(SimpleNamespace(inner=nn.Sequential(nn.relu, nn.Identity())))
        self._private = nn.Linear(1, 1)


NAMES = ["plain", "listed.0", "listed.1.0", "listed.1.1.left", "listed.1.1.right", "keyed.a.b"]
NAMES += ["keyed.3.0", "record.layer.inner", "record.layer.inner.1"]


def test_each_layer_is_listed_once_under_the_name_of_its_weights():
    model = Nest()
    assert [name for name, _ in model.named_modules()] == ["", *NAMES]
    assert all(model.get_submodule(name) is layer for name, layer in model.named_modules())
    assert list(model.named_modules(nn.Linear)) == [("plain", model.plain)]
    assert model.get_submodule("again", nn.Linear) is model.plain


@pytest.mark.parametrize("name", [*NAMES, "record.layer.inner.0"])
def test_a_layer_is_replaced_in_any_container(name):
    model, new = Nest(), nn.Linear(3, 3)
    others = {k: v for k, v in model.named_modules() if not k.startswith(name)}
    assert model.set_submodule(name, new).get_submodule(name) is new
    assert model.parameters()[f"{name}.weight"] is new.weight
    assert all(model.get_submodule(k) is layer for k, layer in others.items())
    assert type(model.listed[1][1]) is Two


def test_a_loop_over_the_layers_may_wrap_them_and_jit_follows():
    model, x = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2)), ht.random.normal((5, 3))
    fast = ht.jit(model)
    fast(x)
    w = {name: value.numpy() for name, value in model.state_dict().items()}
    for name, layer in model.named_modules(nn.Linear):
        model.set_submodule(name, nn.Sequential(layer, ht.tanh))
    hidden = np.tanh(x.numpy() @ w["0.weight"].T + w["0.bias"])
    expected = np.tanh(hidden @ w["1.weight"].T + w["1.bias"])
    np.testing.assert_allclose(fast(x).numpy(), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda m: m.get_submodule("plan"), ValueError, "no layer 'plan'; did you mean 'plain'"),
        (lambda m: m.get_submodule("listed"), ValueError, "no layer 'listed'"),
        (lambda m: m.get_submodule("plain", nn.Dropout), TypeError, "a Linear, not a Dropout"),
        (lambda m: m.set_submodule("plain.weight", nn.Identity()), ValueError, "no layer"),
        (lambda m: m.set_submodule("listed.2", nn.Identity()), ValueError, "no layer"),
        (lambda m: m.set_submodule("", nn.Identity()), ValueError, "itself"),
        (lambda m: m.set_submodule("plain", nn.Identity), TypeError, r"write Identity\("),
        (lambda m: m.set_submodule("plain", ht.ones(2)), TypeError, "got a Tensor"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(call, error, text):
    model = Nest()
    before = list(model.named_modules())
    with pytest.raises(error, match=text):
        call(model)
    assert list(model.named_modules()) == before


def test_a_name_selects_by_whole_parts():
    path = "layers.10.mlp.up_proj"
    assert all(selects(x, path) for x in ("up_proj", "mlp", "10.mlp", "*_proj", ".layers", path))
    assert not any(selects(x, path) for x in ("proj", "layers.1", ".mlp", "layers.mlp", ""))
