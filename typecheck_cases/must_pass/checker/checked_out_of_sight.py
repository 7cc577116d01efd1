"""A check settles sizes, or puts them in doubt, wherever it is made."""

import unittest
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn
from typecheck_cases.must_pass.checker import helpers_without_tensors as plain

N = Float[Tensor, " n"]
M = Float[Tensor, " m"]


def _in_a_nested_function(x: N, y: M) -> N:
    def compare(other: Tensor) -> None:
        assert other.shape == x.shape

    compare(y)
    return x + y  # shape: n


def _compare(a: Tensor, b: Tensor) -> int:
    def one(found: int, wanted: int) -> None:
        assert found == wanted

    one(len(a), len(b))
    return len(a)


def _compare_all(tensors: list[Tensor]) -> None:
    if len(tensors) > 1:
        _length = _compare(tensors[0], tensors[1])
        _compare_all(tensors[1:])


def _behind_recursion(x: N, y: M) -> N:
    _compare_all([x, x, x, x, x, x, y])
    return x + y


def _untyped(x: N, y: M) -> N:
    plain.untyped_equal(len(x), len(y))  # type: ignore[no-untyped-call]
    return x + y  # shape: m


def _with_a_result(x: N, y: M) -> Tensor:
    return (x + y[: plain.shared(len(x), len(y))] + y)[: plain.half(4)]  # shape: 2


def _in_a_method(x: N, y: M) -> N:
    plain.Referee().judge(len(x), len(y))
    return x + y


def _by_unittest(x: N, y: M) -> N:
    unittest.TestCase().assertEqual(x.shape, y.shape)
    return x + y


def _by_numpy(x: N, y: M) -> N:
    np.testing.assert_equal(len(x), len(y))
    return x + y


def _steps(a: Tensor, b: Tensor) -> Iterator[int]:
    assert len(a) == len(b)
    yield 1


def _in_a_generator(x: N, y: M) -> N:
    for _ in _steps(x, y):
        x = x + y
    return x


@dataclass
class _Pair:
    a: Tensor
    b: Tensor

    def __post_init__(self) -> None:
        assert self.a.shape == self.b.shape


def _by_a_constructor(x: N, y: M) -> N:
    _Pair(x, y)
    return x + y


def _with_other_problems(x: N, y: M) -> N:
    problems: list[str] = []
    if len(x) != len(y):
        problems.append(f"{len(x)} is not {len(y)}")
    if problems:
        raise ValueError(problems)
    return x + y


def _under_a_condition(x: N, y: M, mode: str) -> N:
    if mode == "add":
        assert len(x) == len(y)
    return x + y if mode == "add" else x


def _in_an_earlier_loop(x: N, ys: list[M]) -> N:
    for y in ys:
        assert y.shape == x.shape
    return sum(ys, x)


class _Residual(nn.Module):
    def __init__(self, d_in: int, d_out: int, mode: str) -> None:
        self.mode = mode
        self._validate(d_in, d_out)
        self.linear = nn.Linear(d_in, d_out)

    def _validate(self, d_in: int, d_out: int) -> None:
        if self.mode == "add" and d_in != d_out:
            raise ValueError("a residual needs equal widths")

    def __call__(self, x: Float[Tensor, " d_in"]) -> Float[Tensor, " d_out"]:
        return x + self.linear(x) if self.mode == "add" else self.linear(x)


def main() -> None:
    x = ht.ones((4,))
    for function in (
        _in_a_nested_function,
        _behind_recursion,
        _untyped,
        _with_a_result,
        _in_a_method,
        _by_unittest,
        _by_numpy,
        _in_a_generator,
        _by_a_constructor,
        _with_other_problems,
    ):
        function(x, x)
    _under_a_condition(x, x, "add")
    _in_an_earlier_loop(x, [x])
    _Residual(4, 4, "add")(x)
