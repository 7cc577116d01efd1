# mypy: allow-untyped-defs, allow-untyped-calls, allow-incomplete-defs, no-warn-return-any
# mypy: allow-any-generics
"""A width is followed, however its config is kept."""

import argparse
from collections import namedtuple
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from types import SimpleNamespace
from typing import Any

import numpy as np
from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


class Mlp(nn.Module):
    def __init__(self, config) -> None:
        self.up = nn.Linear(config.d, config.hidden)
        self.down = nn.Linear(config.hidden, config.d)

    def __call__(self, x):
        return self.down(self.up(x))


@dataclass
class Fields:
    d: int = 6
    hidden: int = 0

    def __post_init__(self) -> None:
        self.hidden = self.hidden or 4 * self.d

    @classmethod
    def from_dict(cls, raw: dict[str, Any]) -> "Fields":
        return cls(**{field.name: raw[field.name] for field in fields(cls) if field.name in raw})


def dataclass_from_a_dict() -> None:
    model = Mlp(Fields.from_dict({"d": 5, "name": "small"}))
    model.down(ht.ones((2, 5)))  # error: 20, not 5 [shape]


class Keywords:
    def __init__(self, d=6, **kwargs):
        self.d = d
        self.hidden = kwargs.pop("hidden", 9)


def plain_class() -> None:
    Mlp(Keywords(d=4, hidden=7))(ht.ones((2, 7)))  # error: in Mlp: ... 4, not 7 [shape]


class Constants:
    d = 6
    hidden = 9


def class_attributes() -> None:
    Mlp(Constants)(ht.ones((2, 9)))  # error: in Mlp: ... 6, not 9 [shape]


def namespace() -> None:
    Mlp(SimpleNamespace(d=3, hidden=7))(ht.ones((2, 7)))  # error: in Mlp: ... 3, not 7 [shape]


Sizes = namedtuple("Sizes", "d hidden")


def named_tuple() -> None:
    Mlp(Sizes(5, 7))(ht.ones((2, 7)))  # error: in Mlp: ... 5, not 7 [shape]


def parsed_arguments() -> None:
    parser = argparse.ArgumentParser()
    parser.set_defaults(d=4, hidden=7)
    args = parser.parse_args([])
    Mlp(args)(ht.ones((2, 2 * args.d)))  # error: in Mlp: ... args.d, not 2*args.d [shape]


class Swapped(nn.Module):
    def __init__(self, config: dict[str, int]) -> None:
        self.up = nn.Linear(config["d"], config["hidden"])
        self.down = nn.Linear(config["d"], config["hidden"])

    def __call__(self, x: Tensor) -> Tensor:
        return self.down(self.up(x))  # error: config.d, not self.config.hidden [shape]


def two_entries_are_the_sides_of_one_layer() -> None:
    Swapped({"d": 4, "hidden": 7})(ht.ones((2, 4)))


def _stack(widths: list[int]) -> nn.Sequential:
    return nn.Sequential(*(nn.Linear(a, b) for a, b in zip(widths, widths[1:], strict=False)))  # noqa: RUF007


def list_of_widths() -> None:
    _stack([3, 8, 5])(ht.ones((2, 3))) + ht.ones((2, 8))  # error: "2 5" with "2 8" [shape]


class Normed(nn.Module):
    def __init__(self, d: int, norm: Callable[[int], nn.Module] = nn.LayerNorm) -> None:
        self.norm = norm(2 * d)

    def __call__(self, x: Float[Tensor, "n d"]) -> Tensor:
        return self.norm(x)  # error: 2*d, not d [shape]


def layer_from_a_factory() -> None:
    Normed(3)(ht.ones((2, 3)))


class Lookup(nn.Module):
    def __init__(self, table: Float[Tensor, "rows width"]) -> None:
        self.table = table

    def __call__(self, x: Float[Tensor, "n width"]) -> Float[Tensor, "n rows"]:
        return x @ self.table  # error: inner sizes [shape]


