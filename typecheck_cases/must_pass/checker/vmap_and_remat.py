from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


def _project(w: Float[Tensor, "e d"], x: Float[Tensor, "d"]) -> Float[Tensor, "e"]:
    return w @ x


@ht.vmap
def _dot(x: Float[Tensor, "d"], y: Float[Tensor, "d"]) -> Float[Tensor, ""]:
    return x @ y


@ht.jit
@partial(ht.vmap, in_axes=(None, 0), out_axes=-1)
@ht.grad
def _gradients(w: Float[Tensor, "d"], x: Float[Tensor, "d"]) -> Float[Tensor, ""]:
    return (w @ x) ** 2


def as_a_call(w: Float[Tensor, "e d"], x: Float[Tensor, "b d"]) -> Float[Tensor, "b e"]:
    return ht.vmap(_project, in_axes=(None, 0))(w, x)


def other_axes(w: Float[Tensor, "e d"], x: Float[Tensor, "d b"]) -> Float[Tensor, "e b"]:
    return ht.vmap(_project, [None, -1], 1)(w, x)


def as_a_decorator(x: Float[Tensor, "b d"]) -> Float[Tensor, "b"]:
    return _dot(x, y=x)


def stacked_decorators(w: Float[Tensor, "d"], x: Float[Tensor, "b d"]) -> Float[Tensor, "d b"]:
    return _gradients(w, x)


def an_inner_function(x: Float[Tensor, "b d"], w: Float[Tensor, "d"]) -> Float[Tensor, "b"]:
    @ht.vmap
    def score(row: Float[Tensor, "d"]) -> Float[Tensor, ""]:
        return row @ w

    return score(x)


def nested(a: Float[Tensor, "m d"], b: Float[Tensor, "n d"]) -> Float[Tensor, "m n"]:
    return ht.vmap(lambda u: ht.vmap(lambda v: ((u - v) ** 2).sum())(b))(a)


def trees(
    x: Float[Tensor, "b d"], y: Float[Tensor, "d"]
) -> tuple[Float[Tensor, "d b"], Float[Tensor, "d"]]:
    mapped = ht.vmap(lambda t: (t["x"] + t["y"], t["y"]), ({"x": 0, "y": None},), (1, None))
    return mapped({"x": x, "y": y})


def a_number_for_each(x: Float[Tensor, "b d"]) -> Int[Tensor, "b"]:
    return ht.vmap(lambda row: len(row))(x)


def axes_that_are_not_known(x: Float[Tensor, "2 3"]) -> Float[Tensor, "3"]:
    return ht.vmap(ht.sum, in_axes=int(x.sum().item() * 0 + 1))(x)


class _Sample(NamedTuple):
    x: Tensor
    y: Tensor


@dataclass
class _Row:
    values: Float[Tensor, "d"]


def records(x: Float[Tensor, "b d"]) -> Float[Tensor, "b d"]:
    sums = ht.vmap(lambda sample: sample.x @ sample.y)(_Sample(x, x))
    return ht.vmap(_Row)(x).values * sums[:, None]


def _apply(f: Callable[[Tensor, Tensor], Tensor], x: Float[Tensor, "b d"]) -> Float[Tensor, "b"]:
    return f(x, x)


def as_a_callback(x: Float[Tensor, "b d"]) -> Float[Tensor, "b"]:
    return _apply(_dot, x) + _apply(ht.vmap(ht.vecdot), x)


class Block(nn.Module):
    def __init__(self, d: int, e: int) -> None:
        self.linear = ht.remat(nn.Linear(d, e))

    @ht.remat
    def __call__(self, x: Float[Tensor, "d"]) -> Float[Tensor, "e"]:
        return self.linear(x)

    @partial(ht.vmap, in_axes=(None, 0))
    def each(self, x: Float[Tensor, "d"]) -> Float[Tensor, "e"]:
        return self(x)


def modules(x: Float[Tensor, "b 3"]) -> Float[Tensor, "b 5"]:
    block = ht.remat(Block(3, 5))
    return ht.vmap(block)(x) + block.each(x)


def per_sample_gradients(x: Float[Tensor, "b 3"]) -> Float[Tensor, "b 5"]:
    def loss(model: Block, row: Float[Tensor, "3"]) -> Float[Tensor, ""]:
        return model(row).sum()

    gradients = ht.vmap(ht.grad(loss), in_axes=(None, 0))(Block(3, 5), x)
    return gradients["linear.bias"]


def an_ensemble(x: Float[Tensor, "3"]) -> Float[Tensor, "4 5"]:
    ensemble = ht.vmap(lambda _: Block(3, 5))(ht.arange(4))
    ensemble.linear.weight.expect("4 5 3")

    def run(member: Block) -> Tensor:
        return member(x)

    return ht.vmap(run)(ensemble)
