"""Reductions over axes or dtypes that are not there."""

from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor


def sum_past_the_end(x: Float[Tensor, "n d"]) -> object:
    return ht.sum(x, axis=2)  # error: sum: axis 2 is out of range for "n d" [shape]


def prod_past_the_end(x: Float[Tensor, "n d"]) -> object:
    return ht.prod(x, axis=2)  # error: prod: axis 2 is out of range for "n d" [shape]


def mean_past_the_end(x: Float[Tensor, "n d"]) -> object:
    return ht.mean(x, axis=2)  # error: mean: axis 2 is out of range for "n d" [shape]


def max_past_the_end(x: Float[Tensor, "n d"]) -> object:
    return ht.max(x, axis=2)  # error: max: axis 2 is out of range for "n d" [shape]


def min_past_the_end(x: Float[Tensor, "n d"]) -> object:
    return ht.min(x, axis=2)  # error: min: axis 2 is out of range for "n d" [shape]


def var_past_the_end(x: Float[Tensor, "n d"]) -> object:
    return ht.var(x, axis=2)  # error: var: axis 2 is out of range for "n d" [shape]


def std_past_the_end(x: Float[Tensor, "n d"]) -> object:
    return ht.std(x, axis=2)  # error: std: axis 2 is out of range for "n d" [shape]


def logsumexp_past_the_end(x: Float[Tensor, "n d"]) -> object:
    return ht.logsumexp(x, axis=2)  # error: logsumexp: axis 2 is out of range for "n d" [shape]


def argmax_past_the_end(x: Float[Tensor, "n d"]) -> object:
    return ht.argmax(x, axis=2)  # error: argmax: axis 2 is out of range for "n d" [shape]


def argmin_past_the_end(x: Float[Tensor, "n d"]) -> object:
    return ht.argmin(x, axis=2)  # error: argmin: axis 2 is out of range for "n d" [shape]


def count_nonzero_past_the_end(x: Float[Tensor, "n d"]) -> object:
    # error: count_nonzero: axis 2 is out of range for "n d" [shape]
    return ht.count_nonzero(x, axis=2)


def any_past_the_end(x: Float[Tensor, "n d"]) -> object:
    return ht.any(x, axis=2)  # error: any: axis 2 is out of range for "n d" [shape]


def all_past_the_end(x: Float[Tensor, "n d"]) -> object:
    return ht.all(x, axis=2)  # error: all: axis 2 is out of range for "n d" [shape]


def cumsum_past_the_end(x: Float[Tensor, "n d"]) -> object:
    return ht.cumsum(x, axis=2)  # error: cumsum: axis 2 is out of range for "n d" [shape]


def cumprod_past_the_end(x: Float[Tensor, "n d"]) -> object:
    return ht.cumprod(x, axis=2)  # error: cumprod: axis 2 is out of range for "n d" [shape]


def cumulative_prod_past_the_end(x: Float[Tensor, "n d"]) -> object:
    # error: cumulative_prod: axis 2 is out of range for "n d" [shape]
    return ht.cumulative_prod(x, axis=2)


def sort_past_the_end(x: Float[Tensor, "n d"]) -> object:
    return ht.sort(x, axis=2)  # error: sort: axis 2 is out of range for "n d" [shape]


def argsort_past_the_end(x: Float[Tensor, "n d"]) -> object:
    return ht.argsort(x, axis=2)  # error: argsort: axis 2 is out of range for "n d" [shape]


def an_axis_twice(x: Float[Tensor, "n d"]) -> object:
    return x.sum((1, -1))  # error: name an axis of "n d" twice [shape]


def mean_of_integers(x: Int[Tensor, "n"]) -> object:
    return x.mean()  # error: mean: expected floating, got int32 [dtype]


def count_as_a_divisor(x: Float[Tensor, "n"], mask: Bool[Tensor, "n"]) -> object:
    return x.sum() / mask.sum()  # error: cannot mix floating "" with int32 "" [dtype]


def max_of_nothing(x: Float[Tensor, "n 0"]) -> object:
    return x.max(1)  # error: there is no element to choose [shape]


def cumulative_sum_without_an_axis(x: Float[Tensor, "n d"]) -> object:
    return ht.cumulative_sum(x)  # error: `axis` must name one [shape]


def topk_of_too_many(x: Float[Tensor, "n 3"]) -> object:
    return ht.topk(x, 5)  # error: cannot take 5 of the 3 on axis -1 [shape]


def searchsorted_in_a_matrix(x: Float[Tensor, "n d"]) -> object:
    return ht.searchsorted(x, 0.5)  # error: expected a vector to search [shape]


def isin_of_two_dtypes(x: Float[Tensor, "n"], y: Int[Tensor, "m"]) -> object:
    return ht.isin(x, y)  # error: isin: cannot mix [dtype]


def unique_values_are_a_vector(x: Float[Tensor, "n d"]) -> Float[Tensor, "n d"]:
    return ht.unique_values(x)  # error: the ranks differ [shape]
