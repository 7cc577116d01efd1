"""What `vmap` costs in kernels, and what `remat` saves in memory. It counts plans and runs nothing.

python -m benchmarks.transforms
"""

from collections.abc import Callable

import hesper_typed as ht
from hesper_typed import Tensor, nn, optim, runtime
from hesper_typed.profiling.trace import record
from hesper_typed.runtime.planning import lower_for
from hesper_typed.tensor.handle import node_of

HEADS = 4


class Block(nn.Module):
    def __init__(self, d: int) -> None:
        self.first_norm, self.second_norm = nn.LayerNorm(d), nn.LayerNorm(d)
        self.qkv, self.out = nn.Linear(d, 3 * d), nn.Linear(d, d)
        self.up, self.down = nn.Linear(d, 4 * d), nn.Linear(4 * d, d)

    def __call__(self, x: Tensor) -> Tensor:
        b, t, d = x.shape
        heads = self.qkv(self.first_norm(x)).reshape(b, t, 3, HEADS, d // HEADS)
        q, k, v = heads.transpose(2, 0, 3, 1, 4)
        mixed = nn.attention(q, k, v, causal=True).transpose(0, 2, 1, 3)
        x = x + self.out(mixed.reshape(b, t, d))
        return x + self.down(nn.dropout(nn.gelu(self.up(self.second_norm(x))), 0.1))


def loss(model: nn.Sequential, x: Tensor, label: Tensor) -> Tensor:
    return nn.cross_entropy(model(x[None]), label[None])


def count_kernels(name: str, model: nn.Sequential, x: Tensor, labels: Tensor) -> None:
    one = ht.trace(ht.grad(loss), model, x[0], labels[0])
    many = ht.trace(ht.vmap(ht.grad(loss), (None, 0, 0)), model, x, labels)
    print(f"{name}: {len(one.kernels)} kernels for one gradient, {len(many.kernels)} for {len(x)}")


def count_bytes(name: str, depth: int, wrap: Callable[[Block], Block]) -> None:
    model, optimizer = nn.Sequential(*(wrap(Block(128)) for _ in range(depth))), optim.SGD(0.1)

    def step(x: Tensor) -> Tensor:
        value, gradients = ht.value_and_grad(lambda m: (m(x) ** 2).mean())(model)
        optimizer.step(model, gradients)
        return value

    x = ht.zeros((8, 256, 128))
    graph, _ = record(step, (x,), {}, lambda _: node_of(x))
    executable, inputs, _ = lower_for(graph.outputs, runtime.target())
    nbytes = sum(executable.buffers[len(inputs) :])
    flops = sum(launch.cost.flops for launch in executable.launches)
    print(f"{depth} blocks, {name}: {nbytes / 2**20:.0f} MiB, {flops / 1e9:.0f} GFLOP")


def main() -> None:
    labels, tokens = ht.zeros(64, dtype=ht.int32), ht.zeros((64, 16), dtype=ht.int32)
    mlp = nn.Sequential(nn.Linear(7, 13), nn.LayerNorm(13), nn.gelu, nn.Linear(13, 3))
    count_kernels("MLP", mlp, ht.zeros((64, 7)), labels)
    convolutions = (nn.Conv2d(1, 8, 3), nn.relu, nn.Conv2d(8, 16, 3), nn.relu)
    cnn = nn.Sequential(*convolutions, lambda x: x.reshape(1, -1), nn.Linear(16 * 24 * 24, 10))
    count_kernels("CNN", cnn, ht.zeros((64, 1, 28, 28)), labels)
    transformer = nn.Sequential(nn.Embedding(100, 32), Block(32), Block(32), nn.Linear(32, 100))
    count_kernels("Transformer", transformer, tokens, tokens)
    for depth in (12, 24):
        count_bytes("plain", depth, lambda block: block)
        count_bytes("remat", depth, ht.remat)


if __name__ == "__main__":
    main()
