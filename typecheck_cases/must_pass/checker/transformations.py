"""Shapes through `jit`, `checked`, `grad` and `map`, and past decorators that may change them."""

from collections.abc import Callable
from functools import partial

from jaxtyping import Float, Float32, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


@ht.jit
@ht.checked
def _loss(w: Float[Tensor, "d k"], x: Float[Tensor, "n d"]) -> Float[Tensor, ""]:
    return (x @ w).sum()


def _with_output(w: Float[Tensor, " d"]) -> tuple[Float[Tensor, ""], Float[Tensor, "2 d"]]:
    return w.sum(), ht.stack([w, w])


def _model_loss(model: nn.Linear, x: Float[Tensor, "n d"]) -> Float[Tensor, ""]:
    return model(x).mean()


def gradients(w: Float32[Tensor, "a b"], x: Float32[Tensor, "c a"]) -> None:
    ht.grad(_loss)(w, x)  # shape: float32 a b
    ht.jit(ht.value_and_grad(_loss))(w, x)  # shape: ("", "a b")
    ht.grad(_with_output, has_aux=True)(w[0])  # shape: ("b", "2 b")
    ht.grad(lambda pair: (pair[1] @ pair[0]).sum())((w, x))  # shape: ("a b", "c a")
    ht.grad(_model_loss)(nn.Linear(len(w), 2), x)["weight"]  # shape: floating ...


def mapped(x: Float32[Tensor, "n d"], counts: Int[Tensor, " d"]) -> None:
    ht.map(lambda v, c: v * c.astype(ht.float32), x, counts)  # shape: float32 n d
    ht.map(lambda v: v > 0, x)  # shape: bool n d


def _each_row(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda rows: ht.stack([function(row) for row in rows])


@_each_row
def _total(row: Float[Tensor, " d"]) -> Float[Tensor, ""]:
    return row.sum()


def an_unknown_decorator(x: Float[Tensor, "n d"]) -> Float[Tensor, " n"]:
    return _total(x)


@ht.grad
def _slope(w: Float[Tensor, "d k"], x: Float[Tensor, "n d"]) -> Float[Tensor, ""]:
    return (x @ w).sum()


@ht.jit
@ht.value_and_grad
def _step(model: nn.Linear, x: Tensor) -> Tensor:
    return model(x).mean()


@ht.grad
@ht.grad
def _curvature(t: Float[Tensor, ""]) -> Float[Tensor, ""]:
    return t * t * t


@partial(ht.value_and_grad, has_aux=True)
def _with_rows(w: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    return (x @ w).sum(), x @ w


def gradients_as_decorators(w: Float32[Tensor, "a b"], x: Float32[Tensor, "c a"]) -> None:
    @ht.value_and_grad
    def inner(v: Tensor) -> Tensor:
        return (x @ v).sum()

    _slope(w, x)  # shape: float32 a b
    _step(nn.Linear(len(w), 2), x)[0]  # shape: ()
    _curvature(w.sum())  # shape: float32 ()
    _with_rows(w, x)  # shape: (("", "c b"), "a b")
    inner(w)  # shape: ("", "a b")
