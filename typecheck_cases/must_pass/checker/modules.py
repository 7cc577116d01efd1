"""Sizes through modules, configs, subclasses and records."""

import copy
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Self, TypedDict

from jaxtyping import Float, Float16, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


@dataclass(frozen=True)
class Vision:
    width: int = 6


@dataclass
class Config:
    d: int = 8
    heads: int = 2
    vision: Vision = field(default_factory=Vision)
    hidden: int = field(init=False)

    def __post_init__(self) -> None:
        self.hidden = 4 * self.d

    @property
    def head_size(self) -> int:
        return self.d // self.heads

    @classmethod
    def large(cls) -> Self:
        return cls(d=16)


DEFAULT = Config(heads=4)


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        self.config = config
        self.up = nn.Linear(config.d, config.hidden)
        self.see = nn.Linear(config.vision.width, config.d)

    def __call__(self, x: Float[Tensor, "b d"]) -> Float[Tensor, "b hidden"]:
        return self.up(x)  # shape: b 4*d

    def heads(self, x: Float[Tensor, "b d"]) -> Float[Tensor, "b heads {self.config.head_size}"]:
        return x.reshape(len(x), -1, self.config.head_size)

    def look(self, pixels: Float[Tensor, "b pixels"]) -> Float[Tensor, "b d"]:
        return self.see(pixels)


def configs() -> None:
    Block(Config())(ht.ones((3, 8)))  # shape: 3 32
    Block(DEFAULT).heads(ht.ones((3, 8)))  # shape: 3 4 2
    Block(Config.large()).up.weight  # noqa: B018  # shape: 64 16
    Block(dataclasses.replace(DEFAULT, vision=Vision(5))).see.weight  # noqa: B018  # shape: 8 5
    copy.deepcopy(Block(Config(**{"d": 4}))).eval().look(ht.ones((1, 6)))  # type: ignore[arg-type]


def _split(x: Float[Tensor, "b width"], config: Config) -> Tensor:
    return x.reshape(len(x), config.heads, config.head_size)


def _merge(x: Float[Tensor, "b h e"], config: Config) -> Tensor:
    return x.reshape(len(x), config.heads, -1)


def a_config_parameter_fits_any_name() -> None:
    _merge(ht.ones((1, 2, 4)), Config())
    _split(ht.ones((2, 8)), Config())


class Projection(nn.Linear):
    def __init__(self, width: int) -> None:
        super().__init__(width, out_features=2 * width)
        self.gain = ht.ones((2 * width,))

    def gated(self, x: Float[Tensor, "b width"]) -> Float[Tensor, "b 2*width"]:
        return super().__call__(x) * self.gain + self(x)  # shape: b 2*width


class Renamed(Projection):
    pass


class Stack(nn.Sequential):
    def __init__(self, d: int, out: int) -> None:
        super().__init__(nn.Linear(d, 5), nn.relu, nn.Linear(5, out))


def subclasses(x: Float[Tensor, "b 4"]) -> None:
    Renamed(4)(x)  # shape: b 8
    Renamed(4).gated(x)  # shape: b 8
    Stack(4, 3)(x)  # shape: b 3
    Stack(4, 3)[:2](x)  # shape: b 5


def _mlp(d: int, hidden: int, activation: Callable[[Tensor], Tensor] = nn.relu) -> nn.Sequential:
    return nn.Sequential(nn.Linear(d, hidden), activation, nn.Linear(hidden, d))


def _deep(d: int, depth: int) -> nn.Sequential:
    layers: list[nn.Module] = [nn.Linear(d, 7)]
    for _ in range(depth):
        layers += [nn.Linear(7, 7), nn.Dropout(0.1)]
    return nn.Sequential(*layers, nn.Linear(7, 2))


def factories(x: Float[Tensor, "b 4"], depth: int) -> None:
    _mlp(4, 9)(x)  # shape: b 4
    _deep(4, depth)(x)  # shape: b 2
    grown = nn.Sequential(nn.Linear(4, 3))
    grown.append(nn.Linear(3, 6))
    grown(x)  # shape: b 6


