"""Single operations: six beside other libraries, and awkward products beside a round one."""

import math
import statistics
from collections.abc import Sequence
from typing import Final

import numpy as np

from benchmarks.contenders import numpy_cpu
from benchmarks.race import OURS, Contender, Settings, first_line, race, started
from benchmarks.report import Report, figure
from benchmarks.workloads import KERNELS, MATMULS, Workload

MODULES: Final = {
    OURS: "benchmarks.contenders.hesper",
    "baseline": "benchmarks.contenders.handwritten",
    "tinygrad": "benchmarks.contenders.tinygrad_webgpu",
    "onnxruntime": "benchmarks.contenders.onnxruntime_webgpu",
    "NumPy": "benchmarks.contenders.numpy_cpu",
    "PyTorch": "benchmarks.contenders.pytorch_cpu",
}


def kernels(settings: Settings) -> Report:
    report = Report("Six operations, in milliseconds")
    with started(MODULES, report) as contenders:
        times = _checked_times(contenders, KERNELS, settings, report)
    names = [contender.name for contender in contenders]
    report.milliseconds = times
    report.header = ["", *names]
    for workload, row in times.items():
        report.rows.append([workload, *(figure(row[n]) if n in row else "failed" for n in names)])
    ratios = ["time over ours, geometric mean"]
    for name in names:
        shared = [row[name] / row[OURS] for row in times.values() if {name, OURS} <= set(row)]
        ratios.append(figure(statistics.geometric_mean(shared)) if shared else "")
    report.rows.append(ratios)
    return report


def matmuls(settings: Settings) -> Report:
    report = Report("Awkward products", ["", "ms", "GFLOP/s", "time over the round one"])
    with started({OURS: MODULES[OURS]}, report) as contenders:
        times = _checked_times(contenders, MATMULS, settings, report)
    if not report.failures:
        for workload in MATMULS:
            taken, round_one = times[workload.name][OURS], times[MATMULS[0].name][OURS]
            figures = taken, _flops(workload) / taken / 1e6, taken / round_one
            report.rows.append([workload.name, *map(figure, figures)])
    return report


def _flops(workload: Workload) -> int:
    left, right = workload.shapes
    if workload.operation == "convolution":
        return 2 * math.prod(left) * math.prod(right) // right[1]
    return 2 * math.prod(left) * right[-1]


def _checked_times(
    contenders: Sequence[Contender],
    workloads: Sequence[Workload],
    settings: Settings,
    report: Report,
) -> dict[str, dict[str, float]]:
    """Milliseconds by workload and contender, for the results that agree with NumPy's."""
    entries = []
    for workload in workloads:
        expected = numpy_cpu.OPERATIONS[workload.operation](*workload.operands()).ravel()
        for contender in contenders:
            if fault := _fault(contender, workload, expected):
                contender.blame(report, f"failed {workload.name}: {fault}")
            else:
                entries.append((contender, workload))
    best = race(entries, settings)
    return {
        workload.name: {name: 1e3 * taken for (name, of), taken in best.items() if of == workload}
        for workload in workloads
    }


def _fault(contender: Contender, workload: Workload, expected: np.ndarray) -> str | None:
    try:
        result = contender.prepare(workload)
        error = np.abs(result.ravel() - expected).max() / np.abs(expected).max()
    except Exception as exception:
        return first_line(exception)
    tolerance = 2e-3 if result.dtype == np.float16 else 1e-4
    return None if error < tolerance else f"its result is off by {error:.1e} of the largest value"
