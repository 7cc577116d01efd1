"""Message passing on dense graphs, one graph at a time with declared fields, as in Equinox."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from jaxtyping import Bool, Float

import hesper_typed as ht
from hesper_typed import Tensor, nn

Scalar = Float[Tensor, ""]


class Graph(NamedTuple):
    nodes: Float[Tensor, "nodes node_size"]
    edges: Float[Tensor, "nodes nodes edge_size"]
    adjacency: Bool[Tensor, "nodes nodes"]


class MLP(nn.Module):
    layers: tuple[nn.Linear, ...]
    activation: Callable[[Tensor], Tensor]

    def __init__(
        self,
        in_size: int,
        out_size: int,
        width_size: int,
        depth: int,
        *,
        activation: Callable[[Tensor], Tensor] = nn.silu,
    ):
        sizes = [in_size] + [width_size] * depth + [out_size]
        self.layers = tuple(nn.Linear(a, b) for a, b in pairwise(sizes))
        self.activation = activation

    def __call__(self, x: Float[Tensor, "*batch in_size"]) -> Float[Tensor, "*batch out_size"]:
        for layer in self.layers[:-1]:
            x = self.activation(layer(x))
        return self.layers[-1](x)


class MessagePassing(nn.Module):
    message: MLP
    update: MLP
    norm: nn.LayerNorm

    def __init__(self, hidden_size: int, edge_size: int, message_size: int):
        self.message = MLP(2 * hidden_size + edge_size, message_size, hidden_size, depth=1)
        self.update = MLP(hidden_size + 2 * message_size, hidden_size, hidden_size, depth=2)
        self.norm = nn.LayerNorm(hidden_size)

    def __call__(
        self,
        h: Float[Tensor, "nodes hidden_size"],
        edges: Float[Tensor, "nodes nodes edge_size"],
        adjacency: Bool[Tensor, "nodes nodes"],
    ) -> Float[Tensor, "nodes hidden_size"]:
        receivers, senders = ht.broadcast_arrays(h[:, None], h[None, :])
        messages = self.message(ht.concat([receivers, senders, edges], axis=-1))
        degree: Float[Tensor, " nodes"] = adjacency.sum(axis=1).astype(h.dtype)
        mean = ht.einsum("ij,ijm->im", adjacency.astype(h.dtype), messages) / degree[:, None]
        largest = ht.max(ht.where(adjacency[..., None], messages, -ht.inf), axis=1)
        return self.norm(h + self.update(ht.concat([h, mean, largest], axis=-1)))


class MPNN(nn.Module):
    embed: nn.Linear
    steps: list[MessagePassing]
    gate: nn.Linear
    readout: MLP

    def __init__(
        self,
        node_size: int,
        edge_size: int,
        out_size: int,
        *,
        hidden_size: int,
        message_size: int,
        num_steps: int,
    ):
        self.embed = nn.Linear(node_size, hidden_size)
        self.steps = [
            MessagePassing(hidden_size, edge_size, message_size) for _ in range(num_steps)
        ]
        self.gate = nn.Linear(hidden_size, 1)
        self.readout = MLP((num_steps + 1) * hidden_size, out_size, hidden_size, depth=1)

    def __call__(self, graph: Graph) -> Float[Tensor, " out_size"]:
        nodes, edges, adjacency = graph
        hs = [self.embed(nodes)]
        for step in self.steps:
            hs.append(step(hs[-1], edges, adjacency))
        weights = nn.softmax(self.gate(hs[-1]).squeeze(-1))
        return self.readout(weights @ ht.concat(hs, axis=-1))


def get_graph(num_nodes: int, *, node_size: int, edge_size: int) -> Graph:
    coin = ht.random.uniform((num_nodes, num_nodes)) < 0.25
    adjacency = coin | coin.T | ht.eye(num_nodes, dtype=ht.bool)
    edges = ht.random.normal((num_nodes, num_nodes, edge_size))
    return Graph(ht.random.normal((num_nodes, node_size)), edges + edges.swapaxes(0, 1), adjacency)


@ht.value_and_grad
def compute_loss(model: MPNN, graphs: list[Graph], y: Float[Tensor, "batch out_size"]) -> Scalar:
    pred_y = ht.stack([model(graph) for graph in graphs])
    return ht.mean((y - pred_y) ** 2)


def main() -> None:
    ht.random.seed(5678)
    graphs = [get_graph(n, node_size=5, edge_size=4) for n in (7, 9, 12)]
    y = ht.stack([graph.nodes.mean(axis=0)[:2] for graph in graphs])
    model = MPNN(5, 4, 2, hidden_size=11, message_size=6, num_steps=2)
    optim = ht.optim.Adam(3e-3)

    @ht.jit
    def make_step(model: MPNN, graphs: list[Graph], y: Float[Tensor, "batch out_size"]) -> Scalar:
        loss, grads = compute_loss(model, graphs, y)
        optim.step(model, grads)
        return loss

    losses = [make_step(model, graphs, y).item() for _ in range(5)]
    assert losses[-1] < losses[0]

    nodes, edges, adjacency = graphs[0]
    perm = ht.random.permutation(len(nodes))
    shuffled = Graph(nodes[perm], edges[perm][:, perm], adjacency[perm[:, None], perm])
    assert ht.allclose(model(shuffled), model(graphs[0]), atol=1e-4)


if __name__ == "__main__":
    main()
