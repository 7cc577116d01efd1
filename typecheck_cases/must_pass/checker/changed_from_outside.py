"""An attribute or a field that is assigned from outside its class is no longer what it was."""

from dataclasses import dataclass

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


@dataclass
class Config:
    d: int = 4


class Model(nn.Module):
    def __init__(self, config: Config) -> None:
        self.head = nn.Linear(config.d, 10)

    def __call__(self, x: Float[Tensor, "b d"]) -> Float[Tensor, "b classes"]:
        return self.head(x)


def _replace_head(model: Model) -> None:
    model.head = nn.Linear(6, 3)


def main() -> None:
    config = Config()
    config.d = 6
    model = Model(config)
    model(ht.ones((2, 6)))
    _replace_head(model)
    model.head(ht.ones((2, 6))).reshape(6)
