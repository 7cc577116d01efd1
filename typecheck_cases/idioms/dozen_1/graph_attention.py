"""Graph attention over an edge list and over a dense matrix, with a record for the graph."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


class Graph(NamedTuple):
    x: Float[Tensor, "nodes features"]
    edge_index: Int[Tensor, "2 edges"]
    y: Int[Tensor, " nodes"]
    train_mask: Bool[Tensor, " nodes"]

    @property
    def num_nodes(self) -> int:
        return self.x.shape[0]


def add_self_loops(edge_index: Int[Tensor, "2 E"], num_nodes: int) -> Int[Tensor, "2 E_out"]:
    loops = ht.tile(ht.arange(num_nodes)[None], (2, 1))
    return ht.concat([edge_index, loops], axis=1)


def scatter_sum(
    src: Float[Tensor, "E *rest"], index: Int[Tensor, " E"], dim_size: int
) -> Float[Tensor, "N *rest"]:
    size = list(src.shape)
    size[0] = dim_size
    return ht.index_add(ht.zeros(size, dtype=src.dtype), index, src)


def edge_softmax(
    scores: Float[Tensor, "E H"], index: Int[Tensor, " E"], num_nodes: int
) -> Float[Tensor, "E H"]:
    out = ht.exp(scores - ht.stop_gradient(scores.max()))
    return out / (scatter_sum(out, index, num_nodes)[index] + 1e-16)


def to_dense_adj(edge_index: Int[Tensor, "2 E"], num_nodes: int) -> Bool[Tensor, "N N"]:
    adj = ht.zeros((num_nodes, num_nodes))
    adj[edge_index[1], edge_index[0]] = 1.0
    return adj > 0


class GATConv(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, heads: int = 1, concat: bool = True):
        super().__init__()
        self.heads, self.out_channels, self.concat = heads, out_channels, concat
        self.lin = nn.Linear(in_channels, heads * out_channels, bias=False)
        self.att_src = ht.random.normal((1, heads, out_channels), std=0.1)
        self.att_dst = ht.random.normal((1, heads, out_channels), std=0.1)
        if concat:
            self.bias = ht.zeros(heads * out_channels)
        else:
            self.bias = ht.zeros(out_channels)

    def __call__(
        self, x: Float[Tensor, "N F_in"], edge_index: Int[Tensor, "2 E"]
    ) -> Float[Tensor, "N F_out"]:
        H, C = self.heads, self.out_channels
        x = self.lin(x).reshape(-1, H, C)
        src, dst = add_self_loops(edge_index, len(x))
        alpha = (x * self.att_src).sum(axis=-1)[src] + (x * self.att_dst).sum(-1)[dst]
        alpha = edge_softmax(nn.leaky_relu(alpha, 0.2), dst, x.shape[0])
        out = scatter_sum(ht.expand_dims(alpha, -1) * x[src], dst, dim_size=x.shape[0])
        out = out.reshape(-1, H * C) if self.concat else out.mean(axis=1)
        return out + self.bias


class DenseGATLayer(nn.Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.out_features = out_features
        self.W = ht.random.normal((in_features, out_features), std=0.3)
        self.a = ht.random.normal((2 * out_features, 1), std=0.3)

    def __call__(self, h, adj):
        Wh = h @ self.W
        N = Wh.shape[0]
        pairs = ht.concat([ht.repeat(Wh, N, axis=0), ht.tile(Wh, (N, 1))], axis=1)
        e = nn.leaky_relu((pairs.reshape(N, N, 2 * self.out_features) @ self.a).squeeze(2), 0.2)
        attention = nn.softmax(ht.where(adj, e, -9e15 * ht.ones_like(e)), axis=1)
        return nn.elu(attention @ Wh)


class GAT(nn.Module):
    def __init__(self, nfeat: int, nhid: int, nclass: int, nheads: int):
        super().__init__()
        self.dense = [DenseGATLayer(nfeat, nhid) for _ in range(nheads)]
        self.conv1 = GATConv(nhid * nheads, nhid, heads=nheads)
        self.conv2 = GATConv(nhid * nheads, nclass, heads=2, concat=False)

    def __call__(self, data: Graph) -> Float[Tensor, "nodes nclass"]:
        x, edge_index = data.x, data.edge_index
        adj = to_dense_adj(add_self_loops(edge_index, data.num_nodes), data.num_nodes)
        x = ht.concat([att(x, adj) for att in self.dense], axis=1)
        x = nn.dropout(nn.elu(self.conv1(x, edge_index)), p=0.1, training=self.training)
        return self.conv2(x, edge_index)


def masked_loss(model: GAT, data: Graph) -> Float[Tensor, ""]:
    return nn.cross_entropy(model(data)[data.train_mask], data.y[data.train_mask])


def main():
    rng = np.random.default_rng(3)
    edges = [(0, 1), (1, 2), (2, 0), (3, 4), (4, 5), (6, 7), (8, 9), (9, 10), (10, 3)]
    edge_index = ht.asarray(edges).T
    data = Graph(
        x=ht.asarray(rng.normal(size=(11, 13))),
        edge_index=ht.concat([edge_index, ht.flip(edge_index, 0)], axis=1),
        y=ht.asarray(rng.integers(0, 4, size=11)),
        train_mask=ht.arange(11) < 7,
    )
    model = GAT(nfeat=data.x.shape[1], nhid=5, nclass=4, nheads=3)
    loss, grads = ht.value_and_grad(masked_loss)(model, data)
    ht.optim.Adam(0.005).step(model, grads)
    correct = (model.eval()(data).argmax(axis=1) == data.y)[~data.train_mask]
    print(float(loss), int(correct.sum()) / len(correct))


if __name__ == "__main__":
    main()
