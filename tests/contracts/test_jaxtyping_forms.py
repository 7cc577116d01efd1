"""`checked` gives the forms that jaxtyping documents the meaning that jaxtyping does."""

import re
from itertools import product
from typing import TypeVar

import pytest
from beartype import beartype
from jaxtyping import AbstractDtype, BFloat16, Float, Int32, Int64, TypeCheckError, jaxtyped

import hesper_typed as ht
from hesper_typed import Tensor

CHECKERS = [ht.checked, jaxtyped(typechecker=beartype)]


def accepts(function, *arguments):
    try:
        function(*arguments)
    except TypeCheckError:
        return False
    return True


@pytest.mark.parametrize("texts", list(product(["*b", "*#b"], repeat=3)))
def test_batches_that_broadcast(texts):
    first, second, third = (Float[Tensor, text] for text in texts)

    def as_arguments(x: first, y: second, z: third) -> None: ...

    def as_result(x: first, y: second, z: Tensor) -> third:
        return z

    tensors = [ht.ones(shape) for shape in [(), (4,), (1, 4), (5, 1), (5, 4), (3, 4)]]
    for function in (as_arguments, as_result):
        ours, theirs = (check(function) for check in CHECKERS)
        for arguments in product(tensors, repeat=3):
            assert accepts(ours, *arguments) == accepts(theirs, *arguments), arguments


@pytest.mark.parametrize(
    "text",
    [
        *("{len(xs)}", "{xs[0]}", "{xs[-1]}+1", "{x.shape[0]}", "{len(x.shape)+xs[1]}"),
        *('{cfg["d"]}', "min(n,3,5)", "max(1,n,3)", "_*rest"),
    ],
)
def test_expressions(text):
    def f(
        x: Float[Tensor, " n"], xs: list[int], cfg: dict[str, int], n_out: int
    ) -> Float[Tensor, text]:
        return ht.ones((n_out,))

    x = ht.ones((4,))
    ours, theirs = (
        [accepts(check(f), x, [5, 2], {"d": 6}, size) for size in range(8)] for check in CHECKERS
    )
    assert ours == theirs and any(ours)


def test_a_path_that_leads_nowhere():
    @ht.checked
    def f(x: Float[Tensor, "{xs[1]} {len(n)}"], xs: list[int], n: int | str) -> None: ...

    with pytest.raises(ht.ShapeError, match=r"cannot bind \{xs\[1\]\}: list has no item 1"):
        f(ht.ones((2, 2)), [2], "ab")
    with pytest.raises(ht.ShapeError, match="int has no length"):
        f(ht.ones((2, 2)), [2, 2], 2)


def test_expect_follows_paths():
    x, xs = ht.ones((2, 3)), [3, 3]
    x.expect("{len(xs)} {xs[0]}")
    with pytest.raises(ht.ShapeError, match="is 3, not 2"):
        x.expect("{x.shape[1]} _")
    with pytest.raises(ht.ShapeError, match=f"not an integer: list has no item {len(xs)}"):
        x.expect("{xs[2]} _")


class AnyFloat(AbstractDtype):
    dtypes = re.compile(r"float\d+")


@pytest.mark.parametrize(
    "hint",
    [
        AnyFloat[Tensor, "n"],
        Float[TypeVar("T", bound=Tensor), "n"],
        Int64[Tensor, "n"] | Int32[Tensor, "n"],
    ],
)
def test_dtypes_and_arrays(hint):
    def f(x: hint) -> None: ...

    tensors = [ht.ones(shape, dtype=dtype) for shape in [(2,), (2, 2)] for dtype in ht.DType]
    ours, theirs = ([accepts(check(f), x) for x in tensors] for check in CHECKERS)
    assert ours == theirs and any(ours)


def test_a_dtype_that_no_tensor_has():
    @ht.checked
    def f(x: BFloat16[Tensor, " n"]) -> None: ...

    with pytest.raises(ht.DTypeError, match='argument "x" of f: no tensor is BFloat16'):
        f(ht.ones((2,)))
