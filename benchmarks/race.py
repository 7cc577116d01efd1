"""Times several libraries in turns, so that a change in the machine's load meets them all.

Each runs in a process of its own: they load rival builds of Dawn and OpenMP, and one that crashes
must not end the run.
"""

import importlib
import multiprocessing
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Final

from benchmarks.contenders import Prepared
from benchmarks.report import Report

OURS: Final = "hesper"
CLOCKS: Final = {"wall": time.perf_counter, "cpu": time.process_time}
TURN_SECONDS: Final = 0.05
SETTLE_SECONDS: Final = 0.1
"""The threads of a BLAS spin for a while after its turn."""

_prepared: dict[Hashable, Prepared] = {}
_first_times: dict[tuple[Hashable, Callable[[], float]], float] = {}


@dataclass(frozen=True)
class Settings:
    rounds: int
    clock: Callable[[], float]


class Contender:
    """A library in its process. `module` has `describe()` and `prepare(workload)`."""

    def __init__(self, name: str, module: str, pool: ProcessPoolExecutor) -> None:
        self.name = name
        self._module = module
        self._pool = pool

    def describe(self) -> str:
        return self._pool.submit(_describe, self._module).result()

    def prepare(self, workload: Hashable) -> Any:
        """Warms the workload up, and returns its result."""
        return self._pool.submit(_prepare, self._module, workload).result()

    def first_time(self, workload: Hashable, clock: Callable[[], float]) -> float:
        """The seconds of a prepared workload's first run, by either of the `CLOCKS`."""
        return self._pool.submit(_first_time, workload, clock).result()

    def best_time(self, workload: Hashable, clock: Callable[[], float]) -> float:
        return self._pool.submit(_best_time, workload, clock).result()

    def blame(self, report: Report, fault: str) -> None:
        """A peer's fault is a note, and ours fails the run."""
        (report.failures if self.name == OURS else report.notes).append(f"{self.name} {fault}.")


@contextmanager
def started(modules: dict[str, str], report: Report) -> Iterator[list[Contender]]:
    """Those of the libraries that run here. `report` gets a line on each, even if left out."""
    with ExitStack() as stack:
        contenders = []
        for name, module in modules.items():
            pool = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            contender = Contender(name, module, pool)
            try:
                report.notes.append(f"{name}: {contender.describe()}.")
                contenders.append(contender)
            except ModuleNotFoundError as error:
                contender.blame(report, f"is skipped: {error.name} is not installed")
            except Exception as error:
                contender.blame(report, f"is skipped: it does not start ({first_line(error)})")
        yield contenders


def race(
    entries: Sequence[tuple[Contender, Hashable]], settings: Settings
) -> dict[tuple[str, Hashable], float]:
    """The best seconds of each prepared workload, by its contender's name and itself."""
    best: dict[tuple[str, Hashable], float] = {}
    for _ in range(settings.rounds):
        for contender, workload in entries:
            time.sleep(SETTLE_SECONDS)
            seconds = contender.best_time(workload, settings.clock)
            key = contender.name, workload
            best[key] = min(seconds, best.get(key, seconds))
    return best


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0][:160]


def _describe(module: str) -> str:
    return str(importlib.import_module(module).describe())


def _prepare(module: str, workload: Hashable) -> Any:
    prepared = _prepared[workload] = importlib.import_module(module).prepare(workload)
    starts = {clock: clock() for clock in CLOCKS.values()}
    result = prepared.run()
    _first_times.update({(workload, clock): clock() - start for clock, start in starts.items()})
    for _ in range(prepared.warm_ups - 1):
        result = prepared.run()
    return prepared.read(result)


def _first_time(workload: Hashable, clock: Callable[[], float]) -> float:
    return _first_times[workload, clock]


def _best_time(workload: Hashable, clock: Callable[[], float]) -> float:
    prepared, times = _prepared[workload], []
    deadline = time.perf_counter() + TURN_SECONDS
    while time.perf_counter() < deadline:
        start = clock()
        result = prepared.run()
        times.append(result if prepared.times_itself else clock() - start)
        del result  # So that its memory can serve the next run.
    return min(times)
