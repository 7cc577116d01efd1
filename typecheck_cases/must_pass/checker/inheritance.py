"""A subclass may change the sizes that its base computes."""

from typing import ClassVar, Self

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


class Base(nn.Module):
    OUT: ClassVar[int] = 0

    def __init__(self, d: int) -> None:
        self.d = d
        self.body = nn.Linear(d, self.OUT)
        self.head = self.make_head(d)

    @classmethod
    def small(cls) -> Self:
        return cls(2)

    def make_head(self, d: int) -> nn.Linear:
        return nn.Linear(d, 1)

    @property
    def width(self) -> int:
        return self.d

    @property
    def double(self) -> int:
        return 2 * self.width

    def first(self, x: Float[Tensor, "b d"]) -> Float[Tensor, " b"]:
        return self.body(x)[:, 0]


class Wide(Base):
    OUT: ClassVar[int] = 3

    def __init__(self, d: int) -> None:
        super().__init__(2 * d)

    def make_head(self, d: int) -> nn.Linear:
        return nn.Linear(d, 5)

    @property
    def width(self) -> int:
        return 3 * self.d


def _through_the_base(model: Base) -> Tensor:
    return model.head(ht.ones((4,))).reshape(5)


def main() -> None:
    x, wide = ht.ones((1, 4)), Wide(2)
    wide.body(x).reshape(3)
    wide.head(x).reshape(5)
    wide.first(x)
    ht.ones((wide.double,)).reshape(24)
    Wide.small().head(x)
    _through_the_base(wide)
