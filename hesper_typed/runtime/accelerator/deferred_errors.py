"""Deferred errors: indices that were checked on the device, and the results that they taint.

Waiting for each check would stall the device. So a result carries the reports that it depends on,
results computed from it inherit them, and a failed one raises when such a result is read.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Final, TypeAlias

import numpy as np

from hesper_typed.runtime.accelerator.protocol import Readback
from hesper_typed.runtime.errors import DeviceError
from hesper_typed.shapes.dtypes import DType

REPORT_BYTES: Final = 8


@dataclass(frozen=True, eq=False, slots=True)
class Report:
    """The outcome of one `IndexCheck`."""

    readback: Readback
    size: int
    dtype: DType
    failure: str | None
    """What a kernel reports through it in place of an index."""

    @property
    def is_pending(self) -> bool:
        return self.readback.data is None

    @property
    def problem(self) -> str | None:
        if self.readback.data is None or not any(self.readback.data[:4]):
            return None
        if self.failure:
            return self.failure
        index = np.frombuffer(self.readback.data, self.dtype.value)[1]
        return f"index {index} is out of range for an axis of size {self.size}"


Reports: TypeAlias = frozenset[Report]
NO_REPORTS: Final[Reports] = frozenset()


def raise_any(reports: Iterable[Report]) -> None:
    for report in reports:
        if problem := report.problem:
            raise DeviceError(problem) if report.failure else IndexError(problem)


def propagate(affected: Mapping[Reports, int], count: int) -> list[Reports]:
    """The reports of each of `count` outputs, from a bit mask of the outputs that each affects."""
    sources = [(kept, mask) for reports, mask in affected.items() if (kept := _unresolved(reports))]
    if not sources:
        return [NO_REPORTS] * count
    # Outputs share their sets, which keeps the number of different ones small for the next call.
    groups = [((1 << count) - 1, NO_REPORTS)]
    for reports, mask in sources:
        inside = [(outputs & mask, had | reports) for outputs, had in groups if outputs & mask]
        groups = inside + [(outputs & ~mask, had) for outputs, had in groups if outputs & ~mask]
    result = [NO_REPORTS] * count
    for outputs, reports in groups:
        while outputs and reports:
            position = outputs.bit_length() - 1
            result[position] = reports
            outputs ^= 1 << position
    return result


def _unresolved(reports: Reports) -> Reports:
    """The reports that may still matter: one that failed, or else the pending ones."""
    for report in reports:
        if report.problem:
            return frozenset({report})
    return frozenset(report for report in reports if report.is_pending)
