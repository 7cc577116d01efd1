"""What a function checks holds for its caller."""

from dataclasses import dataclass

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn
from typecheck_cases.must_pass.checker import helpers
from typecheck_cases.must_pass.checker.helpers_without_tensors import require_equal


def _check_same(a: Tensor, b: Tensor) -> None:
    assert a.shape == b.shape, "the shapes differ"


def _check_widths(a: Float[Tensor, "n d"], b: Float[Tensor, "m e"]) -> None:
    *_, d = a.shape
    e = b.shape[-1]
    if d != e or not d > 0:
        raise ValueError(f"{d} is not {e}")


def _check_all(first: Tensor, *others: Tensor) -> None:
    for other in others:
        _check_same(first, other)


def _check_set(*tensors: Tensor) -> None:
    if len({tensor.shape for tensor in tensors}) != 1:
        raise ValueError("the shapes differ")


def _check_any(tensors: list[Tensor]) -> None:
    if any(len(tensor) != len(tensors[0]) for tensor in tensors):
        raise ValueError("the lengths differ")


def _check_early(a: Tensor, b: Tensor | None) -> None:
    if b is None or a.shape == b.shape:
        return
    raise ValueError("the shapes differ")


def _is_same(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape


def _check_recursively(tensors: list[Tensor]) -> None:
    if len(tensors) > 1:
        assert tensors[0].shape == tensors[1].shape
        _check_recursively(tensors[1:])


def _require(holds: bool) -> None:
    if not holds:
        _fail("the sizes differ")


def _fail(why: str) -> None:
    raise ValueError(why)


def _check_named(**tensors: Tensor) -> None:
    shapes = {name: tensor.shape for name, tensor in tensors.items()}
    if len(set(shapes.values())) > 1:
        raise ValueError(f"the shapes differ: {shapes}")


def _check_axes(x: Tensor, sizes: list[int]) -> None:
    problems = []
    for axis, size in enumerate(sizes):
        if x.shape[axis] != size:
            problems.append(axis)
    assert not problems


def _check_column(x: Tensor, column: Tensor) -> None:
    wanted = list(x.shape)
    wanted[-1] = 1
    assert list(column.shape) == wanted


def _by_a_changed_list(x: Float[Tensor, "n d"], column: Float[Tensor, "n 1"]) -> Tensor:
    _check_column(x, column)
    return x  # shape: n d


def _by_a_flag(x: Float[Tensor, " a"], y: Float[Tensor, " b"], z: Float[Tensor, " c"]) -> Tensor:
    _require(len(x) == len(y))
    if len(y) != len(z):
        _fail("the lengths differ")
    return x + y + z  # shape: c


def _by_name(x: Float[Tensor, " n"], y: Float[Tensor, " m"]) -> Float[Tensor, " n"]:
    _check_named(x=x, y=y)
    return x + y


def _by_axis(x: Float[Tensor, " n"], y: Float[Tensor, " m"]) -> Float[Tensor, " n"]:
    _check_axes(x, [len(y)])
    return x + y


def _whole(x: Float[Tensor, "a b"], y: Float[Tensor, "c d"]) -> Float[Tensor, "a d"]:
    _check_same(x, y)
    return x + y  # shape: c d


def _batches(x: Float[Tensor, "*a"], y: Float[Tensor, "*b"]) -> Float[Tensor, "*a"]:
    _check_same(x, y)
    return y


def _one_axis(q: Float[Tensor, "t d"], k: Float[Tensor, "s e"]) -> Float[Tensor, "t s"]:
    _check_widths(q, k)
    return q @ k.T  # shape: t s


def _in_a_loop(x: Float[Tensor, " a"], y: Float[Tensor, " b"], z: Float[Tensor, " c"]) -> Tensor:
    _check_all(x, y, z)
    return x + y + z


def _by_a_set(x: Float[Tensor, " a"], y: Float[Tensor, " b"], z: Float[Tensor, " c"]) -> Tensor:
    _check_set(x, y, z)
    return x + y + z


def _by_any(x: Float[Tensor, " a"], y: Float[Tensor, " b"], z: Float[Tensor, " c"]) -> Tensor:
    _check_any([x, y, z])
    return x + y + z


def _by_a_return(x: Float[Tensor, " n"], y: Float[Tensor, " m"]) -> Float[Tensor, " n"]:
    _check_early(x, y)
    return x + y


def _by_a_predicate(x: Float[Tensor, " n"], y: Float[Tensor, " m"]) -> Float[Tensor, " n"]:
    return x + y if _is_same(x, y) else x


def _by_recursion(x: Float[Tensor, " n"], y: Float[Tensor, " m"]) -> Float[Tensor, " n"]:
    _check_recursively([x, y])
    return x + y


def _elsewhere(x: Float[Tensor, " a"], y: Float[Tensor, " b"], z: Float[Tensor, " c"]) -> Tensor:
    helpers.require_rows(x, rows=len(y))
    require_equal(len(y), len(z))
    return x + y + z


class _Validated(nn.Module):
    def __init__(self, d: int, heads: int, e: int) -> None:
        self.d, self.heads, self.e = d, heads, e
        self._validate_sizes()
        self.linear = nn.Linear(d, d)

    def _validate_sizes(self) -> None:
        if self.heads * self.e != self.d:
            raise ValueError("the heads do not fill the width")

    def _validate(self, x: Tensor) -> None:
        assert x.ndim == 2 and x.shape[-1] == self.d

    def __call__(self, x: Float[Tensor, "b width"]) -> Float[Tensor, "b heads e"]:
        self._validate(x)
        return self.linear(x).reshape(len(x), self.heads, self.e)  # shape: b heads e


@dataclass
class _Config:
    d: int
    heads: int
    e: int

    def __post_init__(self) -> None:
        require_equal(self.d, self.heads * self.e)


@dataclass
class _TiedConfig(_Config):
    out: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.out != self.d:
            raise ValueError("a residual needs equal widths")


class _Configured(nn.Module):
    def __init__(self, config: _TiedConfig) -> None:
        self.config = config
        self.linear = nn.Linear(config.d, config.out)

    def __call__(self, x: Float[Tensor, "b d"]) -> Float[Tensor, "b heads e"]:
        return (x + self.linear(x)).reshape(len(x), self.config.heads, self.config.e)


def main() -> None:
    vector, square = ht.ones((4,)), ht.ones((4, 4))
    _whole(square, square)
    _batches(square, square)
    _one_axis(square, square[1:])
    _in_a_loop(vector, vector, vector)
    _by_a_set(vector, vector, vector)
    _by_any(vector, vector, vector)
    _by_a_return(vector, vector)
    _by_a_predicate(vector, vector[1:])
    _by_recursion(vector, vector)
    _elsewhere(vector, vector, vector)
    _by_a_flag(vector, vector, vector)
    _by_name(vector, vector)
    _by_a_changed_list(square, square[:, :1])
    _by_axis(vector, vector)
    _Validated(4, 2, 2)(square)
    _Configured(_TiedConfig(4, 2, 2, 4))(square)
