"""Generation beyond one text's speed: the host's time for a token, and a batch's throughput."""

import json
import math
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Final

import hesper_typed as ht
from benchmarks import idle_gpu, release
from benchmarks.race import OURS, Settings
from benchmarks.report import Report, figure
from hesper_typed import models

DISTILGPT2: Final = "distilbert/distilgpt2"
SMOLLM2: Final = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS: Final = (
    "The capital of France is",
    "Hello",
    "A tensor is",
    "She opened the door and saw",
    "To sort a list in Python, you can",
    "The three laws of motion were first written down by",
    "After a long day of walking in the hills, we came to",
    "It is easy to forget, when reading about the history of science, that",
)
COUNT: Final = 32
_CHILD: Final = Path(__file__).parent / "contenders" / "idle_decoding.py"


def host_time(settings: Settings) -> Report:
    report = Report("The host's time for a token of SmolLM2-135M")
    try:
        with idle_gpu.environment() as variables, release.import_path() as first:
            roots = {f"{OURS} at {release.COMMIT}": first, OURS: release.ROOT}
            best = _in_turns(roots, variables, settings.rounds)
    except (idle_gpu.UnavailableError, release.UnavailableError) as error:
        report.notes.append(f"This section is skipped: {error}.")
        return report
    report.header = ["", "CPU ms", "over the first row", "dispatches"]
    baseline, _ = next(iter(best.values()))
    for name, (seconds, dispatches) in best.items():
        report.rows.append([name, *map(figure, (seconds * 1e3, seconds / baseline, dispatches))])
    report.notes.append(f"On {idle_gpu.DESCRIPTION}, which takes no time to run a kernel.")
    return report


def _in_turns(
    roots: dict[str, Path], variables: dict[str, str], rounds: int
) -> dict[str, tuple[float, float]]:
    """The least seconds, and the dispatches, of a token with the package under each root."""
    best = dict.fromkeys(roots, (math.inf, 0.0))
    with ExitStack() as stack:
        children = {
            name: stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-P", _CHILD, SMOLLM2],
                    env={**variables, "PYTHONPATH": str(root)},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            for name, root in roots.items()
        }
        for _ in range(rounds):
            for name, child in children.items():
                assert child.stdin and child.stdout
                print(file=child.stdin, flush=True)
                if not (line := child.stdout.readline()):
                    raise RuntimeError(f"{name} failed to decode")
                result = json.loads(line)
                if not roots[name].samefile(result["root"]):
                    raise RuntimeError(f"{name} was imported from {result['root']}")
                best[name] = min(best[name], (result["seconds"], result["dispatches"]))
    return best


def batches(settings: Settings) -> Report:
    report = Report("Generating for one prompt and for eight, with distilgpt2")
    model, tokenizer = models.load(DISTILGPT2), models.load_tokenizer(DISTILGPT2)
    prompts = [tokenizer.encode(text) for text in PROMPTS]

    def seconds(count: int) -> tuple[float, float]:
        started = settings.clock()
        alone = list(models.generate(model, prompts[0], count))
        between = settings.clock()
        together = models.generate_batch(model, prompts, count)
        if together[0] != alone:
            report.failures.append("A prompt gives other tokens in a batch than alone.")
        return between - started, settings.clock() - between

    seconds(3)  # Traces and compiles.
    one, eight = map(min, zip(*(seconds(COUNT) for _ in range(settings.rounds)), strict=True))
    rates = {"one prompt": COUNT / one, "eight prompts": len(prompts) * COUNT / eight}
    report.header = ["", "tokens per second", "over the first row"]
    report.rows = [[name, figure(rate), figure(rate * one / COUNT)] for name, rate in rates.items()]
    lengths = ", ".join(str(len(prompt)) for prompt in prompts)
    report.notes.append(f"The prompts have {lengths} tokens, and the first is also the one alone.")
    report.notes.append(f"Whole calls, for {COUNT} tokens after each prompt, on {ht.device()}.")
    return report
