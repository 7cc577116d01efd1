"""Patterns, iterators, closures and properties keep shapes, or lose them without an error."""

import functools
import itertools
import math
import operator
import unittest
from collections.abc import Callable

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn

Matrix = Float[Tensor, "n d"]


def a_match_on_a_string(x: Float[Tensor, "b t d"], kind: str) -> Float[Tensor, "b d"]:
    match kind:
        case "mean" | "average":
            x = x.mean(1)
        case _:
            x = x[:, 0]
    return x  # shape: b d


def a_match_on_a_shape(x: Matrix) -> Tensor:
    match x.shape:
        case (1, d):
            return x.reshape(d)
        case (n, *rest):
            return ht.ones((*rest, n))  # shape: d n
        case _:
            return x[0, 0, 0]


def a_match_on_kinds(x: Matrix, y: Matrix | None) -> Tensor:
    match {"y": y}:
        case {"y": Tensor() as found}:
            return x + found  # shape: n d
        case _:
            return x


def a_walrus_in_a_comprehension(x: Matrix) -> Tensor:
    h = x
    _steps = [h := h.T for _ in range(1)]
    return h @ x


def a_shared_iterator(x: Matrix) -> list[Tensor]:
    rest = iter([x, x.T, x, x.T])
    return [a @ b for a, b in zip(rest, rest, strict=True)]


def standard_functions(x: Matrix) -> None:
    _flat = ht.ones((functools.reduce(operator.mul, x.shape),))  # shape: n*d
    for a, b in itertools.product(filter(None, [x.size]), itertools.repeat(x, 2)):
        _sum = a + b  # shape: n d


def rounded_and_divided(x: Matrix) -> Tensor:
    pairs, _ = divmod(2 * len(x), 2)
    return round(x, 2) + divmod(x, 2.0)[1] + ht.ones((pairs, 1))  # shape: n d


def widths_from_floats() -> Tensor:
    return ht.ones((int(8 * 0.75), math.ceil(5 / 2), round(max(1.0, 3.6))))  # shape: 6 3 4


def a_list_changed_by_a_lambda(x: Matrix) -> Tensor:
    seen = [x]
    hook: Callable[[Tensor], None] = lambda y: seen.append(y)  # noqa: E731
    hook(x)
    return ht.stack(seen).reshape(2, *x.shape)


def a_mistake_that_is_handled(x: Matrix) -> Tensor:
    with unittest.TestCase().assertRaises(ht.DTypeError):
        _mixed = x + x.astype(ht.int32)
    try:
        return x @ x
    except (KeyError, ht.ShapeError):
        return x @ x.T


def formatted_keys() -> Tensor:
    rows = {f"row{i}": ht.ones((i,)) for i in range(3)}
    return rows["row2"]  # shape: 2


def merged_dicts(x: Matrix) -> Tensor:
    batch = alias = {"x": x}
    batch |= {"x": x.T}
    return (alias | {"y": x})["x"] @ x  # shape: d d


class _Stack(nn.Module):
    def __init__(self) -> None:
        self.layers = [nn.Linear(2, 3)]
        self._last = ht.ones((1, 2))

    def add(self, layer: nn.Linear) -> None:
        self.layers += [layer]

    @property
    def last(self) -> Tensor:
        return self._last

    @last.setter
    def last(self, row: Tensor) -> None:
        self._last = row[None]


def a_setter_and_a_grown_list() -> Tensor:
    stack = _Stack()
    stack.add(nn.Linear(3, 4))
    stack.last = ht.ones((3,))
    return stack.layers[-1](stack.last[0, :])


def _extend(cache: dict[str, Tensor], row: Tensor) -> None:
    cache["k"] = ht.concat([cache["k"], row])


class _Memory:
    def __init__(self) -> None:
        self.keys, self.values = {"k": ht.ones((1, 2))}, [ht.ones((1, 2))]

    def add(self, row: Tensor) -> None:
        _extend(self.keys, row)
        values = self.values
        values.append(row)


def attributes_changed_under_other_names() -> Tensor:
    memory = _Memory()
    memory.add(ht.ones((1, 2)))
    return memory.keys["k"].reshape(4) + ht.concat(memory.values).reshape(4)


class _Tied(nn.Module):
    def __init__(self, vocab: int, d: int) -> None:
        self.embed, self.head = nn.Embedding(vocab, d), nn.Linear(d, vocab)
        self.embed.weight = ht.random.normal(self.embed.weight.shape) * 0.02
        self.head.weight = self.embed.weight


def drawn_and_tied_weights(x: Matrix) -> Tensor:
    return x @ _Tied(7, x.shape[1]).embed.weight.T  # shape: n 7
