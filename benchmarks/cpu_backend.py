"""The NumPy backend beside PyTorch, each on one thread and in CPU time."""

import os
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Final
from unittest import mock

import numpy as np

from benchmarks.encoders import ENCODERS, Encoder
from benchmarks.race import OURS, Settings, first_line, race, started
from benchmarks.report import Report, figure
from benchmarks.workloads import Generation

_THREADS: Final = ("OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "VECLIB_MAXIMUM")
_ENVIRONMENT: Final = {"HESPER_DEVICE": "numpy"} | {f"{name}_THREADS": "1" for name in _THREADS}
_TOKEN: Final = Generation("distilgpt2, a token", "distilbert/distilgpt2", (7454, 2402, 257, 640))


def whole_models(settings: Settings) -> Report:
    report = Report("The NumPy backend on one thread, in CPU milliseconds")
    report.header = ["", OURS, "PyTorch", "our time over PyTorch's"]
    settings = replace(settings, clock=time.process_time)
    with mock.patch.dict(os.environ, _ENVIRONMENT):  # The contenders' processes inherit it.
        _compare("decoding", {_TOKEN: Generation.STRETCH}, settings, report)
        _compare("encoders", dict.fromkeys(ENCODERS, 1), settings, report)
    report.notes = list(dict.fromkeys(report.notes))
    return report


def _compare(
    kind: str, steps: Mapping[Generation | Encoder, int], settings: Settings, report: Report
) -> None:
    """Adds a row for each workload, of which one run takes so many `steps`."""
    modules = {OURS: f"hesper_{kind}", "PyTorch": f"pytorch_{kind}"}
    modules = {name: f"benchmarks.contenders.{module}" for name, module in modules.items()}
    with started(modules, report) as contenders:
        for workload, count in steps.items():
            results = {}
            for contender in contenders:
                try:
                    results[contender] = contender.prepare(workload)
                except Exception as error:
                    contender.blame(report, f"failed with {workload.name}: {first_line(error)}")
            best = race([(contender, workload) for contender in results], settings)
            times = {name: 1e3 * seconds / count for (name, _), seconds in best.items()}
            cells = [figure(times[name]) if name in times else "" for name in modules]
            ratio = ""
            if len(results) == len(modules):
                ratio = figure(times[OURS] / times["PyTorch"])
                if not _agree(*results.values()):
                    report.failures.append(f"Our result for {workload.name} is not PyTorch's.")
            report.rows.append([workload.name, *cells, ratio])
            report.milliseconds[workload.name] = times


def _agree(ours, theirs) -> bool:
    if isinstance(ours, tuple):  # The tokens, and some counts.
        return ours[0] == theirs[0]
    return np.abs(ours - theirs).max() <= 1e-4 * np.abs(theirs).max()
