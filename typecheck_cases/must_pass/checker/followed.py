"""Going into a function finds only what fails whenever the call is made."""

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


def _add(a: Tensor, b: Tensor) -> Tensor:
    return a + b


def _either_way(a: Tensor, b: Tensor) -> Tensor:
    try:
        return a @ b
    except ht.ShapeError:
        return a @ b.T


def _if_asked(x: Tensor, mode: str) -> Tensor:
    return x.reshape(7) if mode.startswith("flat") else x


def _through_all(x: Tensor, weights: list[Tensor]) -> Tensor:
    for weight in weights:
        x = x @ weight
    return x


def _halved(x: Tensor) -> Tensor:
    return x if len(x) == 1 else _halved(x[::2] + x[1::2])


def _names_promise_nothing(x: Float[Tensor, " n"], y: Float[Tensor, " m"]) -> Tensor:
    return _add(x, y) + y


class _Staged(nn.Module):
    def __init__(self) -> None:
        self.layer = nn.Linear(2, 3)
        self.sample = self._probe(ht.ones((2,)))
        self.layer = nn.Linear(2, 5)
        self.seen = [self.sample]

    def _probe(self, x: Tensor) -> Tensor:
        return self.layer(x).reshape(3)

    def note(self, x: Tensor) -> Tensor:
        self.seen.append(x)
        return ht.stack(self.seen)


def main() -> None:
    x = ht.ones((2, 3))
    _either_way(x, ht.ones((4, 3))).reshape(8)
    _if_asked(x, "keep")
    _through_all(x, [ht.ones((9, 9)) for _ in range("a".count("b"))])
    _halved(ht.ones((4,)))
    _names_promise_nothing(x[0], x[1])
    staged = _Staged()
    staged.note(x[0])
    staged.note(x[0]).reshape(9)
