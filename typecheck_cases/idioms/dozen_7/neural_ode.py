"""An augmented neural ODE with an RK4 solver, in the style of a functional scientific library."""

import itertools as it
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn

Scalar: TypeAlias = Float[Tensor, ""]
Y: TypeAlias = Float[Tensor, "*batch state"]
VectorField: TypeAlias = Callable[[Scalar, Y], Y]


class ButcherTableau(NamedTuple):
    a_lower: tuple[tuple[float, ...], ...]
    b_sol: Float[Tensor, " stages"]
    c: tuple[float, ...]


class Solution(NamedTuple):
    ts: Float[Tensor, " times"]
    ys: Float[Tensor, "times *batch state"]


_rk4_tableau = ButcherTableau(
    a_lower=((0.5,), (0.0, 0.5), (0.0, 0.0, 1.0)),
    b_sol=ht.asarray([1 / 6, 1 / 3, 1 / 3, 1 / 6]),
    c=(0.5, 0.5, 1.0),
)


def rk_step(f: VectorField, tableau: ButcherTableau, t0: Scalar, t1: Scalar, y0: Y) -> Y:
    dt = t1 - t0
    ks = [f(t0, y0)]
    for a, c in zip(tableau.a_lower, tableau.c, strict=True):
        increment = sum(a_i * k for a_i, k in zip(a, ks, strict=True))
        ks.append(f(t0 + c * dt, y0 + dt * increment))
    return y0 + dt * ht.tensordot(tableau.b_sol, ht.stack(ks), axes=1)


def solve(f: VectorField, ts: Float[Tensor, " times"], y0: Y) -> Solution:
    ys = [y0]
    for t0, t1 in it.pairwise(ts):
        ys.append(rk_step(f, _rk4_tableau, t0, t1, ys[-1]))
    return Solution(ts=ts, ys=ht.stack(ys))


class MLP(nn.Module):
    layers: tuple[nn.Linear, ...]
    activation: Callable

    def __init__(
        self, in_size: int, out_size: int, width_size: int, depth: int, *, activation: Callable
    ):
        sizes = [in_size, *[width_size] * depth, out_size]
        self.layers = tuple(nn.Linear(i, o) for i, o in it.pairwise(sizes))
        self.activation = activation

    def __call__(self, x: Float[Tensor, "*batch in_size"]) -> Float[Tensor, "*batch out_size"]:
        for layer in self.layers[:-1]:
            x = self.activation(layer(x))
        return self.layers[-1](x)


class Func(nn.Module):
    out_scale: Scalar
    mlp: MLP

    def __init__(self, state_size: int, width_size: int, depth: int):
        self.out_scale = ht.asarray(1.0)
        self.mlp = MLP(state_size + 1, state_size, width_size, depth, activation=nn.softplus)

    def __call__(self, t: Scalar, y: Y) -> Y:
        t = ht.broadcast_to(t, (*y.shape[:-1], 1))
        return self.out_scale * ht.tanh(self.mlp(ht.concat([t, y], axis=-1)))


class NeuralODE(nn.Module):
    func: Func
    data_size: int
    augment_size: int

    def __init__(self, data_size: int, *, augment_size: int, **kwargs):
        self.func = Func(data_size + augment_size, **kwargs)
        self.data_size = data_size
        self.augment_size = augment_size

    def __call__(
        self, ts: Float[Tensor, " times"], y0: Float[Tensor, "*batch data_size"]
    ) -> Float[Tensor, "*batch times data_size"]:
        *batch, _ = y0.shape
        y0 = ht.concat([y0, ht.zeros((*batch, self.augment_size))], axis=-1)
        sol = solve(self.func, ts, y0)
        return ht.moveaxis(sol.ys[..., : self.data_size], 0, -2)


def get_data(dataset_size: int) -> tuple[Float[Tensor, " 7"], Float[Tensor, "{dataset_size} 7 2"]]:
    def pendulum(t: Scalar, y: Float[Tensor, "*batch 2"]) -> Float[Tensor, "*batch 2"]:
        del t
        return ht.stack([y[..., 1], -ht.sin(y[..., 0]) - 0.1 * y[..., 1]], axis=-1)

    ts = ht.linspace(0, 1.5, 7)
    _, ys = solve(pendulum, ts, ht.random.uniform((dataset_size, 2), -1.0, 1.0))
    return ts, ys.swapaxes(0, 1)


def dataloader(
    ys: Float[Tensor, "dataset times data"], batch_size: int
) -> Iterator[Float[Tensor, "{batch_size} times data"]]:
    while True:
        yield ys[ht.random.permutation(ys.shape[0])[:batch_size]]


@ht.value_and_grad
def grad_loss(
    model: NeuralODE, ti: Float[Tensor, " times"], yi: Float[Tensor, "batch times data"]
) -> Scalar:
    return ht.mean((yi - model(ti, yi[:, 0])) ** 2)


def main() -> None:
    ht.random.seed(5678)
    ts, ys = get_data(19)
    _, length_size, data_size = ys.shape
    model = NeuralODE(data_size, augment_size=3, width_size=13, depth=2)
    optim = ht.optim.Adam(1e-2)
    for fraction in (0.5, 1.0):
        length = int(length_size * fraction)
        for step, yi in zip(range(2), dataloader(ys[:, :length], 11), strict=False):
            loss, grads = grad_loss(model, ts[:length], yi)
            optim.step(model, grads)
            print(f"Step: {step}, Loss: {loss.item()}")
    assert model(ts, ys[0, 0]).shape == (length_size, data_size)


if __name__ == "__main__":
    main()
