"""A flow-matching MLP with time embeddings, in the style of the Equinox and Diffrax examples."""

import functools as ft
import itertools as it
import math
from collections.abc import Callable

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn

Scalar = Float[Tensor, ""]
Points = Float[Tensor, "batch data_size"]


class SinusoidalEmbedding(nn.Module):
    _frequencies: Float[Tensor, " half_size"]

    def __init__(self, size: int, *, max_period: float = 100.0):
        half_size, remainder = divmod(size, 2)
        if remainder != 0:
            raise ValueError("`size` must be even.")
        self._frequencies = ht.exp(ht.linspace(0, math.log(max_period), half_size))

    def __call__(self, t: Float[Tensor, "*batch"]) -> Float[Tensor, "*batch size"]:
        angles = t[..., None] * self._frequencies
        return ht.concat([ht.sin(angles), ht.cos(angles)], axis=-1)


class FiLMLayer(nn.Module):
    linear: nn.Linear
    modulation: nn.Linear

    def __init__(self, in_size: int, out_size: int, time_size: int):
        self.linear = nn.Linear(in_size, out_size)
        self.modulation = nn.Linear(time_size, 2 * out_size)

    def __call__(
        self, y: Float[Tensor, "*batch in_size"], emb: Float[Tensor, "*#batch time_size"]
    ) -> Float[Tensor, "*batch out_size"]:
        scale, shift = ht.split(self.modulation(emb), 2, axis=-1)
        return self.linear(y) * (1 + scale) + shift


class VectorField(nn.Module):
    embed: SinusoidalEmbedding
    layers: tuple[FiLMLayer, ...]
    activation: Callable[[Tensor], Tensor]
    data_size: int

    def __init__(
        self,
        *,
        data_size: int,
        width_size: int,
        time_size: int,
        depth: int,
        activation: Callable[[Tensor], Tensor] = nn.silu,
    ):
        layers = []
        if depth == 0:
            layers.append(FiLMLayer(data_size, data_size, time_size))
        else:
            layers.append(FiLMLayer(data_size, width_size, time_size))
            for _ in range(depth - 1):
                layers.append(FiLMLayer(width_size, width_size, time_size))
            layers.append(FiLMLayer(width_size, data_size, time_size))
        self.embed = SinusoidalEmbedding(time_size)
        self.layers = tuple(layers)
        self.activation = activation
        self.data_size = data_size

    def __call__(self, t: Scalar | Float[Tensor, " batch"], y: Points) -> Points:
        emb = self.embed(t)
        for layer in self.layers[:-1]:
            y = self.activation(layer(y, emb))
        return self.layers[-1](y, emb)


def get_data(dataset_size: int) -> Float[Tensor, "{dataset_size} 3"]:
    theta = ht.random.uniform((dataset_size,), 0, 4 * math.pi)
    helix = ht.stack([ht.cos(theta), ht.sin(theta), theta / math.pi], axis=-1)
    return (helix - helix.mean(axis=0)) / helix.std(axis=0)


def dataloader(data: Float[Tensor, "dataset_size data_size"], batch_size: int):
    dataset_size, _ = data.shape
    while True:
        perm = ht.random.permutation(dataset_size)
        for start in range(0, dataset_size - batch_size + 1, batch_size):
            yield data[perm[start : start + batch_size]]


@ht.value_and_grad
def compute_loss(model: VectorField, y1: Points) -> Scalar:
    (batch_size, _) = y1.shape
    y0 = ht.random.normal(y1.shape)
    # One time from each of `batch_size` equal intervals, to lower the variance.
    t = (ht.arange(batch_size, dtype=ht.float32) + ht.random.uniform((batch_size,))) / batch_size
    yt = (1 - t[:, None]) * y0 + t[:, None] * y1
    return ht.mean((model(t, yt) - (y1 - y0)) ** 2)


@ht.jit
def make_step(model: VectorField, optim: ht.optim.Optimizer, y1: Points) -> Scalar:
    loss, grads = compute_loss(model, y1)
    optim.step(model, grads)
    return loss


def heun_step(
    func: Callable[[Scalar, Points], Points], t0: Scalar, t1: Scalar, y0: Points
) -> Points:
    k1 = func(t0, y0)
    k2 = func(t1, y0 + (t1 - t0) * k1)
    return y0 + 0.5 * (t1 - t0) * (k1 + k2)


def solve(
    model: VectorField, ts: Float[Tensor, " times"], y0: Points
) -> Float[Tensor, "times batch data_size"]:
    step = ft.partial(heun_step, model)
    ys = [y0]
    for t0, t1 in it.pairwise(ts):
        ys.append(step(t0, t1, ys[-1]))
    return ht.stack(ys)


def main() -> None:
    ht.random.seed(5678)
    data = get_data(101)
    _, data_size = data.shape
    model = VectorField(data_size=data_size, width_size=19, time_size=10, depth=2)
    optim = ht.optim.AdamW(3e-3)
    for step, y1 in zip(range(12), dataloader(data, 13), strict=False):
        loss = make_step(model, optim, y1)
        if step % 4 == 0:
            print(f"Step: {step}, Loss: {loss.item():.4f}")
    ys = solve(model, ht.linspace(0, 1, 6), ht.random.normal((7, model.data_size)))
    assert ys.shape == (6, 7, 3)
    assert ht.isfinite(ys[-1]).all()


if __name__ == "__main__":
    main()
