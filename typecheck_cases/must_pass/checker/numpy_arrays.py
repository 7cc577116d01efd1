# mypy: allow-any-generics
"""NumPy arrays are followed as far as `asarray`. What only NumPy allows gives an unknown."""

import numpy as np
from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor


def annotated(x: Float[Tensor, "n d"]) -> None:
    table: Float[np.ndarray, "n d"] = np.rot90(x.numpy(), 2)
    ht.asarray(table.T)  # shape: d n


def made() -> None:
    ht.asarray(np.zeros((2, 3)))  # shape: float32 2 3
    ht.asarray(np.ones(4, np.int64))  # shape: int32 4
    ht.asarray(np.full((2, 5), 1, dtype=np.float16))  # shape: float16 2 5
    ht.asarray(np.array([[1, 2, 3], [4, 5, 6]]))  # shape: 2 3
    ht.asarray(np.linspace(0, 1, 7)[:, None] * np.eye(7))  # shape: 7 7
    ht.asarray(np.tril(np.ones((3, 3), dtype=bool)))  # shape: 3 3


def drawn() -> None:
    rng = np.random.default_rng(0)
    ht.asarray(rng.normal(size=(2, 3)))  # shape: float32 2 3
    ht.asarray(rng.standard_normal((2, 4), dtype=np.float32))  # shape: float32 2 4
    ht.asarray(rng.integers(0, 9, (5, 2)))  # shape: int32 5 2
    ht.asarray(rng.random(6) < 0.5)  # shape: bool 6
    ht.asarray(np.random.randn(3, 2).astype(np.float16))  # shape: float16 3 2
    ht.asarray(np.random.randint(0, 9, size=4))  # shape: int32 4


def sinusoids(length: int, half: int) -> None:
    rates = np.exp(-np.log(10000.0) * np.arange(half) / half)
    angles = np.arange(length)[:, None] * rates[None, :]
    table = np.concatenate([np.sin(angles), np.cos(angles)], axis=1)
    ht.asarray(table)  # shape: floating length 2*half
    ht.asarray(table.reshape(length, 2, half).sum(axis=1))  # shape: length half


def masks_and_indices() -> None:
    data = np.arange(12).reshape(4, 3)
    ht.asarray(data[data[:, 0] > 2])  # shape: _ 3
    ht.asarray(data[np.arange(2)])  # shape: 2 3


def only_numpy_allows() -> None:
    ht.asarray(np.tril(np.ones(3)))  # shape: ...
    ht.asarray(np.ones((2, 2), dtype=bool) + np.ones(2))  # shape: 2 2
    ht.asarray(np.where(np.arange(4) > 1)[0])  # shape: ...


def scalars_mix_with_tensors(x: Float[Tensor, "n d"]) -> Float[Tensor, "n d"]:
    return x / float(np.sqrt(x.shape[1])) * float(np.ones(3).mean())
