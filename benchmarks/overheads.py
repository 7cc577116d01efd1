"""What surrounds the kernels: how many there are, and the host's time for each."""

import gc
import time
from collections.abc import Callable

import hesper_typed as ht
from benchmarks.race import Settings
from benchmarks.report import Report, figure
from hesper_typed import Tensor, nn


class Block(nn.Module):
    """A pre-norm transformer block, as a user would write it."""

    def __init__(self, d: int, heads: int) -> None:
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(d), nn.LayerNorm(d)
        self.qkv, self.out = nn.Linear(d, 3 * d), nn.Linear(d, d)
        self.up, self.down = nn.Linear(d, 4 * d), nn.Linear(4 * d, d)
        ht.eval(*self.parameters().values())

    def __call__(self, x: Tensor) -> Tensor:
        b, t, d = x.shape
        q, k, v = (
            part.reshape(b, t, self.heads, d // self.heads).swapaxes(1, 2)
            for part in ht.split(self.qkv(self.attention_norm(x)), 3, axis=-1)
        )
        x = x + self.out(nn.attention(q, k, v, causal=True).swapaxes(1, 2).reshape(b, t, d))
        return x + self.down(nn.gelu(self.up(self.mlp_norm(x))))


def kernels_per_block(settings: Settings) -> Report:
    report = Report(
        "A pre-norm transformer block on 128 tokens of 768", ["", "kernels", "MB moved"]
    )
    block, x = Block(768, 12), ht.TensorDesc((1, 128, 768), ht.float32)
    for name, fuse in (("fused", True), ("unfused", False)):
        trace = ht.trace(block, x, fuse=fuse)
        report.rows.append([name, str(len(trace.kernels)), figure(int(trace.bytes) / 1e6)])
    return report


def host_time(settings: Settings) -> Report:
    report = Report("Host time", ["", "µs"])
    (few, short), (many, long) = (_replay(layers, settings.rounds) for layers in (1, 201))
    report.rows.append([f"a jitted call of {few} kernel, with its submit", figure(1e6 * short)])
    report.rows.append(["each further kernel", figure(1e6 * (long - short) / (many - few))])
    for count in (1_000, 10_000, 100_000):
        seconds = min(_graph_seconds(count) for _ in range(3))
        report.rows.append(
            [f"each operation in a graph of {count:,}", figure(1e6 * seconds / count)]
        )
    report.notes.append("These are the CPU time of the calling thread.")
    return report


def _replay(layers: int, rounds: int) -> tuple[int, float]:
    """The kernels in a jitted chain of tiny matmuls, and the best seconds for one call."""
    x, weight = ht.ones((4, 4)), ht.eye(4)
    ht.eval(x, weight)

    @ht.jit
    def chain(x: Tensor) -> Tensor:
        for _ in range(layers):
            x = x @ weight
        return x

    ht.eval(chain(x))
    before, calls = ht.stats().dispatches, 20 * rounds
    seconds = min(_thread_seconds(lambda: ht.eval(chain(x))) for _ in range(calls))
    return (ht.stats().dispatches - before) // calls, seconds


def _graph_seconds(operations: int) -> float:
    def build() -> None:
        x = y = ht.ones((4,))
        for _ in range(operations // 2):
            y = y * x + x

    gc.collect()
    return _thread_seconds(build)


def _thread_seconds(function: Callable[[], object]) -> float:
    start = time.thread_time()
    function()
    return time.thread_time() - start
