"""Whole models on the adapter, on their first call and when warm, beside other libraries."""

import os
from typing import Final
from unittest import mock

import numpy as np

from benchmarks.encoders import ENCODERS, Encoder, Prefill, ResNet
from benchmarks.race import OURS, Settings, first_line, race, started
from benchmarks.report import Report, figure

MODELS: Final = (
    ENCODERS[0],
    ResNet(name="ResNet-18, 1x224²", batch=1),
    Prefill(name="Prefill, 6x768, 128 tokens", batch=1, length=128, d=768, heads=12, layers=6),
)
_REFERENCE: Final = "PyTorch"
_MODULES: Final = {
    OURS: "benchmarks.contenders.hesper_encoders",
    "onnxruntime": "benchmarks.contenders.onnxruntime_encoders",
    _REFERENCE: "benchmarks.contenders.pytorch_encoders",
}
_NO_SHADER_CACHE: Final = {"MESA_SHADER_CACHE_DISABLE": "true", "__GL_SHADER_DISK_CACHE": "0"}


def cold_and_warm(settings: Settings) -> Report:
    report = Report("Whole models, in milliseconds")
    report.header = ["", "", *_MODULES, "onnxruntime's time over ours"]
    with mock.patch.dict(os.environ, _NO_SHADER_CACHE):  # The contenders' processes inherit it.
        for model in MODELS:
            for call, times in _measure(model, settings, report).items():
                cells = [figure(times[name]) if name in times else "" for name in _MODULES]
                has_both = {OURS, "onnxruntime"} <= set(times)
                ratio = figure(times["onnxruntime"] / times[OURS]) if has_both else ""
                report.rows.append([model.name, call, *cells, ratio])
                report.milliseconds[f"{model.name}, {call}"] = times
    report.notes = list(dict.fromkeys(report.notes))
    return report


def _measure(
    model: Encoder | ResNet, settings: Settings, report: Report
) -> dict[str, dict[str, float]]:
    """In new processes, so that no kernel is left from another model."""
    with started(_MODULES, report) as contenders:
        results = {}
        for contender in contenders:
            try:
                results[contender] = contender.prepare(model)
            except Exception as error:
                contender.blame(report, f"failed with {model.name}: {first_line(error)}")
        expected = next((x for each, x in results.items() if each.name == _REFERENCE), None)
        for contender, result in list(results.items()) if expected is not None else ():
            if not (error := np.abs(result - expected).max() / np.abs(expected).max()) < 1e-4:
                contender.blame(report, f"is off by {error:.1e} of the largest on {model.name}")
                del results[contender]
        best = race([(contender, model) for contender in results], settings)
        return {
            "cold": {each.name: 1e3 * each.first_time(model, settings.clock) for each in results},
            "warm": {name: 1e3 * seconds for (name, _), seconds in best.items()},
        }
