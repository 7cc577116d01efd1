"""Fits a small network on two Ray workers, each with its own device."""

import numpy as np
from jaxtyping import Float
from numpy.typing import NDArray

import hesper_typed as ht
from hesper_typed import Tensor, nn


class Network(nn.Module):
    def __init__(self, width: int) -> None:
        self.hidden = nn.Linear(2, width)
        self.out = nn.Linear(width, 1)

    def __call__(self, x: Float[Tensor, "b 2"]) -> Float[Tensor, "b"]:
        return self.out(nn.gelu(self.hidden(x))).squeeze(-1)


def loss(model: Network, x: Float[Tensor, "b 2"], y: Float[Tensor, "b"]) -> Float[Tensor, ""]:
    return nn.mse_loss(model(x), y)


def batch(step: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Seeded by the step, so that a step which is taken again sees the same rows."""
    x = np.random.default_rng(step).normal(size=(128, 2))
    return x, x[:, 0] * x[:, 1]


if __name__ == "__main__":
    ht.random.seed(0)
    losses = ht.distributed.train(Network(32), ht.optim.Adam(0.02), loss, batch, steps=100)
    print(f"the loss fell from {losses[0]:.3f} to {losses[-1]:.3f}")
