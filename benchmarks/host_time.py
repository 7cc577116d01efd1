"""The host time of a jitted call for each kernel, and of building a graph for each operation.

The tensors are tiny, and only the calling thread's CPU time counts, so the device's work is left
out. The cost per kernel is what a call takes beyond a bare submit through wgpu.
"""

import gc
import itertools
import math
import time
from collections.abc import Callable

import hesper_typed as ht
from benchmarks.race import Settings
from benchmarks.report import Report, figure
from hesper_typed import Tensor, gpu, nn

WIDTH = 16
CALLS = 200
LENGTHS = (1_000, 10_000, 100_000)
ROUNDS = 2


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


def row(name: str, call: Callable[[], object]) -> list[str]:
    for _ in range(4):
        call()
    before = ht.stats().dispatches
    call()
    kernels = ht.stats().dispatches - before
    submit, total = microseconds(bare_submit), microseconds(call)
    return [name, str(kernels), *map(figure, (total, submit, (total - submit) / kernels))]


def transformer(blocks: int) -> list[list[str]]:
    model = nn.Sequential(*(Block() for _ in range(blocks)))
    x, optimizer = ht.random.normal((1, 4, WIDTH)), ht.optim.AdamW(1e-3)

    @ht.jit
    def train() -> Tensor:
        loss, grads = ht.value_and_grad(lambda m: (m(x) ** 2).mean())(model)
        optimizer.step(model, grads)
        return loss

    forward = ht.jit(lambda: model(x))
    return [row(f"{blocks} blocks, forward", forward), row(f"{blocks} blocks, training", train)]


def chain(length: int) -> Tensor:
    x = ht.ones((WIDTH,))
    for _ in range(length):
        x = x + 1.0
    return x


def building_cost(length: int, *, is_collected: bool) -> float:
    """Microseconds for each operation, over the same number of them whatever the length."""
    if not is_collected:
        gc.disable()
    try:
        started = time.thread_time()
        for _ in range(max(LENGTHS) // length):
            chain(length)
        return (time.thread_time() - started) / max(LENGTHS) * 1e6
    finally:
        gc.enable()


def building_costs() -> list[tuple[float, float]]:
    """For each length, with the collector and without: the best of interleaved rounds."""
    best = dict.fromkeys(itertools.product(LENGTHS, (True, False)), math.inf)
    for _ in range(ROUNDS):
        for (length, is_collected), before in best.items():
            cost = building_cost(length, is_collected=is_collected)
            best[length, is_collected] = min(before, cost)
    return [(best[length, True], best[length, False]) for length in LENGTHS]


def jitted_calls(settings: Settings) -> Report:
    report = Report("Host time, in microseconds", ["", "kernels", "call", "submit", "per kernel"])
    x = ht.random.normal((WIDTH,))
    report.rows = [row("one addition", ht.jit(lambda: x + 1.0)), *transformer(2), *transformer(12)]
    for length, (each, uncollected) in zip(LENGTHS, building_costs(), strict=True):
        report.notes.append(
            f"Building a graph of {length:,} operations: {figure(each)} for each, "
            f"or {figure(uncollected)} with Python's cycle collector off."
        )
    return report
