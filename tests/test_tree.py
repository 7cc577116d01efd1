from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple

import pytest

from hesper_typed.tree import flatten, rebuild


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
