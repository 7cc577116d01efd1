"""A neural radiance field: camera rays, positional encoding and volume rendering."""

from collections.abc import Callable
from functools import partial

import numpy as np
from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn

Points = Float[Tensor, "*batch 3"]


def camera_rays(
    height: int, width: int, focal: float, pose: Float[Tensor, "4 4"]
) -> tuple[Float[Tensor, "height width 3"], Float[Tensor, "height width 3"]]:
    columns, rows = ht.arange(width, dtype=ht.float32), ht.arange(height, dtype=ht.float32)
    i, j = ht.meshgrid(columns, rows, indexing="xy")
    local = ht.stack([(i - width / 2) / focal, (height / 2 - j) / focal, -ht.ones_like(i)], axis=-1)
    directions = ht.sum(local[..., None, :] * pose[:3, :3], axis=-1)
    return ht.broadcast_to(pose[:3, -1], directions.shape), directions


def encode(x: Points, bands: int) -> Float[Tensor, "*batch 3+6*bands"]:
    parts = [x]
    for band in range(bands):
        for wave in (ht.sin, ht.cos):
            parts.append(wave(2.0**band * x))
    return ht.concat(parts, axis=-1)


class Field(nn.Module):
    def __init__(self, bands: int = 2, width: int = 8, depth: int = 3, skip: int = 1) -> None:
        self.encode = partial(encode, bands=bands)
        self.skip = skip
        inputs = 3 + 6 * bands
        self.layers = [nn.Linear(inputs, width)] + [
            nn.Linear(width + inputs if i == skip else width, width) for i in range(depth - 1)
        ]
        self.heads = {"color": nn.Linear(width, 3), "density": nn.Linear(width, 1)}

    def __call__(self, points: Points) -> Float[Tensor, "*batch 4"]:
        h = encoded = self.encode(points)
        for i, layer in enumerate(self.layers):
            h = nn.relu(layer(h))
            if i == self.skip:
                h = ht.concat([encoded, h], axis=-1)
        color, density = self.heads["color"](h), self.heads["density"](h)
        return ht.concat([nn.sigmoid(color), nn.softplus(density)], axis=-1)


def render(
    field: Callable[[Points], Float[Tensor, "*batch 4"]],
    origins: Float[Tensor, "rays 3"],
    directions: Float[Tensor, "rays 3"],
    samples: int,
) -> dict[str, Tensor]:
    depths = ht.linspace(2.0, 6.0, samples) + ht.random.uniform((len(origins), samples)) / samples
    raw = field(origins[:, None, :] + directions[:, None, :] * depths[..., None])
    gaps = ht.concat([depths[:, 1:] - depths[:, :-1], ht.full_like(depths[:, :1], 1e3)], axis=-1)
    thickness = raw[..., 3] * gaps
    passed = ht.pad(ht.cumsum(thickness, axis=-1)[:, :-1], ((0, 0), (1, 0)))
    weights = (1 - ht.exp(-thickness)) * ht.exp(-passed)
    color: Float[Tensor, "rays 3"] = (weights[..., None] * raw[..., :3]).sum(axis=-2)
    return {"color": color, "depth": (weights * depths).sum(axis=-1), "weights": weights}


def main() -> None:
    pose = ht.asarray(np.eye(4)).expect("4 4")
    origins, directions = (rays.reshape(-1, 3) for rays in camera_rays(2, 5, 3.0, pose))
    result = render(Field(), origins, directions, samples=6)
    assert result["color"].reshape(2, 5, 3).max().item() <= 1
    assert ht.allclose(result["weights"].sum(axis=1), ht.ones((10,)), atol=1e-4)


if __name__ == "__main__":
    main()
