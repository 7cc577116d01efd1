"""PointNet with edge convolutions, a coupling flow, capsule routing and a ConvNeXt block."""

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


def neighbours(points: Float[Tensor, "b n c"], k: int) -> Int[Tensor, "b n k"]:
    squares = (points**2).sum(-1, keepdims=True)
    return ht.topk(2 * points @ points.mT - squares - squares.mT, k)[1]


def gather(points: Float[Tensor, "b n c"], index: Int[Tensor, "b m k"]) -> Float[Tensor, "b m k c"]:
    return points[ht.arange(len(points))[:, None, None], index]


class Alignment(nn.Module):
    def __init__(self, c: int) -> None:
        self.c = c
        self.conv = nn.Conv1d(c, 8, 1)
        self.fc = nn.Linear(8, c * c)

    def __call__(self, x: Float[Tensor, "b n c"]) -> Float[Tensor, "b c c"]:
        pooled = nn.relu(self.conv(x.mT)).max(axis=2)
        return self.fc(pooled).reshape(-1, self.c, self.c) + ht.eye(self.c)


class PointNet(nn.Module):
    def __init__(self, parts: int, k: int = 4, normals: bool = False) -> None:
        channels = 6 if normals else 3
        self.k = k
        self.align = Alignment(3)
        self.edge = nn.Linear(2 * channels, 10)
        self.head = nn.Linear(20, parts)

    def __call__(self, cloud: Float[Tensor, "b n channels"]) -> Float[Tensor, "b n parts"]:
        xyz = cloud[..., :3] @ self.align(cloud[..., :3])
        x = ht.concat([xyz, cloud[..., 3:]], axis=-1) if cloud.shape[-1] > 3 else xyz
        near = gather(x, neighbours(xyz, self.k))
        center = ht.broadcast_to(x[:, :, None], near.shape)
        local = self.edge(ht.concat([near - center, center], axis=3)).max(axis=2)
        overall = ht.tile(local.max(axis=1, keepdims=True), (1, cloud.shape[1], 1))
        return self.head(ht.concat([local, overall], axis=-1))


class Coupling(nn.Module):
    def __init__(self, d: int, flip: bool) -> None:
        self.cut, self.flip = d // 2, flip
        self.net = nn.Linear(self.cut, 2 * (d - self.cut))

    def __call__(self, x: Float[Tensor, "n d"]) -> tuple[Float[Tensor, "n d"], Float[Tensor, " n"]]:
        if self.flip:
            x = x[:, ::-1]
        fixed, moved = x[:, : self.cut], x[:, self.cut :]
        parameters = self.net(fixed)
        log_scale, shift = parameters[:, ::2], parameters[:, 1::2]
        return ht.concat([fixed, moved * ht.exp(log_scale) + shift], axis=1), log_scale.sum(1)


def log_likelihood(flows: list[Coupling], x: Float[Tensor, "n d"]) -> Float[Tensor, " n"]:
    total = ht.zeros(())
    for flow in flows:
        x, change = flow(x)
        total = total + change
    return total - 0.5 * (x * x).sum(axis=1)


def route(votes: Float[Tensor, "b i o e"], rounds: int = 3) -> Float[Tensor, "b o e"]:
    logits = ht.zeros((*votes.shape[:3], 1))
    capsules = None
    for _ in range(rounds):
        capsules = nn.normalize((nn.softmax(logits, axis=2) * votes).sum(axis=1, keepdims=True))
        logits = logits + (votes * capsules).sum(axis=-1, keepdims=True)
    assert capsules is not None
    return ht.squeeze(capsules, axis=1)


class ChannelNorm(nn.Module):
    def __init__(self, dim: int, channels_first: bool) -> None:
        self.channels_first = channels_first
        self.weight = ht.ones((dim,))

    def __call__(self, x: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
        if not self.channels_first:
            return nn.layer_norm(x, self.weight)
        return nn.layer_norm(x, axis=1) * self.weight[:, None, None]


class ConvNeXt(nn.Module):
    def __init__(self, dim: int, dims: tuple[int, int] = (4, 6)) -> None:
        self.depthwise = nn.Conv2d(dim, dim, 7, padding=3, groups=dim)
        self.norm = ChannelNorm(dim, channels_first=False)
        self.expand, self.contract = nn.Linear(dim, 4 * dim), nn.Linear(4 * dim, dim)
        self.stages = nn.Sequential()
        for narrow, wide in zip((dim, *dims[:-1]), dims, strict=True):
            self.stages.append(ChannelNorm(narrow, channels_first=True))
            self.stages.append(nn.Conv2d(narrow, wide, 2, stride=2))
        self.head = nn.Linear(dims[-1], 5)

    def __call__(self, x: Float[Tensor, "b dim h w"]) -> Float[Tensor, "b 5"]:
        y = self.norm(self.depthwise(x).transpose(0, 2, 3, 1))
        x = x + self.contract(nn.gelu(self.expand(y))).transpose(0, 3, 1, 2)
        return self.head(self.stages(x).mean(axis=(-2, -1)))


def main() -> None:
    results = [
        PointNet(parts=7)(ht.random.normal((2, 9, 3))),
        PointNet(parts=7, normals=True)(ht.random.normal((2, 9, 6))),
        log_likelihood([Coupling(5, flip=i % 2 == 1) for i in range(2)], ht.random.normal((3, 5))),
        route(ht.random.normal((2, 3, 4, 5))),
        ConvNeXt(3)(ht.random.normal((2, 3, 4, 8))),
    ]
    assert all(ht.isfinite(result).all() for result in results)


if __name__ == "__main__":
    main()
