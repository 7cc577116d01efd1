# mypy: enable-error-code="shape-assumed"
"""Mistakes in branches, loops and containers."""

from jaxtyping import Bool, Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


def an_assert_on_one_path(x: Float[Tensor, " n"], y: Float[Tensor, " m"], lax: bool) -> Tensor:
    if not lax:
        assert len(x) == len(y)
    return x + y  # error: add: cannot broadcast "n" with "m": on axis -1, n is not m [shape]


def the_other_branch(x: Float[Tensor, " n"], y: Float[Tensor, " m"]) -> Tensor:
    if len(x) == len(y):
        return x - y
    return x + y  # error: add: cannot broadcast "n" with "m": on axis -1, n is not m [shape]


def before_the_assert(x: Float[Tensor, " n"], y: Float[Tensor, " m"]) -> Tensor:
    total = x + y  # error: add: cannot broadcast "n" with "m": on axis -1, n is not m [shape]
    assert len(x) == len(y)
    return total


def what_branches_share(x: Float[Tensor, "b t d"], pool: bool) -> Tensor:
    if pool:
        x = x[:, ::2]
    # error: d is taken to be 5 [shape-assumed]
    return x @ ht.ones((5, 5))


def an_optional_mask(x: Float[Tensor, "b t"], mask: Bool[Tensor, " b"] | None) -> Tensor:
    if mask is not None:
        # error: multiply: cannot broadcast "b t" with "b": on axis -1, t is not b [shape]
        x = x * mask
    return x


def the_first_pass(x: Float[Tensor, "b t"], steps: int) -> Tensor:
    state = x.T
    for _ in range(steps):
        # error: concat: cannot join "t b" and "b t" along axis 1: on axis 0, t is not b [shape]
        state = ht.concat([state, x], axis=1)
    return state


def every_pass(x: Float[Tensor, "b t"], steps: int) -> Tensor:
    for step in range(steps):
        if step > 0:
            # error: concat: axis 1 is out of range for "b", of rank 1 [shape]
            x = ht.concat([x, x[:, -1]], axis=1)
    return x


def a_while_loop(x: Float[Tensor, "n d"]) -> Tensor:
    while x.sum().item() > 0:
        # error: subtract: cannot broadcast "n d" with "n": on axis -1, d is not n [shape]
        x = x - x.sum(axis=1)
    return x


def the_second_pass_of_a_short_loop(x: Float[Tensor, "b 4"]) -> Tensor:
    for layer in [nn.Linear(4, 8), nn.Linear(4, 8)]:
        x = layer(x)  # error: in_features is Linear.in_features, 4, not 8 [shape]
    return x


def a_list_built_in_a_loop(x: Float[Tensor, "b t d"]) -> Float[Tensor, "b t d"]:
    outputs = []
    for step in range(1, x.shape[1]):
        outputs.append(x[:, step])
    return ht.stack(outputs, axis=1)  # error: expected "b t d", got "b t-1 d": t-1 is not t [shape]


def a_comprehension(x: Float[Tensor, "n d"]) -> list[Tensor]:
    # error: matmul: cannot multiply "d" by "n d": inner sizes d and n differ [shape]
    return [row @ x for row in x]


def a_named_list(a: Float[Tensor, "n d"], b: Float[Tensor, "m d"]) -> Tensor:
    parts = [a, b]
    # error: concat: cannot join "n d" and "m d" along axis 1: on axis 0, n is not m [shape]
    return ht.concat(parts, axis=1)


def a_dict(x: Float[Tensor, "n d"]) -> Tensor:
    sums = {"rows": x.sum(axis=1), "columns": x.sum(axis=0)}
    # error: divide: cannot broadcast "n d" with "n": on axis -1, d is not n [shape]
    return x / sums["rows"]


def too_many_names(x: Float[Tensor, "n d"]) -> int:
    b, t, d = x.shape  # error: cannot unpack the shape "n d" into 3 names [shape]
    return b + t + d


def too_few_names(x: Float[Tensor, "n 6"]) -> Tensor:
    q, k = ht.split(x, 3, axis=1)  # error: cannot unpack 3 tensors into 2 names [shape]
    return q + k


def in_place(x: Float[Tensor, "n d"]) -> None:
    row = x[0]
    row += x  # error: add: the result is "n d", which cannot be stored in "d" [shape]


def a_condition(x: Float[Tensor, "3"]) -> bool:
    if x > 0:  # error: bool: expected one element, got "3" [shape]
        return True
    return len(x) > 1


def the_second_pass_of_any_loop(
    x: Float[Tensor, "n d"], w: Float[Tensor, "d k"], steps: int
) -> None:
    for _ in range(steps):
        x = x @ w  # error: inner sizes k and d differ [shape]


def an_assert_that_cannot_pass(x: Float[Tensor, "n 3"]) -> None:
    assert x.sum(axis=0).shape == (2,)  # error: this asserts ..., but the shape is "3" [shape]


def an_item_for_an_annotated_list(x: Float[Tensor, "n d"]) -> list[Float[Tensor, " d"]]:
    rows: list[Float[Tensor, " d"]] = []
    rows.append(x[:, 0])  # error: item 0 of variable "rows": expected "d", got "n" [shape]
    return rows  # raises


def a_handler_for_something_else(x: Float[Tensor, "n d"]) -> Tensor:
    try:
        return x @ x  # error: [shape]
    except KeyError:
        return x
