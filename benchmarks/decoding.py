"""A language model's decoding speed, beside PyTorch's on the CPU."""

from typing import Final

from benchmarks.race import OURS, Settings, first_line, race, started
from benchmarks.report import Report, figure
from benchmarks.workloads import DISTILGPT2

MODULES: Final = {
    OURS: "benchmarks.contenders.hesper_decoding",
    "PyTorch": "benchmarks.contenders.pytorch_decoding",
}


def tokens_per_second(settings: Settings) -> Report:
    report = Report(f"Generating {DISTILGPT2.tokens} tokens with {DISTILGPT2.model}")
    texts, counts, entries = {}, {}, []
    with started(MODULES, report) as contenders:
        for contender in contenders:
            try:
                texts[contender.name], counts[contender.name] = contender.prepare(DISTILGPT2)
                entries.append((contender, DISTILGPT2))
            except Exception as error:
                contender.blame(report, f"failed: {first_line(error)}")
        best = race(entries, settings)
    if OURS not in texts:
        return report
    speeds = {name: DISTILGPT2.tokens / seconds for (name, _), seconds in best.items()}
    figures = {f"{name}, tokens per second": speed for name, speed in speeds.items()}
    if "PyTorch" in texts:
        figures["our speed over PyTorch's"] = speeds[OURS] / speeds["PyTorch"]
        if texts[OURS] != texts["PyTorch"]:
            report.failures.append("Our tokens are not PyTorch's.")
    report.header = ["", "value"]
    report.rows = [[name, figure(value)] for name, value in (figures | counts[OURS]).items()]
    return report
