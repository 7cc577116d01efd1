"""Where a function lost track, the literal sizes of a call show its mistake."""

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


def _scores(q: Tensor, k: Tensor) -> Tensor:
    return q @ k


def in_a_bare_helper() -> None:
    # error: line 10, in _scores: matmul: ... inner sizes 4 and 5 differ [shape]
    _scores(ht.ones((3, 4)), ht.ones((5, 4)))


def _pooled(x):  # type: ignore[no-untyped-def]
    return x.mean(axis=-1)


def a_rank_after_an_untyped_helper(x: Float[Tensor, "b t"]) -> None:
    pooled = _pooled(x)  # type: ignore[no-untyped-call]
    pooled.swapaxes(0, 1)  # error: axis 1 is out of range [shape]


def _scaled(x: Tensor) -> Tensor:
    return x * 0.5


def a_dtype(tokens: Int[Tensor, "b t"]) -> None:
    _scaled(tokens)  # error: line 28, in _scaled [dtype]


class Pyramid(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        self.layers = []
        for _ in range(depth):
            self.layers.append(nn.Linear(width, 2 * width))
            width += 2

    def __call__(self, x: Float[Tensor, "b width"]) -> Float[Tensor, "b out"]:
        for layer in self.layers:
            x = layer(x)
        return x


def widths_from_a_loop() -> None:
    Pyramid(3, 2)(ht.ones((1, 3)))  # error: in Pyramid: ... 5, not 6 [shape]


def _rounded(width: float) -> int:
    return max(4, int(width + 2) // 4 * 4)


class Mlp(nn.Module):
    def __init__(self, d: int, ratio: float = 2.5) -> None:
        hidden = _rounded(d * ratio)
        self.up, self.down = nn.Linear(d, hidden), nn.Linear(d, hidden)

    def __call__(self, x: Float[Tensor, "b d"]) -> Float[Tensor, "b d"]:
        return self.down(self.up(x))


def a_width_from_a_helper() -> None:
    Mlp(6)(ht.ones((1, 6)))  # error: in Mlp: ... 6, not 16 [shape]
