"""A normalising flow of affine couplings behind an abstract base class, with batch-free shapes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn

Event: TypeAlias = Float[Tensor, "*batch dim"]
LogDet: TypeAlias = Float[Tensor, "*batch"]


def mlp(n_in: int, n_out: int, width: int = 13) -> nn.Sequential:
    return nn.Sequential(nn.Linear(n_in, width), ht.tanh, nn.Linear(width, n_out))


class Bijector(nn.Module, ABC):
    @abstractmethod
    def forward(self, x: Event) -> tuple[Event, LogDet]: ...

    @abstractmethod
    def inverse(self, y: Event) -> Event: ...

    def __call__(self, x: Event) -> tuple[Event, LogDet]:
        return self.forward(x)


class ActNorm(Bijector):
    def __init__(self, dim: int):
        self.loc = ht.zeros((dim,))
        self.log_scale = ht.zeros((dim,))
        self.initialized = False

    def forward(self, x: Event) -> tuple[Event, LogDet]:
        if not self.initialized:
            axes = tuple(range(x.ndim - 1))
            self.loc, self.log_scale = x.mean(axes), ht.log(x.std(axes) + 1e-6)
            self.initialized = True
        log_det = ht.broadcast_to(-self.log_scale.sum(), x.shape[:-1])
        return (x - self.loc) * ht.exp(-self.log_scale), log_det

    def inverse(self, y: Event) -> Event:
        return y * ht.exp(self.log_scale) + self.loc


class Permute(Bijector):
    def __init__(self, dim: int):
        self._perm = ht.random.permutation(dim)

    def forward(self, x):
        return x[..., self._perm], ht.zeros_like(x[..., 0])

    def inverse(self, y):
        return ht.take(y, ht.argsort(self._perm), axis=-1)


class SplitCoupling(Bijector):
    def __init__(self, dim: int, conditioner: Callable[[int, int], nn.Module] = mlp):
        self.d = dim // 2
        self.net = conditioner(self.d, 2 * (dim - self.d))

    def _params(
        self, x1: Float[Tensor, "*batch kept"]
    ) -> tuple[Float[Tensor, "*batch moved"], Float[Tensor, "*batch moved"]]:
        *lead, _ = x1.shape
        h = self.net(x1).reshape(*lead, -1, 2)
        return h[..., 0], ht.tanh(h[..., 1])

    def forward(self, x: Event) -> tuple[Event, LogDet]:
        x1, x2 = x[..., : self.d], x[..., self.d :]
        shift, log_scale = self._params(x1)
        return ht.concat([x1, x2 * ht.exp(log_scale) + shift], -1), log_scale.sum(-1)

    def inverse(self, y: Event) -> Event:
        y1, y2 = ht.split(y, [self.d], axis=-1)
        shift, log_scale = self._params(y1)
        return ht.concat([y1, (y2 - shift) * ht.exp(-log_scale)], -1)


class MaskedCoupling(Bijector):
    def __init__(self, mask: np.ndarray):
        self._mask = ht.asarray(mask, dtype=ht.float32)
        (features,) = mask.shape
        self.s, self.t = mlp(features, features), mlp(features, features)

    def forward(self, x: Event) -> tuple[Event, LogDet]:
        kept = x * self._mask
        s, t = (net(kept) * (1 - self._mask) for net in (self.s, self.t))
        return x * ht.exp(s) + t, ht.sum(s, axis=-1)

    def inverse(self, y: Event) -> Event:
        kept = y * self._mask
        return kept + (1 - self._mask) * (y - self.t(kept)) * ht.exp(-self.s(kept))


class Flow(nn.Module):
    def __init__(self, dim: int, bijectors: Sequence[Bijector]):
        self.dim = dim
        self.bijectors = list(bijectors)

    def log_prob(self, x: Event) -> LogDet:
        total = 0.0
        for bijector in self.bijectors:
            x, log_det = bijector(x)
            total = total + log_det
        return total - 0.5 * (ht.vecdot(x, x) + self.dim * math.log(2 * math.pi))

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Float[Tensor, "... dim"]:
        z = ht.random.normal((*sample_shape, self.dim))
        for bijector in self.bijectors[::-1]:
            z = bijector.inverse(z)
        return z


def make_flow(dim: int, depth: int) -> Flow:
    layers: list[Bijector] = [ActNorm(dim)]
    for i in range(depth):
        layers += [SplitCoupling(dim), Permute(dim), MaskedCoupling((np.arange(dim) + i) % 2)]
    return Flow(dim, layers)


def main():
    flow = make_flow(dim=7, depth=2)
    data = ht.asarray(np.random.default_rng(0).laplace(size=(19, 7)))
    print(flow.log_prob(data).mean().item())
    loss, grads = ht.value_and_grad(lambda f, x: -f.log_prob(x).mean())(flow, data[:11])
    ht.optim.AdamW(1e-3).step(flow, ht.optim.clip_grad_norm(grads, 1.0))
    print(loss.item(), flow.log_prob(flow.sample((5, 9))).numpy().shape)
    print(flow.log_prob(flow.sample()).item())


if __name__ == "__main__":
    main()
