"""Tensors made with sizes or dtypes that do not fit their use."""

from jaxtyping import Float, Float16, Int

import hesper_typed as ht
from hesper_typed import Tensor


def zeros_of_negative_size(n: int) -> object:
    return ht.zeros((n, -1))  # error: zeros: "n -1" has a negative size [shape]


def ones_are_floating(n: int) -> Int[Tensor, "n"]:
    return ht.ones((n,))  # error: got float32 [dtype]


def empty_transposed(n: int, d: int) -> Float[Tensor, "n d"]:
    return ht.empty((d, n))  # error: "d n" [shape]


def full_of_a_fraction(n: int) -> object:
    return ht.full((n,), 0.5, dtype=ht.int32)  # error: cannot mix a float with int32 [dtype]


def zeros_like_keeps_the_dtype(x: Int[Tensor, "n"], y: Float[Tensor, "n"]) -> object:
    return ht.zeros_like(x) + y  # error: cannot mix int32 [dtype]


def ones_like_keeps_the_shape(x: Float[Tensor, "n"], y: Float[Tensor, "m"]) -> object:
    return ht.ones_like(x) + y  # error: n is not m [shape]


def empty_like_keeps_the_shape(x: Float[Tensor, "n"], y: Float[Tensor, "m"]) -> object:
    return ht.empty_like(x) + y  # error: n is not m [shape]


def full_like_of_a_fraction(x: Int[Tensor, "n"]) -> object:
    return ht.full_like(x, 0.5)  # error: cannot mix a float with int32 [dtype]


def arange_is_integer(n: int) -> object:
    return ht.arange(n) / n  # error: expected floating, got int32 "n" [dtype]


def arange_one_more(x: Float[Tensor, "n"], n: int) -> object:
    return x + ht.arange(-1, n, dtype=x.dtype)  # error: n is not n+1 [shape]


def linspace_one_more(x: Float[Tensor, "n"], n: int) -> object:
    return x + ht.linspace(0, 1, n + 1)  # error: n is not n+1 [shape]


def eye_is_square(x: Float[Tensor, "n d"], n: int) -> object:
    return x + ht.eye(n)  # error: d is not n [shape]


def tril_of_a_vector(x: Float[Tensor, "n"]) -> object:
    return ht.tril(x)  # error: tril: "n" has rank 1, but at least 2 axes are needed [shape]


def triu_of_a_vector(x: Float[Tensor, "n"]) -> object:
    return ht.triu(x)  # error: triu: "n" has rank 1 [shape]


def meshgrid_exchanges_axes(
    rows: Int[Tensor, "h"], columns: Int[Tensor, "w"]
) -> Int[Tensor, "h w"]:
    return ht.meshgrid(rows, columns)[0]  # error: "w h" [shape]


def asarray_of_ragged_rows(n: int) -> object:
    return ht.asarray([[1, n], [3]])  # error: asarray: the rows differ in length [shape]


def asarray_of_three(x: Float[Tensor, "n 4"]) -> object:
    return x * ht.asarray([1.0, 2.0, 3.0])  # error: 4 is not 3 [shape]


def from_dlpack_keeps_the_shape(x: Float[Tensor, "n d"]) -> object:
    return ht.from_dlpack(x) @ x  # error: inner sizes d and n differ [shape]


def normal_integers(n: int) -> object:
    return ht.random.normal((n,), dtype=ht.int32)  # error: `dtype` has to be floating [dtype]


def uniform_is_single(x: Float16[Tensor, "n"]) -> object:
    return x + ht.random.uniform(x.shape)  # error: cannot mix float16 "n" with float32 "n" [dtype]


def randint_of_nothing(n: int) -> object:
    return ht.random.randint(5, 5, (n,))  # error: there is no integer from 5 and below 5 [shape]


def permutation_of_the_wrong_axis(x: Float[Tensor, "n d"], d: int) -> Float[Tensor, "n d"]:
    return x[ht.random.permutation(d)]  # error: "d d" [shape]


def categorical_of_integers(x: Int[Tensor, "n"]) -> object:
    return ht.random.categorical(x)  # error: categorical: expected floating [dtype]
