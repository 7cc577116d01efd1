"""Splits long work into several submits, since a driver's watchdog resets a GPU that one hogs."""

from collections.abc import Iterator, Sequence
from typing import Final

from hesper_typed.lowering.ir.plan import Launch

# Not measured: about a second's work for a slow integrated GPU, where Windows allows two. A fast
# GPU still needs milliseconds for it, so the further submits cost little.
_MOST_FLOPS: Final = 100e9
_MOST_BYTES: Final = 10e9


def submit_cuts(launches: Sequence[Launch[int]]) -> Iterator[int]:
    """The launches that start a further submit. One launch is never cut, however long it is."""
    load = 0.0
    for position, launch in enumerate(launches):
        share = max(launch.cost.flops / _MOST_FLOPS, launch.cost.bytes / _MOST_BYTES)
        if position and load + share > 1:
            yield position
            load = 0.0
        load += share
