"""Language models' decoding speed: beside PyTorch on the CPU, and quantised beside llama.cpp."""

import tempfile
from pathlib import Path
from typing import Final

from benchmarks.race import OURS, Settings, first_line, race, started
from benchmarks.report import Report, figure
from benchmarks.workloads import Generation

_OURS: Final = "benchmarks.contenders.hesper_decoding"
_COUNTS: Final = ("submits per token", "kernels per token", "device memory over weights")


def gpt2(settings: Settings) -> Report:
    report = Report("Decoding with distilgpt2")
    # The prompt is "Once upon a time".
    generation = Generation("float32", "distilbert/distilgpt2", (7454, 2402, 257, 640))
    modules = {OURS: _OURS, "PyTorch": "benchmarks.contenders.pytorch_decoding"}
    texts = _compare(modules, {OURS: [generation], "PyTorch": [generation]}, settings, report)
    if len(set(texts)) > 1:
        report.failures.append("Our tokens are not PyTorch's.")
    return report


def quantized(settings: Settings) -> Report:
    report = Report("Decoding with SmolLM2-135M-Instruct")
    with tempfile.TemporaryDirectory() as folder:
        try:
            from tests.models import llama_cpp

            path = llama_cpp.quantized_smollm2(Path(folder), "Q4_K_M")
        except (ImportError, OSError, RuntimeError) as error:
            report.notes.append(f"Skipped: the file cannot be made ({first_line(error)}).")
            return report
        whole = Generation("bfloat16", llama_cpp.SMOLLM2, prompt=(6403, 1980, 253, 655))
        packed = Generation("Q4_K_M", str(path), whole.prompt)
        modules = {OURS: _OURS, "llama.cpp": "benchmarks.contenders.llama_cpp_vulkan"}
        _compare(modules, {OURS: [packed, whole], "llama.cpp": [packed]}, settings, report)
    return report


def _compare(
    modules: dict[str, str],
    generations: dict[str, list[Generation]],
    settings: Settings,
    report: Report,
) -> list[tuple[int, ...]]:
    """Fills in the table, and returns the tokens that each of its rows began with."""
    results = {}
    with started(modules, report) as contenders:
        for contender in contenders:
            for generation in generations[contender.name]:
                try:
                    results[contender, generation] = contender.prepare(generation)
                except Exception as error:
                    contender.blame(report, f"failed with {generation.name}: {first_line(error)}")
        best = race(list(results), settings)
    report.header = ["", "tokens per second", "first row's speed over it", *_COUNTS]
    for (contender, generation), (_, counts) in results.items():
        seconds = best[contender.name, generation]
        speeds = Generation.STRETCH / seconds, seconds / next(iter(best.values()))
        extras = (figure(counts[name]) if counts else "" for name in _COUNTS)
        report.rows.append([f"{contender.name}, {generation.name}", *map(figure, speeds), *extras])
    return [tokens for tokens, _ in results.values()]
