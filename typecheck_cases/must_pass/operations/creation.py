"""Tensors from sizes, data and the random generator."""

from jaxtyping import Float, Float16, Int

import hesper_typed as ht
from hesper_typed import Tensor


def from_sizes(n: int, d: int) -> Tensor:
    y = ht.zeros((n, d))  # shape: float32 n d
    y = ht.ones(n, dtype=ht.bool)  # shape: bool n
    y = ht.empty([2, n])  # shape: float32 2 n
    y = ht.full((n, 3), 7)  # shape: int32 n 3
    y = ht.full((), 0.5, dtype=ht.float16)  # shape: float16 ()
    y = ht.eye(n)  # shape: float32 n n
    y = ht.eye(n, d, k=1)  # shape: float32 n d
    y = ht.linspace(0, 1, n)  # shape: float32 n
    return y


def ranges(start: int, t: int) -> Tensor:
    y = ht.arange(t)  # shape: int32 t
    y = ht.arange(start, start + t)  # shape: int32 t
    y = ht.arange(0, 2 * t, 2, dtype=ht.float32)  # shape: float32 t
    y = ht.arange(t, 0, -1)  # shape: int32 t
    y = ht.arange(0.0, 1.0, 0.25)  # shape: float32 _
    return y


def from_tensors(x: Float16[Tensor, "n d"]) -> Tensor:
    y = ht.zeros(x.shape)  # shape: float32 n d
    y = ht.zeros_like(x)  # shape: float16 n d
    y = ht.ones_like(x, dtype=ht.int32)  # shape: int32 n d
    y = ht.empty_like(x)  # shape: float16 n d
    y = ht.full_like(x, 2)  # shape: float16 n d
    y = ht.tril(x, k=1)  # shape: float16 n d
    y = ht.triu(x)  # shape: float16 n d
    y = ht.from_dlpack(x)  # shape: float16 n d
    return y


def from_data(n: int) -> Tensor:
    y = ht.asarray([[1, 2, 3], [4, 5, n]])  # shape: int32 2 3
    y = ht.asarray([1, 2.5])  # shape: float32 2
    y = ht.asarray(True)  # shape: bool ()
    return y


def grids(rows: Int[Tensor, "h"], columns: Int[Tensor, "w"]) -> Tensor:
    y = ht.meshgrid(rows, columns, indexing="ij")[0]  # shape: int32 h w
    y = ht.meshgrid(rows, columns)[1]  # shape: int32 w h
    return y


def draws(n: int, logits: Float[Tensor, "b t classes"]) -> Tensor:
    y = ht.random.normal((n, 3), dtype=ht.float16)  # shape: float16 n 3
    y = ht.random.uniform((n,), low=-1, high=1)  # shape: float32 n
    y = ht.random.randint(0, 10, (2, n))  # shape: int32 2 n
    y = ht.random.permutation(n)  # shape: int32 n
    y = ht.random.categorical(logits)  # shape: int32 b t
    ht.eval(y, logits)
    return y
