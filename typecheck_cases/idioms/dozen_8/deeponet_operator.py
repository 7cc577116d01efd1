"""A physics-informed DeepONet that learns antiderivatives, in the habits of Equinox."""

import itertools as it
from collections.abc import Callable, Iterator
from typing import Literal

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn

Scalar = Float[Tensor, ""]


class MLP(nn.Module):
    layers: tuple[nn.Linear, ...]
    in_size: int | Literal["scalar"]

    def __init__(
        self,
        in_size: int | Literal["scalar"],
        out_size: int,
        width_size: int,
        depth: int,
        *,
        activation: Callable[[Tensor], Tensor] = ht.tanh,
    ):
        sizes = [1 if in_size == "scalar" else in_size] + [width_size] * depth + [out_size]
        self.layers = tuple(nn.Linear(a, b) for a, b in it.pairwise(sizes))
        self.in_size = in_size
        self.activation = activation

    def __call__(self, x: Float[Tensor, "..."]) -> Float[Tensor, "... out_size"]:
        if self.in_size == "scalar":
            x = x[..., None]
        for layer in self.layers[:-1]:
            x = self.activation(layer(x))
        return self.layers[-1](x)


class DeepONet(nn.Module):
    branch: MLP
    trunk: MLP
    bias: Float[Tensor, " fields"]

    def __init__(self, sensors: int, fields: int, basis: int, *, width_size: int, depth: int):
        self.branch = MLP(sensors * fields, fields * basis, width_size, depth, activation=nn.gelu)
        self.trunk = MLP("scalar", basis, width_size, depth)
        self.bias = ht.zeros((fields,))

    def coefficients(
        self, us: Float[Tensor, "*batch sensors fields"]
    ) -> Float[Tensor, "*batch fields basis"]:
        *batch, _, fields = us.shape
        return self.branch(us.reshape(*batch, -1)).reshape(*batch, fields, -1)

    def __call__(
        self, us: Float[Tensor, "*batch sensors fields"], ts: Float[Tensor, "*#batch points"]
    ) -> Float[Tensor, "*batch points fields"]:
        return self.trunk(ts) @ self.coefficients(us).mT + self.bias


def evaluate_series(
    amplitudes: Float[Tensor, "batch modes fields"], ts: Float[Tensor, " points"]
) -> tuple[Float[Tensor, "batch points fields"], Float[Tensor, "batch points fields"]]:
    """A polynomial, and its integral from zero."""
    _, modes, _ = amplitudes.shape
    powers = ht.arange(modes).astype(ts.dtype)
    monomials = ts[:, None] ** powers
    integrals = monomials * ts[:, None] / (powers + 1)
    return ht.einsum("pm,bmf->bpf", monomials, amplitudes), integrals @ amplitudes


def dataloader(arrays: tuple[Tensor, ...], batch_size: int) -> Iterator[tuple[Tensor, ...]]:
    dataset_size = arrays[0].shape[0]
    assert all(array.shape[0] == dataset_size for array in arrays)
    while True:
        perm = ht.random.permutation(dataset_size)
        for start in range(0, dataset_size - batch_size + 1, batch_size):
            yield tuple(array[perm[start : start + batch_size]] for array in arrays)


def residual(
    model: DeepONet, us: Float[Tensor, "batch sensors fields"], grid: Float[Tensor, " sensors"]
) -> Float[Tensor, "batch sensors-1 fields"]:
    ys = model(us, grid[None])
    dy_dt = ht.diff(ys, axis=1) / ht.diff(grid)[:, None]
    return dy_dt - 0.5 * (us[:, 1:] + us[:, :-1])


@ht.value_and_grad
def loss_fn(
    model: DeepONet,
    us: Float[Tensor, "batch sensors fields"],
    ys: Float[Tensor, "batch points fields"],
    grid: Float[Tensor, " sensors"],
    ts: Float[Tensor, " points"],
) -> Scalar:
    data_loss = ht.mean((model(us, ts[None]) - ys) ** 2)
    initial_loss = ht.mean(model(us, ht.zeros((1, 1))) ** 2)
    return data_loss + initial_loss + 0.1 * ht.mean(residual(model, us, grid) ** 2)


def main() -> None:
    dataset_size, batch_size, sensors, points, fields, modes = 23, 7, 13, 9, 2, 4
    ht.random.seed(5678)
    grid = ht.linspace(0, 1, sensors)
    ts = ht.sort(ht.random.uniform((points,)))
    amplitudes = ht.random.normal((dataset_size, modes, fields))
    us, _ = evaluate_series(amplitudes, grid)
    _, ys = evaluate_series(amplitudes, ts)

    model = DeepONet(sensors, fields, basis=5, width_size=19, depth=2)
    optim = ht.optim.Adam(1e-2)

    @ht.jit
    def make_step(
        model: DeepONet,
        ui: Float[Tensor, "batch sensors fields"],
        yi: Float[Tensor, "batch points fields"],
    ) -> Scalar:
        loss, grads = loss_fn(model, ui, yi, grid, ts)
        optim.step(model, grads)
        return loss

    for step, (ui, yi) in zip(range(6), dataloader((us, ys), batch_size), strict=False):
        print(f"step={step}, loss={make_step(model, ui, yi).item():.4f}")
    assert model(us[0], ts).shape == (points, fields)


if __name__ == "__main__":
    main()
