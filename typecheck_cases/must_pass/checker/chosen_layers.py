"""The class of a layer tells which branch built it."""

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


def _shortcut(c_in: int, c_out: int) -> nn.Identity | nn.Linear:
    if c_in == c_out:
        return nn.Identity()
    return nn.Linear(c_in, c_out)


def _projection(c_in: int, c_out: int) -> nn.Linear | None:
    if c_in == c_out:
        return None
    return nn.Linear(c_in, c_out)


class _Block(nn.Module):
    def __init__(self, c_in: int, c_out: int, stride: int = 1) -> None:
        self.linear = nn.Linear(c_in, c_out)
        self.skip = nn.Identity() if c_in == c_out else nn.Linear(c_in, c_out)
        self.replaced: nn.Module = nn.Identity()
        if stride != 1 or c_in != c_out:
            self.replaced = nn.Linear(c_in, c_out)
        self.made = _shortcut(c_in, c_out)
        self.project = _projection(c_in, c_out)

    def __call__(self, x: Float[Tensor, "b c_in"]) -> Float[Tensor, "b c_out"]:
        return self.linear(x) + self.skip(x)

    def by_class(self, x: Float[Tensor, "b c_in"]) -> Float[Tensor, "b c_out"]:
        if isinstance(self.skip, nn.Identity):
            return self.linear(x) + x
        return self.linear(x) + self.skip(x)  # shape: b c_out

    def by_the_other_class(self, x: Float[Tensor, "b c_in"]) -> Float[Tensor, "b c_out"]:
        if isinstance(self.replaced, nn.Linear):
            return self.replaced(x)
        return x

    def from_a_factory(self, x: Float[Tensor, "b c_in"]) -> Float[Tensor, "b c_out"]:
        if not isinstance(self.made, nn.Identity):
            return self.made(x)
        return x

    def by_type(self, x: Float[Tensor, "b c_in"]) -> Float[Tensor, "b c_out"]:
        if type(self.skip) is nn.Identity:
            return x
        return self.skip(x)

    def by_none(self, x: Float[Tensor, "b c_in"]) -> Float[Tensor, "b c_out"]:
        if self.project is None:
            return x
        return self.project(x)


def main() -> None:
    x = ht.ones((2, 4))
    for block in (_Block(4, 4), _Block(4, 6)):
        block(x)
        block.by_class(x)
        block.by_the_other_class(x)
        block.from_a_factory(x)
        block.by_type(x)
        block.by_none(x)
