"""Weights that a module holds out of a traversal's reach draw a warning, and other objects none."""

import logging
from collections import UserDict
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import nn, optim

pytestmark = pytest.mark.filterwarnings("error")


class Plain:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def method(self):
        pass


class Slotted:
    __slots__ = ("held",)

    def __init__(self, held):
        self.held = held


@dataclass
class Built:
    width: int

    def __post_init__(self):
        self.layer = nn.Linear(self.width, 2)


class Touchy:
    def __getattr__(self, name):
        raise AssertionError(f"{name} was looked up")


def holding(make, name="part"):
    model = nn.Module()
    model.body = nn.Linear(2, 2)
    setattr(model, name, make(model))
    return model


def closure(value):
    return lambda x: value


HIDDEN = [
    lambda _: Plain(layer=nn.Linear(2, 2)),
    lambda _: Plain(_layers=[nn.Linear(2, 2)]),
    lambda _: Plain(weight=ht.ones(2)),
    lambda _: Plain(words={str(n): [n] for n in range(9999)}, inner=Plain(a={1: nn.RMSNorm(2)})),
    lambda _: [1, {"a": Plain(layer=nn.Linear(2, 2))}],
    lambda _: nn.Sequential(closure(nn.Linear(2, 2))),
    lambda _: Slotted(nn.Linear(2, 2)),
    lambda _: Built(2),
    lambda _: type("Shared", (nn.Module,), {"layer": nn.Linear(2, 2)})(),
    lambda _: UserDict(a=nn.Linear(2, 2)),
    lambda _: MappingProxyType({"a": nn.Linear(2, 2)}),
    lambda _: partial(nn.Linear(2, 2)),
    lambda _: nn.Linear(2, 2).__call__,
    lambda _: Plain(layer=nn.Linear(2, 2)).method,
    lambda _: map(abs, [nn.Linear(2, 2)]),
    lambda model: Plain(owner=model, tied=model.body, layer=nn.Linear(2, 2)),
]


@pytest.mark.parametrize("make", HIDDEN)
@pytest.mark.parametrize(
    "use",
    [
        lambda model: model.state_dict(),
        lambda model: ht.grad(lambda m: m.body.bias.sum())(model),
    ],
)
def test_hidden_weights_are_named_at_the_users_line(make, use):
    with pytest.warns(RuntimeWarning, match=r"Module\.part.* neither saved nor trained") as caught:
        assert list(use(holding(make))) == ["body.weight", "body.bias"]
    assert [(w.filename, w.lineno) for w in caught] == [(__file__, use.__code__.co_firstlineno)]


@pytest.mark.parametrize("make", HIDDEN)
def test_a_private_name_and_loading_are_quiet(make):
    state = holding(make, "_part").state_dict()
    assert holding(make).load_state_dict(state).body.bias.tolist() == state["body.bias"].tolist()


@pytest.mark.parametrize(
    "make",
    [
        lambda _: Plain(rate=0.1, table=np.ones(3), kind=nn.Linear, library=nn, f=nn.gelu),
        lambda _: Plain(drop=nn.Dropout(), indices=ht.arange(3), _cache=ht.ones(2)),
        lambda _: Plain(inner=Touchy()),
        lambda _: logging.getLogger("training"),
        lambda _: closure(ht.ones(2)),
        lambda _: partial(ht.add, ht.ones(2)),
        lambda _: optim.Cosine(0.1, 10),
        lambda model: Plain(owner=model, optimizer=optim.Adam()),
        lambda model: Plain(layer=model.body, weight=model.body.weight),
        lambda model: nn.Sequential(closure(model)),
        lambda model: model.body.__call__,
    ],
)
def test_objects_that_hide_no_weights_are_quiet(make):
    model = holding(make)
    assert list(model.parameters()) == ["body.weight", "body.bias"]
    if isinstance(model.part, nn.Module):
        assert model.part.state_dict() == {}
