"""The rarer forms of annotation that jaxtyping documents."""

from typing import TypeVar

from jaxtyping import Float
from jaxtyping import Float as Floating

import hesper_typed as ht
from hesper_typed import Tensor

T = TypeVar("T", bound=Tensor)


def _transposed(x: Floating[T, "a b"]) -> Float[Tensor, "b a"]:
    return x.T


def _mask_first(mask: Float[Tensor, "*#b"], x: Float[Tensor, "*b"]) -> Float[Tensor, "*b"]:
    return x


def _scaled(x: Float[Tensor, "*#b 3"], s: Float[Tensor, "*#b"]) -> Float[Tensor, "*b 3"]:
    return x * s[..., None]


def _unknown() -> Float[Tensor, "..."]:
    return ht.ones((2, 4, 3))


def a_type_variable_as_the_array(x: Float[Tensor, "n d"]) -> Tensor:
    y = _transposed(x)  # shape: d n
    return y


def a_batch_that_broadcasts(x: Float[Tensor, "n d"]) -> Tensor:
    y = _mask_first(x[:1], x)  # shape: n d
    y = _mask_first(x[0], x)  # shape: n d
    y = _scaled(ht.ones((1, 4, 3)), ht.ones((2, 1)))  # shape: 2 4 3
    return y


def a_one_does_not_decide_for_an_unknown_argument() -> Float[Tensor, "2 4 3"]:
    return _scaled(_unknown(), ht.ones((2, 1)))


def the_least_of_three(x: Float[Tensor, "a b c"]) -> Float[Tensor, " min(a,b,c)"]:
    return ht.ones((min(x.shape),))


def modifiers_in_any_order(x: Float[Tensor, "_*batch d"]) -> Float[Tensor, "... d"]:
    return x
