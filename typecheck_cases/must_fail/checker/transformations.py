"""Mistakes under `jit`, `grad` and `map`."""

from jaxtyping import Float, Float32, Int

import hesper_typed as ht
from hesper_typed import Tensor


@ht.checked
def _errors(w: Float[Tensor, " d"], x: Float[Tensor, "n d"]) -> Float[Tensor, " n"]:
    return x @ w


@ht.checked
def _loss(w: Float[Tensor, " d"], x: Float[Tensor, "n d"]) -> Float[Tensor, ""]:
    return _errors(w, x).mean()


_fast_loss = ht.jit(_loss)


def a_jitted_function(x: Float[Tensor, "n d"]) -> None:
    # error: argument "x" of _loss: expected "n d", got "d n": n is not d [shape]
    _fast_loss(x[0], x.T)


def the_arguments_of_a_gradient(x: Float[Tensor, "n d"]) -> None:
    # error: expected "n d", got "n d": argument "w" of _loss made d n, not d [shape]
    ht.grad(_loss)(x[:, 0], x)


def a_loss_that_is_no_scalar(x: Float[Tensor, "n d"]) -> None:
    # error: grad: the function must return a floating scalar, not "n" [shape]
    ht.grad(_errors)(x[0], x)


def an_integer_loss(x: Float[Tensor, " n"]) -> None:
    # error: value_and_grad: the function must return a floating scalar, not int32 [dtype]
    ht.value_and_grad(lambda w: w.argmax())(x)


def a_gradient_has_its_arguments_shape(x: Float[Tensor, "n d"]) -> Float[Tensor, " n"]:
    return ht.grad(_loss)(x[0], x)  # error: expected "n", got "d": d is not n [shape]


def the_operands_of_map(x: Float[Tensor, "n d"]) -> None:
    # error: map: cannot broadcast "n d" with "d n": on axis -1, d is not n [shape]
    ht.map(lambda a, b: a - b, x, x.T)


def the_dtypes_in_map(x: Float32[Tensor, " n"], counts: Int[Tensor, " n"]) -> None:
    ht.map(lambda a, b: a + b, x, counts)  # error: add: cannot mix float32 "" with int32 "" [dtype]


@ht.value_and_grad
def _step(w: Tensor, x: Tensor) -> Tensor:
    return (x @ w).mean()


def the_body_of_a_decorated_function() -> None:
    _step(ht.ones((4,)), ht.ones((2, 3)))  # error: in _step: ... inner sizes 3 and 4 differ [shape]


def the_gradient_of_a_decorated_function(x: Float[Tensor, "n d"]) -> Tensor:
    _, gradient = _step(x[0], x)
    return gradient @ x  # error: inner sizes d and n differ [shape]


@ht.grad
def _unreduced(w: Tensor, x: Tensor) -> Tensor:
    return x @ w


def a_decorated_loss_that_is_no_scalar(x: Float[Tensor, "n d"]) -> None:
    _unreduced(x[0], x)  # error: grad: the function must return a floating scalar, not "n" [shape]