class Cache(nn.Module):
    def __init__(self, d: int) -> None:
        self.keys = ht.zeros((0, d))
        self.mean = ht.zeros((d,))
        self.seen: list[Tensor] = []
        self.length = 0
        self.last: Float[Tensor, "_ d"] | None = None

    def __call__(self, k: Float[Tensor, "t d"]) -> Float[Tensor, "total d"]:
        self.keys = ht.concat([self.keys, k])
        self.mean = 0.9 * self.mean + 0.1 * k.mean(axis=0)
        self.seen.append(k)
        self.length += len(k)
        self.last = k
        return self.keys

    def read(self) -> Tensor:
        ht.eval(self.mean, ht.concat(self.seen) + ht.ones((self.length, 1)))
        return self.keys + self.mean  # shape: _ d


def rebound_attributes() -> None:
    cache = Cache(3)
    cache(ht.ones((2, 3)))
    cache.keys.reshape(6)
    cache.read()


class Plain:
    def __init__(self, slots: int, width: int) -> None:
        self.slots = slots
        self.table = ht.zeros((slots, width))

    def scores(self, x: Float[Tensor, "n d"]) -> Float[Tensor, "n k"]:
        return (x @ self.table.T).reshape(len(x), self.slots)


def plain_classes() -> None:
    Plain(3, 4).table  # noqa: B018  # shape: 3 4
    Plain(3, 4).scores(ht.ones((2, 4)))


class Boxes(NamedTuple):
    corners: Float[Tensor, "n 4"]
    labels: Int[Tensor, " n"]


@dataclass
class Buffer:
    rows: Float[Tensor, "n 3"]


class Batch(TypedDict):
    images: Float[Tensor, "n 5"]


def _weigh(boxes: Boxes, weights: Float[Tensor, " m"], n: int) -> Float[Tensor, "m 4"]:
    return boxes.corners * weights[:, None]


def _double(buffer: Buffer) -> None:
    buffer.rows = ht.concat([buffer.rows, buffer.rows])


def records() -> None:
    boxes = Boxes(ht.ones((2, 4)), ht.arange(2))
    corners, _ = boxes
    _weigh(boxes._replace(corners=corners), ht.ones((2,)), 9)  # shape: 2 4
    buffer = Buffer(ht.ones((2, 3)))
    _double(buffer)
    buffer.rows.reshape(12)
    batch: Batch = {"images": ht.ones((2, 5))}
    batch["images"]  # shape: 2 5


def astype_may_change_a_module(x: Float16[Tensor, "b 4"]) -> Float16[Tensor, "b 8"]:
    layer = Projection(4).astype(ht.float16)
    return layer(x) * layer.gain  # shape: float16 b 8


def a_class_inside_a_function(x: Float[Tensor, "b 4"]) -> Tensor:
    class Local(nn.Module):
        def __init__(self, d: int) -> None:
            self.linear = nn.Linear(d, 1)

        def __call__(self, x: Float[Tensor, "b d"]) -> Float[Tensor, " b"]:
            return self.linear(x)[:, 0]

    return Local(4)(x)  # shape: b


class Tied(nn.Module):
    def __init__(self, vocab: int, d: int) -> None:
        self.embed = nn.Embedding(vocab, d)
        self.head = nn.Linear(d, vocab)
        self.head.weight = self.embed.weight


def tied_weights() -> Tensor:
    return Tied(5, 3).embed.weight  # shape: 5 3


class Named(nn.Module):
    def __init__(self, d: int, depth: int) -> None:
        self.layers = {f"layer{i}": nn.Linear(d, d) for i in range(depth)}

    def __call__(self, x: Float[Tensor, "b d"]) -> Float[Tensor, "b d"]:
        for layer in self.layers.values():
            x = layer(x)
        return x  # shape: b d


def a_dict_of_layers() -> None:
    Named(3, 2)(ht.ones((1, 3)))
