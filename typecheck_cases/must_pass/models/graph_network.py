"""Graph convolution, graph attention over an edge list, and pooling of several graphs."""

from dataclasses import dataclass

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


@dataclass(frozen=True)
class Graphs:
    features: Float[Tensor, "nodes features"]
    edges: Int[Tensor, "2 edges"]
    membership: Int[Tensor, " nodes"]
    count: int


def segment_sum(
    values: Float[Tensor, "n *rest"], segments: Int[Tensor, " n"], count: int
) -> Float[Tensor, "count *rest"]:
    return ht.index_add(ht.zeros((count, *values.shape[1:])), segments, values)


def normalized_adjacency(edges: Int[Tensor, "2 e"], n: int) -> Float[Tensor, "n n"]:
    adjacency = ht.eye(n)
    adjacency[edges[0], edges[1]] = 1.0
    scale = adjacency.sum(axis=1) ** -0.5
    return scale[:, None] * adjacency * scale[None, :]


class GraphConvolution(nn.Module):
    def __init__(self, d_in: int, d_out: int) -> None:
        self.weight = ht.random.normal((d_in, d_out)) / d_in**0.5
        self.bias = ht.zeros((d_out,))

    def __call__(
        self, x: Float[Tensor, "n d_in"], adjacency: Float[Tensor, "n n"]
    ) -> Float[Tensor, "n d_out"]:
        return adjacency @ (x @ self.weight) + self.bias


class GraphAttention(nn.Module):
    def __init__(self, d_in: int, d_head: int, heads: int) -> None:
        self.heads, self.d_head = heads, d_head
        self.project = nn.Linear(d_in, heads * d_head, bias=False)
        self.score = ht.random.normal((heads, 2 * d_head))

    def __call__(
        self, x: Float[Tensor, "n d_in"], edges: Int[Tensor, "2 e"]
    ) -> Float[Tensor, "n heads*d_head"]:
        n = len(x)
        source, target = edges
        h = self.project(x).reshape(n, self.heads, self.d_head)
        pairs = ht.concat([h[source], h[target]], axis=-1)
        logits = nn.leaky_relu((pairs * self.score).sum(-1), 0.2)
        weights = ht.exp(logits - logits.max())
        weights = weights / segment_sum(weights, target, n)[target]
        messages = h[source] * weights[..., None]
        return segment_sum(messages, target, n).reshape(n, -1)


class Classifier(nn.Module):
    def __init__(self, features: int, hidden: int, classes: int, heads: int = 2) -> None:
        self.convolution = GraphConvolution(features, hidden)
        self.attention = GraphAttention(hidden, hidden, heads)
        self.readout = nn.Linear(hidden * heads + hidden, classes)

    def __call__(self, graphs: Graphs) -> Float[Tensor, "graphs classes"]:
        adjacency = normalized_adjacency(graphs.edges, graphs.features.shape[0])
        first = nn.relu(self.convolution(graphs.features, adjacency))
        second = nn.elu(self.attention(first, graphs.edges))
        x = ht.concat([first, second], axis=1)
        totals = segment_sum(x, graphs.membership, graphs.count)
        sizes = segment_sum(ht.ones((len(x), 1)), graphs.membership, graphs.count)
        return self.readout(totals / sizes)


def main() -> None:
    edges = ht.asarray([[0, 1, 2, 3, 4, 1], [1, 2, 0, 4, 3, 0]])
    graphs = Graphs(ht.random.normal((5, 3)), edges, ht.asarray([0, 0, 0, 1, 1]), count=2)
    logits = Classifier(features=3, hidden=4, classes=7)(graphs)
    assert nn.cross_entropy(logits, ht.asarray([6, 0])).item() > 0


if __name__ == "__main__":
    main()
