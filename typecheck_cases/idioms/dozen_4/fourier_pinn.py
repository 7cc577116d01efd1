"""A Fourier-feature physics-informed network for the heat equation, in the style of Equinox."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn

Scalar = Float[Tensor, ""]


@dataclasses.dataclass(frozen=True)
class HeatProblem:
    diffusivity: float
    t1: float
    spatial_size: int

    def initial(self, x: Float[Tensor, "*batch space"]) -> Float[Tensor, " *batch"]:
        return ht.prod(ht.sin(math.pi * x), axis=-1)

    def exact(
        self, t: Float[Tensor, " points"], x: Float[Tensor, "points space"]
    ) -> Float[Tensor, " points"]:
        rate = self.diffusivity * self.spatial_size * math.pi**2
        return ht.exp(-rate * t) * self.initial(x)

    def sample(self, num: int) -> tuple[Float[Tensor, " {num}"], Float[Tensor, "{num} space"]]:
        return ht.random.uniform((num,), high=self.t1), ht.random.uniform((num, self.spatial_size))


class FourierFeatures(nn.Module):
    kernel: Float[Tensor, "in_size num_features"]

    def __init__(self, in_size: int, num_features: int, *, scale: float):
        self.kernel = scale * ht.random.normal((in_size, num_features))

    def __call__(
        self, x: Float[Tensor, "*batch in_size"]
    ) -> Float[Tensor, "*batch 2*num_features"]:
        phase = 2 * math.pi * x @ ht.stop_gradient(self.kernel)
        return ht.concat([ht.cos(phase), ht.sin(phase)], axis=-1)


class GatedMLP(nn.Module):
    gate_u: nn.Linear
    gate_v: nn.Linear
    layers: tuple[nn.Linear, ...]
    activation: Callable[[Tensor], Tensor]

    def __init__(
        self,
        in_size: int,
        out_size: int,
        width_size: int,
        depth: int,
        activation: Callable[[Tensor], Tensor] = ht.tanh,
    ):
        self.gate_u = nn.Linear(in_size, width_size)
        self.gate_v = nn.Linear(in_size, width_size)
        layers = [nn.Linear(in_size, width_size)]
        for _ in range(depth - 1):
            layers.append(nn.Linear(width_size, width_size))
        layers.append(nn.Linear(width_size, out_size))
        self.layers = tuple(layers)
        self.activation = activation

    def __call__(self, x: Float[Tensor, "*batch in_size"]) -> Float[Tensor, "*batch out_size"]:
        u = self.activation(self.gate_u(x))
        v = self.activation(self.gate_v(x))
        for layer in self.layers[:-1]:
            z = self.activation(layer(x))
            x = z * u + (1 - z) * v
        return self.layers[-1](x)


class PINN(nn.Module):
    embedding: FourierFeatures
    mlp: GatedMLP

    def __init__(self, spatial_size: int, *, num_features: int, width_size: int, depth: int):
        self.embedding = FourierFeatures(spatial_size + 1, num_features, scale=0.5)
        self.mlp = GatedMLP(2 * num_features, 1, width_size, depth)

    def __call__(
        self, t: Float[Tensor, " points"], x: Float[Tensor, "points space"]
    ) -> Float[Tensor, " points"]:
        tx = ht.concat([t[:, None], x], axis=1)
        # Vanishes on the faces of the unit cube, so the boundary needs no loss term.
        envelope = (4 * x * (1 - x)).prod(axis=1)
        return envelope * self.mlp(self.embedding(tx))[:, 0]


def laplacian(
    fn: Callable[[Float[Tensor, "points space"]], Float[Tensor, " points"]],
    x: Float[Tensor, "points space"],
) -> Float[Tensor, " points"]:
    # Points are independent, so the gradient of the sum holds each point's own gradient.
    gradient = ht.grad(lambda y: fn(y).sum())

    def second_derivative(i: int) -> Float[Tensor, " points"]:
        return ht.grad(lambda y: gradient(y)[:, i].sum())(x)[:, i]

    _, space = x.shape
    return ht.stack([second_derivative(i) for i in range(space)]).sum(axis=0)


@ht.checked
def loss_fn(
    model: PINN, problem: HeatProblem, t: Float[Tensor, " points"], x: Float[Tensor, "points space"]
) -> Scalar:
    du_dt = ht.grad(lambda s: model(s, x).sum())(t)
    residual = du_dt - problem.diffusivity * laplacian(lambda y: model(t, y), x)
    mismatch = model(ht.zeros_like(t), x) - problem.initial(x)
    return ht.mean(residual**2) + 10 * ht.mean(mismatch**2)


def main():
    ht.random.seed(5678)
    problem = HeatProblem(diffusivity=0.05, t1=0.5, spatial_size=2)
    model = PINN(problem.spatial_size, num_features=7, width_size=11, depth=2)
    optim = ht.optim.Adam(1e-2)
    t, x = problem.sample(19)

    losses = []
    for _ in range(4):
        loss, grads = ht.value_and_grad(loss_fn)(model, problem, t, x)
        optim.step(model, grads)
        losses.append(loss.item())
    assert losses[-1] < losses[0]
    error = ht.max(ht.abs(model(t, x) - problem.exact(t, x)))
    print(f"loss={losses[-1]:.4f}, max error={error.item():.4f}")


if __name__ == "__main__":
    main()
