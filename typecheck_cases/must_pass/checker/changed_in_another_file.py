"""A function in another file changes a module or a config in place."""

from dataclasses import dataclass

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn
from typecheck_cases.must_pass.checker.helpers import set_classes
from typecheck_cases.must_pass.checker.helpers_without_tensors import (
    merge,
    override,
    widen,
    widen_twice,
)


@dataclass
class Config:
    d: int = 4


class Model(nn.Module):
    def __init__(self, config: Config) -> None:
        self.head = nn.Linear(config.d, 10)

    def __call__(self, x: Float[Tensor, "b d"]) -> Float[Tensor, "b classes"]:
        return self.head(x)


def a_module() -> None:
    model = Model(Config())
    set_classes(model, 3)
    model.head(ht.ones((2, 4))).reshape(6)


def a_config() -> None:
    config = Config(d=3)
    widen(config)
    Model(config)(ht.ones((2, 6)))
    ht.ones((config.d,)).reshape(6)


def by_setattr() -> None:
    config = Config()
    override(config, d=6)
    Model(config)(ht.ones((2, 6)))


def by_its_dict() -> None:
    first = Config()
    merge(first, d=6)
    Model(first)(ht.ones((2, 6)))
    second = Config(d=2)
    second.__dict__.update(d=6)
    Model(second)(ht.ones((2, 6)))


def two_calls_away() -> None:
    config = Config(d=2)
    widen_twice(config)
    Model(config)(ht.ones((2, 8)))
