"""Mistakes under the rarer forms of annotation that jaxtyping documents."""

from typing import TypeVar

from jaxtyping import Float, Float8e5m2, Key

import hesper_typed as ht
from hesper_typed import Tensor

T = TypeVar("T", bound=Tensor)


@ht.checked
def _matrix(x: Float[T, "a b"]) -> None: ...


@ht.checked
def _mask_first(mask: Float[Tensor, "*#b"], x: Float[Tensor, "*b"]) -> None: ...


@ht.checked
def _mask_last(x: Float[Tensor, "*b"], mask: Float[Tensor, "*#b"]) -> None: ...


def a_type_variable_as_the_array() -> None:
    _matrix(ht.ones((3,)))  # error: expected "a b", got "3": the ranks differ [shape]


def a_mask_that_is_larger_and_first() -> None:
    _mask_first(ht.ones((5, 4)), ht.ones((1, 4)))  # error: *b is "5 4", not "1 4" [shape]


def a_mask_that_is_larger_and_last() -> None:
    _mask_last(ht.ones((1, 4)), ht.ones((5, 4)))  # error: *b is "1 4", not "5 4" [shape]


def a_key() -> None:
    @ht.checked
    def f(x: Key[Tensor, ""]) -> None: ...  # error: no tensor is Key [dtype]

    f(ht.ones(()))  # raises


def a_small_float() -> None:
    @ht.checked
    def f(x: Float8e5m2[Tensor, " n"]) -> None: ...  # error: no tensor is Float8e5m2 [dtype]

    f(ht.ones((4,)))  # raises
