"""Objects and closures whose contents change after they are made."""

from collections.abc import Callable
from dataclasses import dataclass

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn

Step = Callable[[Tensor], Tensor]


class Cache:
    def __init__(self, e: int) -> None:
        self.keys = ht.zeros((0, e))
        self.previous = 0

    def update(self, k: Float[Tensor, "t e"]) -> Float[Tensor, "past+t e"]:
        self.previous = self.length
        self.keys = ht.concat([self.keys, k])
        return self.keys

    @property
    def length(self) -> int:
        return len(self.keys)


def a_property_of_a_growing_attribute() -> Tensor:
    cache = Cache(3)
    cache.update(ht.ones((2, 3)))
    return ht.ones((cache.length,)) + ht.ones((2,))  # shape: 2


@dataclass(frozen=True)
class Config:
    d: int
    hidden: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", 4 * self.d)


class Up(nn.Module):
    def __init__(self, config: Config) -> None:
        self.linear = nn.Linear(config.d, config.hidden)

    def __call__(self, x: Float[Tensor, "b d"]) -> Float[Tensor, "b hidden"]:
        return self.linear(x)


def a_frozen_field_set_after_init() -> Tensor:
    return Up(Config(2))(ht.ones((1, 2)))  # shape: 1 8


def a_pyramid(x: Float[Tensor, "b n"]) -> list[Float[Tensor, "b level"]]:
    levels: list[Float[Tensor, "b width"]] = [x, x[:, ::2]]
    levels.append(x[:, :1])
    return levels


def hidden_variables(x: Float[Tensor, "n d"]) -> list[Tensor]:
    w = x.T
    project: Step = lambda rows: rows @ w  # noqa: E731
    twice: Step = lambda w: project(w) * 2  # noqa: E731
    return [twice(x), *[project(w) for w in (x, x[1:])]]
