"""Branches, loops and containers keep what their alternatives share."""

import functools
import itertools
import math
from collections.abc import Callable

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn

CACHE: dict[str, Tensor] = {}
_state = ht.zeros((1, 3))


def branches(x: Float[Tensor, "b t d"], pool: bool) -> Tensor:
    if pool:
        x = x[:, ::2]
    return x  # shape: b _ d


def growth(x: Float[Tensor, "b t"], steps: int) -> Float[Tensor, "b t+steps"]:
    for _ in range(steps):
        x = ht.concat([x, x[:, -1:]], axis=1)  # shape: b _
    return x


def a_later_pass_differs(x: Float[Tensor, "b t"], steps: int) -> Tensor:
    history = x[:, :1]
    for step in range(steps):
        if step == 2:
            history = history * ht.ones((len(x), 3))
        if history.shape[1] > 1 and step % 100 == 1:
            history = history @ ht.ones((2, 2))
        history = ht.concat([history, x[:, :1]], axis=1)
    return history


def the_first_pass_is_skipped(x: Float[Tensor, "b 4"], steps: int) -> Tensor:
    previous, started = x, False
    for _ in range(steps):
        if started:
            x[:, :2] = previous @ ht.ones((2, 2))
        previous, started = x[:, :2], True
    return x


def a_short_loop_is_unrolled(x: Float[Tensor, "b 3 32 32"]) -> Tensor:
    for _ in range(3):
        x = nn.max_pool2d(x, 2)
    return x  # shape: b 3 4 4


def halving(x: Float[Tensor, "b t"]) -> Float[Tensor, "b 1"]:
    while x.shape[1] > 1:
        x = x[:, ::2]
    return x


def breaks(x: Float[Tensor, "n d"]) -> Tensor:
    found = x
    while True:
        if found.ndim == 1:
            break
        found = found[0]
    return found  # shape: ...


def appended_in_a_loop(x: Float[Tensor, "b t d"]) -> Float[Tensor, "b t d"]:
    outputs = []
    for step in range(x.shape[1]):
        outputs.append(x[:, step] * 2)
    return ht.stack(outputs, axis=1)  # shape: b t d


def appended_sometimes(x: Float[Tensor, "n d"]) -> Tensor:
    rows = [x[0]]
    for row in x:
        if row.sum().item() > 0:
            rows.append(row)
    return ht.stack(rows)  # shape: _ d


def a_named_list(a: Float[Tensor, "n d"], b: Float[Tensor, "m d"]) -> Float[Tensor, "n+m d"]:
    parts = [a, b]
    return ht.concat(parts)  # shape: n+m d


def writes_to_a_list(a: Float[Tensor, "n d"], b: Float[Tensor, "m d"], i: int) -> Tensor:
    parts = [a, a]
    alias = parts
    alias[0] = b
    parts[0]  # shape: m d
    parts.extend([b, b])
    parts += [a]
    ht.concat(parts)  # shape: 3*m+2*n d
    parts[i % 2] = b
    return parts[1]  # shape: _ d


def _fill(parts: list[Tensor]) -> None:
    parts[0] = ht.ones((7, 7))


def a_list_that_escapes() -> Tensor:
    parts = [ht.ones((2,))]
    _fill(parts)
    return parts[0] @ ht.ones((7, 1))


def a_list_that_a_closure_fills() -> Tensor:
    parts = [ht.ones((2,))]

    def add() -> None:
        parts.append(ht.ones((3,)))

    add()
    return ht.concat(parts) + ht.ones((5,))


def a_list_filled_by_a_comprehension() -> Tensor:
    parts = [ht.ones((2,))]
    for _ in [parts.append(ht.ones((n,))) for n in (1, 2)]:  # type: ignore[func-returns-value]
        pass
    return ht.concat(parts) + ht.ones((5,))


def a_stack_of_skips(x: Float[Tensor, "b 16"]) -> Float[Tensor, "b 16"]:
    skips = []
    for _ in range(2):
        skips.append(x)
        x = x[:, ::2]
    for _ in range(2):
        x = ht.repeat(x, 2, axis=1) + skips.pop()
    return x  # shape: b 16


def dicts(x: Float[Tensor, "n d"], key: str) -> Tensor:
    found = {"rows": x.sum(axis=1), "columns": x.sum(axis=0)}
    found["rows"]  # shape: n
    doubled = {name: 2 * value for name, value in found.items()}
    doubled["columns"]  # shape: d
    found[key] = x[0]
    return found["rows"]  # shape: _


def builtins(x: Float[Tensor, "a b c"]) -> Tensor:
    ht.zeros(tuple(reversed(x.shape)))  # shape: c b a
    ht.zeros([2 * size for size in x.shape])  # shape: 2*a 2*b 2*c
    ht.zeros((1,) * x.ndim + x.shape[1:])  # shape: 1 1 1 b c
    sum(row * weight for weight, row in enumerate(x))
    first, _ = map(nn.relu, (x[0], x[1]))  # shape: b c
    functools.reduce(ht.add, [first, first, x])  # shape: a b c
    functools.partial(ht.sum, axis=0)(x)  # shape: b c
    return x.reshape(math.prod(x.shape[:2]), max(x.shape[2:]))  # shape: a*b c


def layers_of_different_widths(x: Float[Tensor, "b 4"]) -> Float[Tensor, "b 2"]:
    for inputs, outputs in itertools.pairwise([4, 8, 6, 2]):
        x = nn.Linear(inputs, outputs)(x)
    return x  # shape: b 2


def steps_chosen_at_run_time(x: Float[Tensor, "b 4"], flag: bool) -> Tensor:
    steps: list[Callable[[Tensor], Tensor]] = [nn.Linear(4, 3), nn.Linear(9, 9)]
    for step, is_used in zip(steps, [flag, not flag], strict=True):
        if is_used:
            x = step(x)
    return x


def exceptions(x: Float[Tensor, "n d"]) -> Tensor:
    y = x
    try:
        y = x.T
        int("not a number")
        y = x
    except ValueError:
        return y @ x
    return y  # shape: n d


def late_binding(x: Float[Tensor, "n d"]) -> Tensor:
    w = x

    def product() -> Tensor:
        return x @ w

    w = x.T
    return product()


def a_nonlocal(x: Float[Tensor, "n d"]) -> Tensor:
    w = x

    def flip() -> None:
        nonlocal w
        w = x.T

    flip()
    return x @ w


def _grow() -> None:
    global _state
    _state = ht.zeros((2, 3))


def a_global() -> Tensor:
    _grow()
    CACHE["state"] = _state
    return _state.reshape(6) + CACHE["state"].reshape(6)


def an_accumulator(x: Float[Tensor, "n d"]) -> Tensor | float:
    total: Tensor | float = 0.0
    for row in x:
        total = total + row
    return total


def a_walrus(x: Float[Tensor, "n d"]) -> Tensor:
    if (rows := len(x)) > 0:
        return ht.zeros((rows, 2))  # shape: n 2
    return x


def expect_binds_afresh_in_each_pass() -> None:
    for rows in (2, 3):
        ht.ones((rows, 4)).expect("n 4")  # shape: _ 4
