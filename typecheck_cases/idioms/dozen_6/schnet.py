"""A SchNet-like network for molecular energies and forces, in the habits of PyTorch Geometric."""

from dataclasses import dataclass
from math import log
from math import pi as PI

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

Adj = Int[Tensor, "2 num_edges"]


@dataclass
class Batch:
    z: Int[Tensor, "num_nodes"]
    pos: Float[Tensor, "num_nodes 3"]
    batch: Int[Tensor, "num_nodes"]
    y: Float[Tensor, "num_graphs"]
    force: Float[Tensor, "num_nodes 3"]


def scatter(
    src: Float[Tensor, "n *feat"],
    index: Int[Tensor, "n"],
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Float[Tensor, "dim_size *feat"]:
    if dim_size is None:
        dim_size = int(index.max()) + 1
    size = list(src.shape)
    size[0] = dim_size
    out = ht.index_add(ht.zeros(size, dtype=src.dtype), index, src)
    if reduce == "mean":
        count = ht.clip(ht.index_add(ht.zeros(dim_size), index, 1.0), min=1)
        out = out / count.reshape((-1,) + (1,) * (src.ndim - 1))
    return out


def radius_graph(pos: Float[Tensor, "N 3"], r: float, batch: Int[Tensor, "N"]) -> Adj:
    dist2 = ((pos[:, None] - pos[None]) ** 2).sum(-1)
    mask = (dist2 < r * r) & (batch.reshape(-1, 1) == batch.reshape(1, -1))
    mask &= ~ht.eye(pos.shape[0], dtype=ht.bool)
    return ht.stack(ht.nonzero(mask), axis=0)


class ShiftedSoftplus(nn.Module):
    def __call__(self, x: Tensor) -> Tensor:
        return nn.softplus(x) - log(2.0)


class GaussianSmearing(nn.Module):
    def __init__(self, start: float = 0.0, stop: float = 5.0, num_gaussians: int = 50):
        super().__init__()
        self._offset = ht.linspace(start, stop, num_gaussians)
        self.coeff = -0.5 / (self._offset[1] - self._offset[0]).item() ** 2

    def __call__(self, dist: Float[Tensor, "E"]) -> Float[Tensor, "E num_gaussians"]:
        dist = dist.reshape(-1, 1) - self._offset.reshape(1, -1)
        return ht.exp(self.coeff * ht.pow(dist, 2))


class MessagePassing(nn.Module):
    def propagate(self, edge_index: Adj, x: Float[Tensor, "N F"], **kwargs) -> Float[Tensor, "N F"]:
        out = self.message(x[edge_index[0]], **kwargs)
        return scatter(out, edge_index[1], dim_size=x.shape[0])

    def message(self, x_j: Tensor, *args, **kwargs) -> Tensor:
        return x_j


class CFConv(MessagePassing):
    def __init__(self, channels: int, num_filters: int, net: nn.Sequential, cutoff: float):
        super().__init__()
        self.lin1 = nn.Linear(channels, num_filters, bias=False)
        self.lin2 = nn.Linear(num_filters, channels)
        self.net = net
        self.cutoff = cutoff

    def __call__(
        self,
        x: Float[Tensor, "num_nodes channels"],
        edge_index: Adj,
        edge_weight: Float[Tensor, "num_edges"],
        edge_attr: Float[Tensor, "num_edges num_gaussians"],
    ) -> Float[Tensor, "num_nodes channels"]:
        C = 0.5 * (ht.cos(edge_weight * PI / self.cutoff) + 1.0)
        W = self.net(edge_attr) * C.reshape(-1, 1)
        return self.lin2(self.propagate(edge_index, x=self.lin1(x), W=W))

    def message(self, x_j: Float[Tensor, "E F"], W: Float[Tensor, "E F"]) -> Float[Tensor, "E F"]:
        return x_j * W


class SchNet(nn.Module):
    def __init__(self, hidden_channels: int, num_filters: int, num_gaussians: int, cutoff: float):
        super().__init__()
        self.cutoff = cutoff
        self.act = ShiftedSoftplus()
        self.embedding = nn.Embedding(100, hidden_channels, padding_idx=0)
        self.distance_expansion = GaussianSmearing(0.0, cutoff, num_gaussians)
        self.convs, self.lins = [], []
        for _ in range(2):
            mlp = nn.Sequential(
                nn.Linear(num_gaussians, num_filters), self.act, nn.Linear(num_filters, num_filters)
            )
            self.convs.append(CFConv(hidden_channels, num_filters, mlp, cutoff))
            self.lins.append(nn.Linear(hidden_channels, hidden_channels))
        self.lin1 = nn.Linear(hidden_channels, hidden_channels // 2)
        self.lin2 = nn.Linear(hidden_channels // 2, 1)

    def __call__(
        self, z: Int[Tensor, "N"], pos: Float[Tensor, "N 3"], batch: Int[Tensor, "N"] | None = None
    ) -> Float[Tensor, "num_graphs 1"]:
        batch = ht.zeros_like(z) if batch is None else batch
        row, col = edge_index = radius_graph(pos, r=self.cutoff, batch=batch)
        edge_weight = ht.sqrt(ht.square(pos[row] - pos[col]).sum(axis=-1))
        edge_attr = self.distance_expansion(edge_weight)
        h = self.embedding(z)
        for conv, lin in zip(self.convs, self.lins, strict=True):
            h = h + lin(self.act(conv(h, edge_index, edge_weight, edge_attr)))
        return scatter(self.lin2(self.act(self.lin1(h))), batch)


def loss_fn(model: SchNet, data: Batch) -> Float[Tensor, ""]:
    energy = model(data.z, data.pos, data.batch)
    force = -ht.grad(lambda pos: model(data.z, pos, data.batch).sum())(data.pos)
    return nn.l1_loss(energy.reshape(-1), data.y) + 10 * nn.mse_loss(force, data.force)


def main() -> None:
    ht.random.seed(0)
    batch = ht.repeat(ht.arange(4), [5, 2, 7, 3])
    z, pos = ht.random.randint(1, 10, (17,)), ht.random.normal((17, 3))
    data = Batch(z, pos, batch, y=ht.random.normal((4,)), force=ht.random.normal((17, 3)))
    model = SchNet(hidden_channels=13, num_filters=11, num_gaussians=9, cutoff=2.5)
    loss, grads = ht.value_and_grad(loss_fn)(model, data)
    ht.optim.Adam(1e-3).step(model, grads)
    assert ht.allclose(model(z[:5], pos[:5] + 1.0), model(z, pos, batch)[:1], atol=1e-4)
    print(f"Loss: {loss.item():.4f}")


if __name__ == "__main__":
    main()
