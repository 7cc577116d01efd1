"""Classical methods: k-means, a Gaussian mixture, a Kalman filter and Viterbi decoding."""

import math

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


def distances(x: Float[Tensor, "n d"], y: Float[Tensor, "m d"]) -> Float[Tensor, "n m"]:
    return ((x[:, None] - y[None]) ** 2).sum(-1)


class KMeans:
    def __init__(self, k: int) -> None:
        self.k = k
        self.centers: Float[Tensor, "k d"] | None = None

    def fit(self, x: Float[Tensor, "n d"], rounds: int = 2) -> Int[Tensor, " n"]:
        centers = x[ht.random.permutation(x.shape[0])[: self.k]]
        for _ in range(rounds):
            members = nn.one_hot(distances(x, centers).argmin(axis=1), self.k)
            centers = members.T @ x / ht.maximum(members.sum(axis=0), 1.0)[:, None]
        self.centers = centers
        return self.predict(x)

    def predict(self, x: Float[Tensor, "n d"]) -> Int[Tensor, " n"]:
        assert self.centers is not None
        return distances(x, self.centers).argmin(axis=1)


def em_step(
    x: Float[Tensor, "n d"],
    weights: Float[Tensor, " k"],
    means: Float[Tensor, "k d"],
    variances: Float[Tensor, "k d"],
) -> tuple[Float[Tensor, " k"], Float[Tensor, "k d"], Float[Tensor, "k d"]]:
    def log_density(points: Float[Tensor, "n d"]) -> Float[Tensor, "n k"]:
        squares = (points[:, None, :] - means) ** 2 / variances
        return -0.5 * (squares + ht.log(2 * math.pi * variances)).sum(axis=2)

    joint = log_density(x) + ht.log(weights)
    responsibility = ht.exp(joint - ht.logsumexp(joint, axis=1, keepdims=True))
    counts = responsibility.sum(axis=0)
    new_means = ht.einsum("nk,nd->kd", responsibility, x) / counts[:, None]
    spread = responsibility.T @ x**2 / counts[:, None] - new_means**2
    return counts / len(x), new_means, spread + 1e-3


def kalman_update(
    mean: Float[Tensor, " s"],
    covariance: Float[Tensor, "s s"],
    H: Float[Tensor, "o s"],
    measured: Float[Tensor, " o"],
    noise: float,
) -> tuple[Float[Tensor, " s"], Float[Tensor, "s s"]]:
    for row, value in zip(H, measured, strict=True):
        gain = covariance @ row / (row @ covariance @ row + noise)
        mean = mean + gain * (value - row @ mean)
        covariance = (ht.eye(mean.size) - gain[:, None] * row) @ covariance
    return mean, covariance


def viterbi(
    emissions: Float[Tensor, "t tags"], transitions: Float[Tensor, "tags tags"]
) -> Int[Tensor, " t"]:
    score, pointers = emissions[0], []
    for emission in emissions[1:]:
        candidates = score[:, None] + transitions
        pointers.append(candidates.argmax(axis=0))
        score = candidates.max(axis=0) + emission
    path = [score.argmax()]
    for pointer in reversed(pointers):
        path.insert(0, pointer[path[0]])
    return ht.stack(path)


def main() -> None:
    x = ht.concat([ht.random.normal((6, 3)) + shift for shift in (-20.0, 20.0)])
    model = KMeans(2)
    labels = model.fit(x, rounds=3)
    assert labels[0].item() != labels[-1].item()
    weights, _, _ = em_step(x, ht.full((2,), 0.5), x[::6], ht.ones((2, 3)))
    assert ht.allclose(weights, ht.full_like(weights, 0.5))
    mean, _ = kalman_update(ht.zeros((4,)), ht.eye(4), ht.eye(2, 4), ht.ones((2,)), 1.0)
    assert mean.tolist() == [0.5, 0.5, 0, 0]
    assert viterbi(ht.eye(4, 5), ht.zeros((5, 5))).tolist() == [0, 1, 2, 3]


if __name__ == "__main__":
    main()
