"""An attentive neural process by a JAX user: trees of parameters, pure functions and records."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor as Array
from hesper_typed import nn

Scalar = Float[Array, ""]
Layers = list[tuple[Array, Array]]
Params = dict[str, Layers]


class Normal(NamedTuple):
    loc: Float[Array, "*shape"]
    scale: Float[Array, "*shape"]

    @classmethod
    def from_raw(cls, raw: Float[Array, "*batch two_d"], floor: float = 0.1) -> "Normal":
        loc, pre_scale = ht.split(raw, 2, axis=-1)
        return cls(loc, floor + (1 - floor) * nn.softplus(pre_scale))

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.loc + self.scale * ht.random.normal(sample_shape + self.loc.shape)

    def log_prob(self, value: Array) -> Array:
        z = (value - self.loc) / self.scale
        return -0.5 * z**2 - ht.log(self.scale) - 0.5 * np.log(2 * np.pi)


class Task(NamedTuple):
    x_context: Float[Array, "B C dx"]
    y_context: Float[Array, "B C dy"]
    x_target: Float[Array, "B T dx"]
    y_target: Float[Array, "B T dy"]


def kl_divergence(q: Normal, p: Normal) -> Array:
    ratio = (q.scale / p.scale) ** 2
    return 0.5 * (ratio + ((q.loc - p.loc) / p.scale) ** 2 - 1 - ht.log(ratio))


def init_mlp(sizes: Sequence[int]) -> Layers:
    return [(ht.random.normal((m, n)) / m**0.5, ht.zeros(n)) for m, n in itertools.pairwise(sizes)]


def mlp(layers: Layers, x: Float[Array, "*batch d_in"]) -> Float[Array, "*batch d_out"]:
    *hidden, (w_last, b_last) = layers
    for w, b in hidden:
        x = nn.relu(x @ w + b)
    return x @ w_last + b_last


def init_params(x_dim: int, y_dim: int, r_dim: int, z_dim: int, width: int) -> Params:
    return {
        "deterministic": init_mlp([x_dim + y_dim, width, r_dim]),
        "keys": init_mlp([x_dim, width]),
        "latent": init_mlp([x_dim + y_dim, width, width]),
        "to_z": init_mlp([width, 2 * z_dim]),
        "decoder": init_mlp([x_dim + r_dim + z_dim] + [width] * 2 + [2 * y_dim]),
    }


def laplace_attention(
    q: Float[Array, "B T k"], k: Float[Array, "B C k"], v: Float[Array, "B C v"]
) -> Float[Array, "B T v"]:
    distance = ht.sum(ht.abs(ht.expand_dims(k, 1) - ht.expand_dims(q, 2)), axis=-1)
    return ht.einsum("bik,bkj->bij", nn.softmax(-distance), v)


def encode_latent(params: Params, x: Float[Array, "B N dx"], y: Float[Array, "B N dy"]) -> Normal:
    s = mlp(params["latent"], ht.concat([x, y], axis=-1))
    return Normal.from_raw(mlp(params["to_z"], ht.mean(s, axis=1)))


def decode(params: Params, task: Task, z: Float[Array, "S B dz"]) -> Normal:
    xc, yc, xt, _ = task
    values = mlp(params["deterministic"], ht.concat([xc, yc], axis=-1))
    r = laplace_attention(mlp(params["keys"], xt), mlp(params["keys"], xc), values)
    num_samples, num_targets = z.shape[0], xt.shape[1]
    local = ht.repeat(ht.concat([xt, r], axis=-1)[ht.newaxis], num_samples, axis=0)
    z = ht.tile(z[:, :, ht.newaxis, :], [1, 1, num_targets, 1])
    return Normal.from_raw(mlp(params["decoder"], ht.concat([local, z], axis=-1)))


def negative_elbo(params: Params, task: Task, num_samples: int = 4) -> Scalar:
    prior = encode_latent(params, task.x_context, task.y_context)
    posterior = encode_latent(params, *task[2:])
    predictive = decode(params, task, posterior.sample((num_samples,)))
    log_p = predictive.log_prob(task.y_target).sum(axis=(-2, -1))
    kl = kl_divergence(posterior, prior).sum(axis=-1)
    return -ht.mean(log_p.mean(axis=0) - kl) / task.y_target.shape[1]


def predict(
    params: Params, task: Task, num_samples: int
) -> tuple[Float[Array, "B T dy"], Float[Array, "B T dy"]]:
    z = encode_latent(params, *task[:2]).sample((num_samples,))
    loc, scale = decode(params, task, z)
    return loc.mean(0), ht.sqrt(loc.var(0) + (scale**2).mean(0))


def sample_task(rng: np.random.Generator, batch: int, n_context: int, n_extra: int) -> Task:
    n = n_context + n_extra
    x = rng.uniform(-2, 2, (batch, n, 1))
    kernel = np.exp(-0.5 * (x - x.transpose(0, 2, 1)) ** 2) + 1e-4 * np.eye(n)
    y = np.linalg.cholesky(kernel) @ rng.standard_normal((batch, n, 2))
    xs, ys = ht.asarray(x), ht.asarray(y)
    return Task(xs[:, :n_context], ys[:, :n_context], xs, ys)


def main():
    rng = np.random.default_rng(0)
    params = init_params(x_dim=1, y_dim=2, r_dim=9, z_dim=7, width=13)
    optimizer = ht.optim.Adam(3e-3)

    @ht.jit
    def update(params: Params, task: Task) -> Scalar:
        loss, grads = ht.value_and_grad(negative_elbo)(params, task)
        optimizer.step(params, grads)
        return loss

    losses = [update(params, sample_task(rng, 3, 5, 6)) for _ in range(2)]
    task = sample_task(rng, 6, 8, 2)
    mean, std = predict(params, task, num_samples=5)
    print(ht.stack(losses).tolist(), (abs(task.y_target - mean) < 2 * std).mean())


if __name__ == "__main__":
    main()
