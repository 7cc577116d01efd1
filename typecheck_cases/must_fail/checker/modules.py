"""Mistakes in modules, configs and records."""

from dataclasses import dataclass
from typing import NamedTuple

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


@dataclass(frozen=True)
class Config:
    d: int = 8
    heads: int = 2
    seq_len: int = 16

    @property
    def head_size(self) -> int:
        return self.d // self.heads


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        assert config.d % config.heads == 0
        self.out = nn.Linear(config.d, config.d)

    def __call__(self, x: Float[Tensor, "b seq_len d"]) -> Float[Tensor, "b seq_len d"]:
        return self.out(x)


class Model(nn.Module):
    def __init__(self, config: Config, depth: int = 2) -> None:
        self.blocks = [Attention(config) for _ in range(depth)]


class Pairs(nn.Module):
    def __init__(self, d: int) -> None:
        if d % 2:
            raise ValueError("d must be even")


def a_config_fixes_a_name() -> None:
    Attention(Config())(ht.ones((1, 12, 8)))  # error: seq_len is Config.seq_len, 16, not 12 [shape]


def an_assert_in_a_nested_module() -> None:
    # error: in Attention: this asserts `config.d % config.heads == 0`, but ... 8, ... 3 [shape]
    Model(Config(heads=3))


def a_raise_in_init() -> None:
    Pairs(5)  # error: in Pairs: this tests `d % 2` and raises, since d is 5 [shape]


def an_attribute_of_a_nested_module() -> Tensor:
    # error: matmul: cannot multiply "4 4" by "8 1": inner sizes 4 and 8 differ [shape]
    return Model(Config(d=4)).blocks[0].out.weight @ ht.ones((8, 1))


class Heads(nn.Module):
    def __init__(self, config: Config) -> None:
        self.config = config

    def __call__(self, x: Float[Tensor, "b d"]) -> Tensor:
        # error: cannot reshape "b d" to "b d//heads": b*d elements are not b*(d//heads) [shape]
        return x.reshape(len(x), self.config.head_size)


def a_property() -> None:
    Heads(Config())(ht.ones((1, 8)))


class Wide(nn.Linear):
    def __init__(self, width: int) -> None:
        super().__init__(width, 2 * width)


def a_subclass() -> Tensor:
    layer = Wide(4)
    # error: in_features is Linear.in_features, 4, not 8 [shape]
    return layer(layer(ht.ones((1, 4))))


class Gate(nn.Module):
    def __init__(self, d: int, hidden: int) -> None:
        # error: attribute "weight": expected "hidden d", got "d hidden": d is not hidden [shape]
        self.weight: Float[Tensor, "hidden d"] = ht.ones((d, hidden))
        self.weight.expect(f"{hidden} {d}")  # raises


def an_annotated_attribute() -> None:
    Gate(2, 3)


class Average(nn.Module):
    def __init__(self, d: int) -> None:
        self.mean = ht.zeros((d,))

    def update(self, x: Float[Tensor, "n d"]) -> None:
        self.mean = 0.9 * self.mean + 0.1 * x.mean(axis=0)

    def __call__(self, x: Float[Tensor, "n d"]) -> Tensor:
        # error: subtract: cannot broadcast "d n" with "d": on axis -1, n is not d [shape]
        return x.T - self.mean


def what_assignments_share() -> None:
    Average(2)(ht.ones((3, 2)))


def _conv(c_in: int, c_out: int) -> nn.Conv2d:
    return nn.Conv2d(c_in, c_out, 3, padding=1)


def a_factory() -> nn.Sequential:
    # error: in_channels is Conv2d.in_channels, 4, not 8 [shape]
    net = nn.Sequential(_conv(3, 8), nn.relu, _conv(4, 8))
    net(ht.ones((1, 3, 4, 4)))  # raises
    return net


def a_lambda_in_a_sequential(x: Float[Tensor, "b t 4"]) -> Tensor:
    # error: in_features is Linear.in_features, 4, not 3 [shape]
    return nn.Sequential(lambda y: y.mean(axis=2), nn.Linear(4, 2))(x[:, :3])


class Boxes(NamedTuple):
    corners: Float[Tensor, "n 4"]
    labels: Int[Tensor, " n"]


@ht.checked
def _area(boxes: Boxes) -> Tensor:
    # error: matmul: cannot multiply "boxes.n 4" by "5": inner sizes 4 and 5 differ [shape]
    return boxes.corners @ ht.ones((5,))


def a_field_keeps_its_literal_sizes() -> None:
    _area(Boxes(ht.ones((2, 4)), ht.arange(2)))


def fields_must_agree() -> None:
    # error: field "labels" of Boxes: expected "n", got "3": n is 2, not 3 [shape]
    _area(Boxes(ht.ones((2, 4)), ht.arange(3)))


def _table(config: Config) -> Tensor:
    # error: on axis -1, config.d is not config.seq_len [shape]
    return ht.ones((config.seq_len, config.d)) + ht.ones((config.seq_len,))


def the_fields_of_a_config_parameter() -> None:
    _table(Config())


class BadlyTied(nn.Module):
    def __init__(self, vocab: int, d: int) -> None:
        self.embed, self.head = nn.Embedding(vocab, d), nn.Linear(vocab, d)
        self.head.weight = self.embed.weight  # error: attribute "weight": ... got "vocab d" [shape]


def tied_weights() -> None:
    BadlyTied(5, 3).head(ht.ones((5,)))  # raises
