"""One module for each library. It has `describe()`, and `prepare(workload)` for those it can run.

`prepare` puts the inputs on the device and returns a `Prepared`. A module is imported only in that
library's own process.
"""

from collections.abc import Callable
from typing import Any, NamedTuple


class Prepared(NamedTuple):
    run: Callable[[], Any]
    """Computes the result and waits for it."""
    read: Callable[[Any], Any]
    """Brings what `run` returned to the host."""
    warm_ups: int = 3
    """tinygrad compiles on its first call, and captures on its second."""
    times_itself: bool = False
    """Whether `run` returns the seconds that count, for a program that also has to start."""
