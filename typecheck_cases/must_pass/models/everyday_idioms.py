"""Short pieces of everyday tensor code, each leaning on a different part of Python."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, Protocol

import numpy as np
from jaxtyping import Bool, Float, Float16, Float32, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

BINS = 6
KERNEL = (3, 5)
Vector = Float[Tensor, " d"]
Rows = Float[Tensor, "n d"]
Scalar = Float[Tensor, ""]


def masked_mean(x: Float[Tensor, "b t d"], lengths: Int[Tensor, " b"]) -> Float[Tensor, "b d"]:
    mask = ht.arange(x.shape[1]) < lengths[:, None]
    return (x * mask[..., None]).sum(1) / lengths[:, None].astype(x.dtype)


def accuracy(logits: Float[Tensor, "n k"], labels: Int[Tensor, " n"]) -> float:
    return (logits.argmax(-1) == labels).mean().item()


def top_accuracy(logits: Float[Tensor, "n k"], labels: Int[Tensor, " n"]) -> Scalar:
    _, best = ht.topk(logits, 2)
    return (best == labels[:, None]).any(axis=1).mean()


def confusion(guess: Int[Tensor, " n"], truth: Int[Tensor, " n"]) -> Float[Tensor, "6 6"]:
    return nn.one_hot(truth % BINS, BINS).T @ nn.one_hot(guess % BINS, BINS)


def regression(x: Rows, w: Float[Tensor, "d 1"], y: Float[Tensor, " n"]) -> Scalar:
    return nn.mse_loss((x @ w).squeeze(-1), y)


def descend(x: Rows, w: Float[Tensor, "d 1"], y: Float[Tensor, " n"]) -> Float[Tensor, "d 1"]:
    for _ in range(2):
        gradient = ht.grad(lambda v: regression(x, v, y))(w)
        w = w - 0.1 * gradient
    return w


def covariance(x: Rows) -> Float[Tensor, "d d"]:
    centered = x - x.mean(axis=0)
    return centered.T @ centered / (len(x) - 1)


def gram(features: Float[Tensor, "b c h w"]) -> Float[Tensor, "b c c"]:
    flat = features.reshape(*features.shape[:2], -1)
    return flat @ flat.mT / math.prod(features.shape[1:])


def standardize(images: Float[Tensor, "b 3 h w"]) -> Float[Tensor, "b 3 h w"]:
    mean = ht.asarray([0.485, 0.456, 0.406]).reshape(1, 3, 1, 1)
    return (images - mean) / ht.asarray([[[0.229]], [[0.224]], [[0.225]]])


def total_variation(image: Float[Tensor, "c h w"]) -> Scalar:
    down, across = image[:, 1:] - image[:, :-1], image[..., 1:] - image[..., :-1]
    return (down[..., :-1] ** 2 + across[:, :-1] ** 2).sum()


def laplacian(u: Float[Tensor, "h w"]) -> Float[Tensor, "h-2 w-2"]:
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def homogeneous(points: Float[Tensor, "n 3"], camera: Float[Tensor, "3 4"]) -> Float[Tensor, "n 2"]:
    projected = ht.concat([points, ht.ones((len(points), 1))], axis=1) @ camera.T
    return projected[:, :2] / projected[:, 2:]


def quaternion_axis(q: Float[Tensor, "*batch 4"]) -> Float[Tensor, "*batch 3"]:
    w, x, y, z = (q[..., i] for i in range(4))
    return ht.stack([x * z + w * y, y * z - w * x, 0.5 - x * x - y * y], axis=-1)


def frames(signal: Float[Tensor, " t"], size: int) -> Float[Tensor, "t-size+1 size"]:
    starts = ht.arange(len(signal) - size + 1)
    return signal[starts[:, None] + ht.arange(size)]


def alibi(heads: int, t: int) -> Float[Tensor, "heads t t"]:
    slopes = 2.0 ** -ht.linspace(1.0, 8.0, heads)
    gaps = ht.abs(ht.arange(t)[:, None] - ht.arange(t))
    return -slopes[:, None, None] * gaps.astype(ht.float32)


def nucleus(logits: Float[Tensor, "b v"], p: float) -> Float[Tensor, "b v"]:
    ordered = ht.sort(logits, axis=-1, descending=True)
    is_kept = ht.cumsum(nn.softmax(ordered), axis=-1) - nn.softmax(ordered) < p
    threshold = ht.where(is_kept, ordered, math.inf).min(axis=-1, keepdims=True)
    return ht.where(logits < threshold, -math.inf, logits)


def repeat_kv(x: Float[Tensor, "b h t e"], n: int) -> Float[Tensor, "b h*n t e"]:
    b, h, t, e = x.shape
    if n == 1:
        return x
    return ht.broadcast_to(x[:, :, None], (b, h, n, t, e)).reshape(b, h * n, t, e)


def drop_path(x: Float[Tensor, "b *rest"], keep: float) -> Float[Tensor, "b *rest"]:
    shape = (x.shape[0],) + (1,) * (x.ndim - 1)
    return x * (ht.random.uniform(shape) < keep) / keep


def pooled(x: Float[Tensor, "b t d"], how: Literal["mean", "max", "last"]) -> Float[Tensor, "b d"]:
    match how:
        case "mean":
            return x.mean(1)
        case "max":
            return x.max(1)
        case _:
            return x[:, -1]


def batched(x: Float[Tensor, "*lead d"], w: Float[Tensor, "d k"]) -> Float[Tensor, "*lead k"]:
    *lead, d = x.shape
    return (x.reshape(-1, d) @ w).reshape(*lead, w.shape[1])


def minibatches(x: Rows, y: Int[Tensor, " n"]) -> Iterator[tuple[Float[Tensor, "_ d"], Tensor]]:
    order = ht.random.permutation(len(x))
    for start in range(0, len(x), 2):
        chosen = order[start : start + 2]
        yield x[chosen], y[chosen]


def ensemble(x: Rows, weights: Sequence[Float[Tensor, "d k"]]) -> Float[Tensor, "n k"]:
    return functools.reduce(ht.add, [nn.softmax(x @ w) for w in weights]) / len(weights)


def penalty(x: Rows, weights: dict[str, Float[Tensor, "d k"]]) -> Float[Tensor, " n"]:
    return sum(((x @ w).sum(-1) for w in weights.values()), ht.zeros((len(x),)))


def widest(x: Rows, w: Float[Tensor, "d k"]) -> Float[Tensor, "n d"]:
    if (scores := x @ w).max() > 1e9:
        raise OverflowError
    try:
        return scores @ w.T
    except MemoryError:
        return x


def mixed_precision(x: Float32[Tensor, "n d"], w: Float16[Tensor, "d k"]) -> Float32[Tensor, "n k"]:
    hidden = nn.gelu(x.astype(ht.float16) @ w)
    return nn.softmax(hidden.astype(ht.float32)) + ht.zeros((w.shape[-1],))


def fill(x: Float[Tensor, "b t d"], where: Bool[Tensor, "b t"], token: Vector) -> Tensor:
    x = x + 0
    x[where] = token
    return x


def interleave(a: Rows, b: Rows) -> Float[Tensor, "n 2*d"]:
    out = ht.zeros((a.shape[0], 2 * a.shape[1]))
    out[:, 0::2] = a
    out[:, 1::2] = b
    return out


def from_numpy(n: int) -> Float[Tensor, "n 2"]:
    data = ht.asarray(np.arange(3.0 * n).reshape(n, 3)).expect("n 3")
    return data @ ht.ones((3, 2))


@ht.jit
def affine(x: Rows, w: Float[Tensor, "d k"], b: Float[Tensor, " k"]) -> Float[Tensor, "n k"]:
    return x @ w + b


def twice(x: Rows, w: Float[Tensor, "d k"]) -> Rows:
    return affine(affine(x, w, w[0]), w.T, x[0])


def integrate(f: Callable[[Rows], Rows], x: Rows) -> Rows:
    for start, stop in itertools.pairwise([0.0, 0.5, 1.0]):
        x = x + (stop - start) * f(x)
    return x


class Scorer(Protocol):
    def __call__(self, x: Rows, /) -> Float[Tensor, " n"]: ...


def best_row(score: Scorer, x: Rows) -> Vector:
    return x[score(x).argmax()]


class LowRank(nn.Linear):
    def __init__(self, in_features: int, out_features: int, rank: int) -> None:
        super().__init__(in_features, out_features)
        self.a = ht.random.normal((rank, in_features))
        self.b = ht.zeros((out_features, rank))

    def __call__(self, x: Float[Tensor, "*n in_features"]) -> Float[Tensor, "*n out_features"]:
        return super().__call__(x) + x @ self.a.T @ self.b.T

    def merge(self) -> None:
        self.weight += self.b @ self.a


class CausalConv(nn.Module):
    def __init__(self, c: int, k: int, dilation: int) -> None:
        self.left = (k - 1) * dilation
        self.conv = nn.Conv1d(c, 2 * c, k, dilation=dilation)

    def __call__(self, x: Float[Tensor, "b c t"]) -> Float[Tensor, "b c t"]:
        y = self.conv(ht.pad(x, [(0, 0), (0, 0), (self.left, 0)]))
        signal, gate = ht.split(y, 2, axis=1)
        return x + ht.tanh(signal) * nn.sigmoid(gate)


class Inception(nn.Module):
    def __init__(self, c: int, each: int) -> None:
        self.branches = [nn.Conv2d(c, each, k, padding=k // 2) for k in (1, 3, 5)]
        self.mix = nn.Conv2d(3 * each, c, KERNEL, padding=(1, 2))

    def __call__(self, x: Float[Tensor, "b c h w"]) -> Float[Tensor, "b c h w"]:
        return self.mix(ht.concat([branch(x) for branch in self.branches], axis=1))


class Probe(nn.Module):
    def __init__(self, d: int, head: Annotated[nn.Linear, "d 10"]) -> None:
        self.head = head
        self.norm = self._make_norm(d)

    @staticmethod
    def _make_norm(width: int) -> Annotated[nn.LayerNorm, "width"]:
        return nn.LayerNorm(width)

    @property
    def prototypes(self) -> Float[Tensor, "10 d"]:
        return nn.normalize(self.head.weight)

    def __call__(self, x: Rows) -> Float[Tensor, "n 10"]:
        return self.head(self.norm(x)) + x @ self.prototypes.T


@dataclass
class Factorization(nn.Module):
    users: int
    items: int
    rank: int = 3

    def __post_init__(self) -> None:
        self.user = nn.Embedding(self.users, self.rank)
        self.item = nn.Embedding(self.items, self.rank)

    def __call__(self, who: Int[Tensor, " n"]) -> Float[Tensor, "n items"]:
        return self.user(who) @ self.item.weight.T


def train(model: Probe, x: Float[Tensor, "n 4"], y: Int[Tensor, " n"]) -> None:
    optimizer = ht.optim.Adam(1e-2)

    def loss(model: Probe) -> Scalar:
        return nn.cross_entropy(model(x), y)

    for _ in range(2):
        optimizer.step(model, ht.grad(loss)(model))


def main() -> None:
    x, w = ht.random.normal((5, 4)), ht.random.normal((4, 3))
    tokens, images = ht.random.normal((2, 7, 4)), ht.random.normal((2, 3, 6, 8))
    labels = ht.asarray([0, 1, 2, 1, 0])
    results = [
        masked_mean(tokens, ht.asarray([7, 3])),
        top_accuracy(x, labels) + accuracy(x, labels) + confusion(labels, labels),
        covariance(x) @ descend(x, w[:, :1], x[:, 0]),
        gram(standardize(images)) + total_variation(images[0]),
        laplacian(images[0, 0]),
        homogeneous(quaternion_axis(x), w.T) + from_numpy(5),
        frames(x[:, 0], 2) @ alibi(3, 2),
        nucleus(x, 0.5) + drop_path(x, 0.9),
        repeat_kv(images, 2),
        batched(pooled(tokens, "max"), w),
        *(rows @ w for rows, _ in minibatches(x, labels)),
        ensemble(x, [w, w]).T * penalty(x, {"w": w}),
        mixed_precision(widest(x, w), w.astype(ht.float16)),
        fill(tokens, tokens[..., 0] > 0, x[0]),
        interleave(twice(x, w), integrate(nn.relu, x)),
        best_row(lambda rows: rows.sum(1), x),
        LowRank(4, 6, rank=2)(x),
        CausalConv(7, k=3, dilation=2)(tokens),
        Inception(3, each=2)(images),
        Factorization(users=3, items=9)(labels),
    ]
    ht.eval(*results)
    train(Probe(4, nn.Linear(4, 10)), x, labels)


if __name__ == "__main__":
    main()
