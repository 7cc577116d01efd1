# mypy: enable-error-code="shape-unknown"
"""Each loss of tracking is reported once, where it happens."""

import numpy as np
from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


def a_file(x: Float[Tensor, "n d"], path: str) -> Float[Tensor, "n d"]:
    # error: the shape of the result is not known: any dtype "..." [shape-unknown]
    y = ht.asarray(np.load(path))
    z = y * 2
    return z + y


def a_size_from_data(x: Float[Tensor, " n"]) -> Float[Tensor, ""]:
    # error: the shape of the result is not known: floating "_" [shape-unknown]
    return x[x > 0].sum()


def a_loop(x: Float[Tensor, "n d"], steps: int) -> Tensor:
    for _ in range(steps):
        # error: the shape of "x" is not known: floating "_ d" [shape-unknown]
        x = ht.concat([x, x])
    return x


def branches(x: Float[Tensor, "n d"], flip: bool) -> Tensor:
    if flip:
        x = x.T
    return x * 2  # error: the shape of "x" is not known: floating "_ _" [shape-unknown]


def _any_layer(layer: nn.Module, x: Float[Tensor, "n d"]) -> None:
    print(layer(x))  # error: the shape of the result is not known [shape-unknown]


def regained_at_once(x: Float[Tensor, "n d"], path: str) -> Float[Tensor, "n d"]:
    y: Float[Tensor, "n d"] = ht.asarray(np.load(path))
    return y + ht.asarray(np.load(path)).expect("n d")


def never_known(x: Float[Tensor, "_ d"], y: Tensor) -> Tensor:
    return x * 2 + y.sum()
