"""Turns an exception inside the plugin into a `shape-internal` error."""

import os
import traceback
from collections.abc import Callable
from pathlib import PurePath
from typing import Final

RAISE_VARIABLE: Final = "HESPER_PLUGIN_RAISE"


def guarded(work: Callable[[], object], on_fault: Callable[[str], object]) -> None:
    """Runs `work`. If it raises, `on_fault` gets the message to report, and checking goes on."""
    try:
        work()
    except Exception as fault:
        if os.environ.get(RAISE_VARIABLE):
            raise
        place = traceback.extract_tb(fault.__traceback__)[-1]
        on_fault(
            f"hesper-typed failed, so shapes were not checked here: {type(fault).__name__} in "
            f"{PurePath(place.filename).name}, line {place.lineno}; "
            f"set {RAISE_VARIABLE}=1 for a traceback to report"
        )
