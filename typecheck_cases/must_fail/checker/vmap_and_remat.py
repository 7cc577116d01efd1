from functools import partial
from typing import NamedTuple

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


@ht.checked
def _project(w: Float[Tensor, "e d"], x: Float[Tensor, "d"]) -> Float[Tensor, "e"]:
    return w @ x


@ht.vmap
def _dot(x: Float[Tensor, "d"], y: Float[Tensor, "d"]) -> Float[Tensor, ""]:
    return x @ y


@partial(ht.vmap, in_axes=(None, 0))
@ht.grad
def _gradients(w: Float[Tensor, "d"], x: Float[Tensor, "d"]) -> Float[Tensor, ""]:
    return (w @ x) ** 2


def forgets_the_axis(w: Float[Tensor, "e d"], x: Float[Tensor, "b d"]) -> Float[Tensor, "e"]:
    return ht.vmap(_project, (None, 0))(w, x)  # error: "b e" [shape]


def misplaces_the_axis(w: Float[Tensor, "e d"], x: Float[Tensor, "b d"]) -> Float[Tensor, "b e"]:
    return ht.vmap(_project, (None, 0), out_axes=1)(w, x)  # error: "e b" [shape]


def maps_the_wrong_axis(w: Float[Tensor, "e d"], x: Float[Tensor, "b d"]) -> Tensor:
    return ht.vmap(_project, (None, 1))(w, x)  # error: argument "x" of _project [shape]


def maps_what_is_shared(w: Float[Tensor, "e d"], x: Float[Tensor, "b d"]) -> Tensor:
    return ht.vmap(_project)(w, x)  # error: argument 1 has e examples on axis 0 [shape]


def too_few_entries(w: Float[Tensor, "e d"], x: Float[Tensor, "b d"]) -> Tensor:
    return ht.vmap(_project, (0,))(w, x)  # error: 1 entries, for 2 positional arguments [shape]


def no_such_axis(x: Float[Tensor, "b d"]) -> Tensor:
    return ht.vmap(ht.exp, 2)(x)  # error: vmap: axis 2 is out of range [shape]


def no_such_place(x: Float[Tensor, "b d"]) -> Tensor:
    return ht.vmap(ht.sum, 0, 1)(x)  # error: axis 1 is out of range for a new axis [shape]


def maps_a_number(x: Float[Tensor, "b d"]) -> Tensor:
    return ht.vmap(ht.multiply)(x, 0.5)  # error: argument 2 is a float [shape]


def the_body_sees_one_example(x: Float[Tensor, "b d"]) -> None:
    ht.vmap(lambda row: row.sum(axis=1))(x)  # error: axis 1 is out of range [shape]


def decorated(x: Float[Tensor, "b d"]) -> Float[Tensor, ""]:
    return _dot(x, x)  # error: "b" [shape]


def decorated_twice(w: Float[Tensor, "d"], x: Float[Tensor, "b d"]) -> Float[Tensor, "d"]:
    return _gradients(w, x)  # error: "b d" [shape]


def nested(a: Float[Tensor, "m d"], b: Float[Tensor, "n d"]) -> Float[Tensor, "n m"]:
    return ht.vmap(ht.vmap(ht.vecdot, (None, 0)), (0, None))(a, b)  # error: "m n" [shape]


def the_loss_is_a_vector(x: Float[Tensor, "b d"]) -> Tensor:
    return ht.grad(ht.vmap(ht.sum))(x)  # error: scalar [shape]


class _Sample(NamedTuple):
    x: Tensor
    y: Tensor


def a_record(x: Float[Tensor, "b d"]) -> Float[Tensor, "b d"]:
    return ht.vmap(lambda sample: sample.x @ sample.y)(_Sample(x, x))  # error: "b" [shape]


def a_mapped_layer(x: Float[Tensor, "b 3"]) -> Tensor:
    return ht.vmap(nn.Linear(4, 5))(x)  # error: 3 [shape]


def a_checkpointed_layer(x: Float[Tensor, "b 3"]) -> Float[Tensor, "b 4"]:
    return ht.remat(nn.Linear(3, 5))(x)  # error: "b 5" [shape]


@ht.remat
def _transposed(x: Tensor) -> Tensor:
    return x.T


def a_checkpointed_function(x: Float[Tensor, "b d"]) -> Float[Tensor, "b d"]:
    return _transposed(x)  # error: "d b" [shape]
