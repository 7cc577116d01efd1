"""An N-BEATS forecaster with trend, seasonal and generic blocks, in the habits of Equinox."""

import functools as ft
import math
from collections.abc import Callable, Sequence

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn

Scalar = Float[Tensor, ""]


def polynomials(t: Float[Tensor, " time"], degree: int) -> Float[Tensor, "{degree}+1 time"]:
    return ht.stack([t**i for i in range(degree + 1)])


def harmonics(t: Float[Tensor, " time"], order: int) -> Float[Tensor, "2*{order} time"]:
    angles = 2 * math.pi * ht.outer(ht.arange(1, order + 1, dtype=ht.float32), t)
    return ht.concat([ht.cos(angles), ht.sin(angles)])


class AbstractBasis(nn.Module):
    backcast: Float[Tensor, "theta lookback"]
    forecast: Float[Tensor, "theta horizon"]

    @property
    def size(self) -> int:
        return self.backcast.shape[0]

    def __call__(
        self, coeffs: Float[Tensor, "*batch 2 theta"]
    ) -> tuple[Float[Tensor, "*batch lookback"], Float[Tensor, "*batch horizon"]]:
        back, fore = ht.unstack(coeffs, axis=-2)
        return back @ self.backcast, ht.einsum("...p,pt->...t", fore, self.forecast)


class FixedBasis(AbstractBasis):
    def __init__(self, fn: Callable[[Tensor], Tensor], lookback: int, horizon: int):
        self.backcast = fn(ht.linspace(0, 1, lookback, endpoint=False))
        self.forecast = fn(ht.linspace(0, 1, horizon, endpoint=False))
        self.freeze()


class LearntBasis(AbstractBasis):
    def __init__(self, size: int, lookback: int, horizon: int):
        lim = 1 / math.sqrt(size)
        self.backcast = ht.random.uniform((size, lookback), -lim, lim)
        self.forecast = ht.random.uniform((size, horizon), -lim, lim)


class Block(nn.Module):
    layers: tuple[nn.Linear, ...]
    basis: AbstractBasis
    activation: Callable

    def __init__(self, in_size: int, width_size: int, depth: int, *, basis: AbstractBasis):
        layers = [nn.Linear(in_size, width_size)]
        for _ in range(depth - 1):
            layers.append(nn.Linear(width_size, width_size))
        layers.append(nn.Linear(width_size, 2 * basis.size, bias=False))
        self.layers = tuple(layers)
        self.basis = basis
        self.activation = nn.relu

    def __call__(
        self, x: Float[Tensor, "*batch lookback"]
    ) -> tuple[Float[Tensor, "*batch lookback"], Float[Tensor, "*batch horizon"]]:
        for layer in self.layers[:-1]:
            x = self.activation(layer(x))
        x = self.layers[-1](x)
        *batch, _ = x.shape
        return self.basis(x.reshape(*batch, 2, self.basis.size))


class NBeats(nn.Module):
    blocks: list[Block]

    def __init__(self, lookback: int, horizon: int, *, width_sizes: Sequence[int], depth: int):
        bases = [
            FixedBasis(ft.partial(polynomials, degree=2), lookback, horizon),
            FixedBasis(ft.partial(harmonics, order=4), lookback, horizon),
            LearntBasis(6, lookback, horizon),
        ]
        self.blocks = [
            Block(lookback, width, depth, basis=basis)
            for width, basis in zip(width_sizes, bases, strict=True)
        ]

    def decompose(
        self, ys: Float[Tensor, "*batch lookback"]
    ) -> Float[Tensor, "blocks *batch horizon"]:
        residual = ys[..., ::-1] - ys[..., -1:]
        parts = []
        for block in self.blocks:
            backcast, forecast = block(residual)
            residual = residual - backcast
            parts.append(forecast)
        return ht.stack(parts)

    def __call__(self, ys: Float[Tensor, "*batch lookback"]) -> Float[Tensor, "*batch horizon"]:
        return ys[..., -1:] + ht.sum(self.decompose(ys), axis=0)


def windows(series: Float[Tensor, " time"], size: int) -> Float[Tensor, "time-{size}+1 {size}"]:
    (length,) = series.shape
    return series[ht.arange(length - size + 1)[:, None] + ht.arange(size)]


@ht.value_and_grad
def mase(
    model: NBeats, past: Float[Tensor, "batch lookback"], future: Float[Tensor, "batch horizon"]
) -> Scalar:
    scale = ht.mean(ht.abs(ht.diff(past)), axis=-1, keepdims=True)
    return ht.mean(ht.abs(model(past) - future) / scale)


def main() -> None:
    ht.random.seed(5678)
    lookback, horizon, batch_size = 17, 5, 7
    ts = ht.linspace(0, 12, 83)
    data = windows(0.3 * ts + ht.sin(3 * ts), lookback + horizon)
    model = NBeats(lookback, horizon, width_sizes=(13, 19, 11), depth=3)
    optim = ht.optim.Adam(3e-3)

    @ht.jit
    def make_step(model: NBeats, optim: ht.optim.Adam, ys: Float[Tensor, "batch window"]) -> Scalar:
        loss, grads = mase(model, ys[:, :lookback], ys[:, lookback:])
        optim.step(model, grads)
        return loss

    for step in range(4):
        perm = ht.random.permutation(data.shape[0])
        loss = make_step(model, optim, data[perm[:batch_size]])
        print(f"step={step}, loss={loss.item():.4f}")
    trend, seasonal, rest = model.decompose(data[-1, :lookback])
    assert trend.shape == seasonal.shape == rest.shape == (horizon,)


if __name__ == "__main__":
    main()
