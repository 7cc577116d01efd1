"""Recovers the weights of a noisy linear function by gradient descent."""

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn

WEIGHTS = (2.0, -3.0, 0.5)
BIAS = 1.0


def loss(model: nn.Linear, x: Float[Tensor, "n 3"], y: Float[Tensor, "n"]) -> Float[Tensor, ""]:
    return nn.mse_loss(model(x).squeeze(-1), y)


def fit(steps: int = 100) -> nn.Linear:
    ht.random.seed(0)
    x = ht.random.normal((500, 3))
    y = x @ ht.asarray(WEIGHTS) + BIAS + 0.1 * ht.random.normal((500,))
    model = nn.Linear(3, 1)
    optimizer = ht.optim.SGD(lr=0.1)
    for _ in range(steps):
        optimizer.step(model, ht.grad(loss)(model, x, y))
    return model


if __name__ == "__main__":
    print(f"true: {WEIGHTS} and {BIAS}")
    for name, value in fit().parameters().items():
        print(f"fitted {name}: {value.numpy().round(3)}")
