"""Fits a cubic. The parameters are one plain tensor, and each step is one submit."""

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn

COEFFICIENTS = (0.5, -1.0, 2.0, 1.5)


def polynomial(coefficients: Float[Tensor, "terms"], x: Float[Tensor, "n"]) -> Float[Tensor, "n"]:
    powers = x[:, None] ** ht.arange(len(coefficients), dtype=x.dtype)
    return powers @ coefficients


def loss(
    coefficients: Float[Tensor, "terms"], x: Float[Tensor, "n"], y: Float[Tensor, "n"]
) -> Float[Tensor, ""]:
    return nn.mse_loss(polynomial(coefficients, x), y)


def fit(steps: int = 400) -> Float[Tensor, "4"]:
    ht.random.seed(0)
    x = ht.random.uniform((500,), low=-1.5, high=1.5)
    y = polynomial(ht.asarray(COEFFICIENTS), x) + 0.05 * ht.random.normal((500,))
    coefficients = ht.zeros((4,))
    optimizer = ht.optim.Adam(ht.optim.Cosine(0.2, steps))

    @ht.jit
    def step() -> None:
        optimizer.step(coefficients, ht.grad(loss)(coefficients, x, y))

    for _ in range(steps):
        step()
    return coefficients


if __name__ == "__main__":
    print(f"true: {COEFFICIENTS}\nfitted: {fit().numpy().round(3)}")
