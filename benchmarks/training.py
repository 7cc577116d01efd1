"""A training step of the small GPT in `examples/`: beside tinygrad's, and its own forward pass."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

import hesper_typed as ht
from benchmarks.race import OURS, Settings, first_line, race, started
from benchmarks.report import Report, figure

RATE: Final = 1e-3
MEMORY_STEPS: Final = 1000


@dataclass(frozen=True)
class Training:
    """The example's default sizes. A step is the loss, its gradients, clipping and AdamW."""

    is_forward_only: bool = False
    batch: int = 16
    context: int = 64
    d: int = 128
    heads: int = 4
    layers: int = 2
    vocab: int = 65

    def model(self) -> Any:
        gpt = example()
        ht.random.seed(0)
        return gpt.GPT(gpt.Config(self.vocab, self.context, self.d, self.heads, self.layers))

    def windows(self) -> NDArray[np.int32]:
        shape = (self.batch, self.context + 1)
        return np.random.default_rng(0).integers(self.vocab, size=shape, dtype=np.int32)


def example() -> ModuleType:
    sys.path.append(str(Path(__file__).parent.parent / "examples"))
    return import_module("small_gpt")


def small_gpt(settings: Settings) -> Report:
    report = Report("Training the small GPT", ["", "ms", "over our step", "fourth loss"])
    step, forward = Training(), Training(is_forward_only=True)
    modules = {
        OURS: "benchmarks.contenders.hesper_training",
        "tinygrad": "benchmarks.contenders.tinygrad_training",
    }
    losses = {}
    with started(modules, report) as contenders:
        for contender in contenders:
            for workload in (step, forward) if contender.name == OURS else (step,):
                try:
                    losses[contender, workload] = contender.prepare(workload)
                except Exception as error:
                    contender.blame(report, f"failed: {first_line(error)}")
        best = race(list(losses), settings)
    for (contender, workload), loss in losses.items():
        name = f"{contender.name}, {'forward pass' if workload.is_forward_only else 'step'}"
        seconds = best[contender.name, workload]
        ratio = seconds / next(iter(best.values()))
        shown = "" if workload.is_forward_only else f"{loss:.4f}"
        report.rows.append([name, figure(1e3 * seconds), figure(ratio), shown])
    trained = [loss for (_, workload), loss in losses.items() if workload == step]
    if trained and not np.allclose(trained, trained[0], rtol=1e-3):
        report.failures.append("Our loss is not tinygrad's.")
    # In a new process, whose pool holds nothing from other sections.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        report.notes.append(pool.submit(_memory, replace(step, batch=2, context=16, d=32)).result())
    return report


def _memory(workload: Training) -> str:
    model, optimizer = workload.model(), ht.optim.AdamW(ht.optim.Cosine(RATE, MEMORY_STEPS))
    step, windows, seen = example().step, workload.windows(), {}
    for number in range(1, MEMORY_STEPS + 1):
        step(model, optimizer, ht.asarray(windows)).item()
        if number in (10, MEMORY_STEPS):
            seen[number] = ht.stats().reserved_bytes
    sizes = " and ".join(f"{size:,} bytes after step {number:,}" for number, size in seen.items())
    return f"Device memory, at width {workload.d}: {sizes}."
