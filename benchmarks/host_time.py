"""The host time of a jitted call for each kernel, and of building a graph for each operation.

Run `python benchmarks/host_time.py`. The tensors are tiny, and only the calling thread's CPU time
counts, so the device's work is left out. The cost per kernel is what a call takes beyond a bare
submit through wgpu.
"""

import time
from collections.abc import Callable

import hesper_typed as ht
from hesper_typed import Tensor, gpu, nn

WIDTH = 16
CALLS = 200


class Block(nn.Module):
    def __init__(self) -> None:
        self.norms = [nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)]
        self.attention = nn.MultiHeadAttention(WIDTH, 2)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.gelu, nn.Linear(4 * WIDTH, WIDTH))

    def __call__(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.norms[0](x), causal=True)
        return x + self.mlp(self.norms[1](x))


def microseconds(call: Callable[[], object], calls: int = CALLS) -> float:
    """The median over `calls`, each made while the device is idle."""
    times = []
    for _ in range(calls):
        started = time.thread_time()
        call()
        times.append(time.thread_time() - started)
        gpu.device().queue.on_submitted_work_done_sync()
    return sorted(times)[calls // 2] * 1e6


def bare_submit() -> None:
    encoder = gpu.device().create_command_encoder()
    encoder.begin_compute_pass().end()
    gpu.device().queue.submit([encoder.finish()])


def report(name: str, call: Callable[[], object]) -> None:
    for _ in range(4):
        call()
    before = ht.stats().dispatches
    call()
    kernels = ht.stats().dispatches - before
    submit, total = microseconds(bare_submit), microseconds(call)
    each = (total - submit) / kernels
    print(f"{name:24}{kernels:8}{total:10.0f}{submit:10.0f}{each:12.1f}")


def transformer(blocks: int) -> None:
    model = nn.Sequential(*(Block() for _ in range(blocks)))
    x, optimizer = ht.random.normal((1, 4, WIDTH)), ht.optim.AdamW(1e-3)

    @ht.jit
    def train() -> Tensor:
        loss, grads = ht.value_and_grad(lambda m: (m(x) ** 2).mean())(model)
        optimizer.step(model, grads)
        return loss

    report(f"{blocks} blocks, forward", ht.jit(lambda: model(x)))
    report(f"{blocks} blocks, training", train)


def chain(length: int) -> Tensor:
    x = ht.ones((WIDTH,))
    for _ in range(length):
        x = x + 1.0
    return x


def main() -> None:
    print(f"{ht.device()}; times in µs")
    print(f"{'jitted call':24}{'kernels':>8}{'call':>10}{'submit':>10}{'per kernel':>12}")
    x = ht.random.normal((WIDTH,))
    report("one addition", ht.jit(lambda: x + 1.0))
    for blocks in (2, 12):
        transformer(blocks)
    for length in (1_000, 10_000, 100_000):
        each = microseconds(lambda length=length: chain(length), 3) / length
        print(f"building a graph of {length:,} operations: {each:.1f} for each")


if __name__ == "__main__":
    main()
