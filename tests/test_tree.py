from collections import OrderedDict, defaultdict, deque
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import nn, optim
from hesper_typed.tree import attributes_of, children, flatten, form_of, rebuild


class Point(NamedTuple):
    x: int
    y: list[int]


@dataclass(frozen=True, slots=True)
class Doubled:
    value: int

    def __post_init__(self):
        object.__setattr__(self, "value", 2 * self.value)


def test_rebuilding_keeps_every_container_type():
    tree = {"a": (1, [2, None]), "b": Point(3, [4]), 7: OrderedDict(c=Doubled(5)), "empty": ()}
    leaves, structure = flatten(tree)
    assert leaves == [1, 2, None, 3, 4, 10]
    rebuilt = rebuild(structure, leaves)
    assert rebuilt == tree
    assert (type(rebuilt["b"]), type(rebuilt[7])) == (Point, OrderedDict)


def test_structures_compare_and_hash_without_their_leaves():
    trees = [[1, (2,)], ["a", ("b",)], [1, [2]], {"x": 1}, {"y": 1}]
    assert len({flatten(tree)[1] for tree in trees}) == 4


def test_leaf_types_are_kept_whole():
    assert flatten([Doubled(1)], (Doubled,))[0] == [Doubled(1)]


def test_a_cycle_is_refused_but_sharing_is_not():
    shared = [1]
    assert flatten([shared, shared])[0] == [1, 1]
    shared.append(shared)
    with pytest.raises(ValueError, match="list that contains itself"):
        flatten(shared)


@dataclass
class Pair:
    a: object
    b: object


class NamedPair(NamedTuple):
    a: object
    b: object


class Slotted:
    __slots__ = ("__dict__", "a", "unset")


CONTAINERS = {
    "tuple": lambda a, b: (a, b),
    "list": lambda a, b: [a, b],
    "deque": lambda a, b: deque([a, b], maxlen=5),
    "named tuple": NamedPair,
    "dict": lambda a, b: {"a": a, "b": b},
    "ordered dict": lambda a, b: OrderedDict(a=a, b=b),
    "dataclass": Pair,
    "namespace": lambda a, b: SimpleNamespace(a=a, b=b),
}


@pytest.mark.parametrize("make", CONTAINERS.values(), ids=CONTAINERS)
def test_every_container_is_saved_differentiated_clipped_and_stepped(make):
    tree = make(ht.asarray([1.0, 2.0]), ht.asarray([3.0]))
    holder = nn.Module()
    holder.held = tree
    first, second = ("0", "1") if type(tree) in (tuple, list, deque) else ("a", "b")
    assert list(holder.state_dict()) == [f"held.{first}", f"held.{second}"]

    def loss(tree):
        assert repr(rebuild(flatten(tree)[1], "ab")) == repr(make("a", "b"))
        return sum((x * x).sum() for _, x in children(tree))

    gradient = optim.clip_grad_value(ht.jit(ht.grad(loss))(tree), 5.0)
    assert flatten(gradient)[1] == flatten(tree)[1]
    optim.SGD(0.1).step(tree, gradient)
    np.testing.assert_allclose(ht.concat(flatten(tree)[0]).numpy(), [0.8, 1.6, 2.5], rtol=1e-6)


@pytest.mark.parametrize(
    "container",
    [[1], deque([1], 3), defaultdict(list, a=1), SimpleNamespace(a=1), Pair(1, 2), Doubled(1)],
    ids=repr,
)
def test_an_empty_container_is_refilled_in_place(container):
    form = form_of(type(container))
    keys, values = form.read(container)
    other = form.factory(container)()
    assert not form.read(other)[1]
    form.fill(other, keys, list(values))
    assert repr(other) == repr(container)


def test_the_attributes_of_a_leaf_are_its_slots_and_its_dict():
    instance, form = Slotted(), attributes_of(Slotted)
    instance.a, instance.b = 1, 2
    assert form_of(Slotted) is None
    assert form.children(instance) == [("a", 1), ("b", 2)]
    form.fill(instance, ("unset", "c"), (3, 4))
    assert form.children(instance) == [("unset", 3), ("c", 4)]