def names_from_a_tensor() -> None:
    Lookup(ht.ones((5, 3)))(ht.ones((2, 3)))


def _batches(count: int) -> Iterator[Tensor]:
    for _ in range(count):
        yield ht.asarray(np.random.default_rng(0).normal(size=(4, 3)))


def generator_of_numpy_arrays() -> None:
    for batch in _batches(2):
        nn.Linear(4, 2)(batch)  # error: 4, not 3 [shape]


def _projected(x: Float[np.ndarray, "n d"], w: Float[Tensor, "k d"]) -> Tensor:
    return ht.asarray(x) @ w  # error: inner sizes d and k differ [shape]


def annotated_numpy_array() -> None:
    _projected(np.ones((2, 3)), ht.ones((2, 3)))


class RoundedUp(nn.Module):
    def __init__(self, d: int, hidden: int, multiple: int) -> None:
        hidden += -hidden % multiple
        self.up, self.down = nn.Linear(d, hidden), nn.Linear(hidden, hidden)

    def __call__(self, x: Float[Tensor, "n d"]) -> Float[Tensor, "n d"]:
        return self.down(self.up(x))  # error: expected "n d" [shape]


def rounded_width() -> None:
    RoundedUp(3, 5, 4)(ht.ones((2, 3)))


def embedding_of_another_width() -> None:
    table = nn.Embedding(5, 3)
    table.weight = ht.zeros((5, 4))  # error: 3, not 4 [shape]
    table(ht.arange(2))  # raises


class Either(nn.Module):
    def __init__(self, config: Fields | dict[str, int]) -> None:
        if isinstance(config, dict):
            config = Fields(**config)
        self.up = nn.Linear(config.d, 2 * config.d)

    def __call__(self, x: Tensor) -> Tensor:
        return x + self.up(x)  # error: cannot broadcast [shape]


def dataclass_or_dict() -> None:
    Either({"d": 3})(ht.ones((2, 3)))


class Pretrained:
    def __init__(self, d=6, **kwargs):
        self.d = d
        for key, value in kwargs.items():
            setattr(self, key, value)


class Doubling(nn.Module):
    def __init__(self, config: Pretrained) -> None:
        self.layers = [nn.Linear(config.d, config.d) for _ in range(config.d)]
        self.norm = nn.LayerNorm(2 * config.d)

    def __call__(self, x: Float[Tensor, "n c"]) -> Tensor:
        for layer in self.layers:
            x = x + layer(x)
        return self.norm(x)  # error: 2*c, not c [shape]


def what_a_loop_needs_holds_after_it() -> None:
    Doubling(Pretrained())(ht.ones((2, 6)))


def widths_among_strings() -> None:
    layers, channels = [], 3
    for width in (4, "pool", 5):
        if width != "pool":
            layers.append(nn.Linear(channels, width))  # type: ignore[arg-type]
    layers[1](layers[0](ht.ones((2, 3))))  # error: 3, not 4 [shape]


def windows_at_listed_offsets() -> None:
    data = ht.arange(20)
    offsets = ht.random.randint(0, 10, (3,)).tolist()
    ht.stack([data[i : i + 5] for i in offsets]) + ht.arange(4)  # error: "3 5" with "4" [shape]


def windows_at_offsets_in_a_tensor() -> None:
    data, offsets = ht.arange(20), ht.random.randint(0, 10, (3,))
    ht.stack([data[i : i + 5] for i in offsets]) + ht.arange(6)  # error: "3 5" with "6" [shape]


class Overridden:
    def __init__(self, **overrides):
        self.d, self.hidden = 6, 9
        self.__dict__.update(overrides)


def overridden_through_its_dict() -> None:
    Mlp(Overridden(d=2))(ht.ones((2, 6)))  # error: in Mlp: ... 2, not 6 [shape]
