"""The one place where a fault of the plugin's own is caught."""

import os
import traceback
from collections.abc import Callable
from pathlib import PurePath
from typing import Final

RAISE_VARIABLE: Final = "HESPER_PLUGIN_RAISE"


def guarded(work: Callable[[], object], on_fault: Callable[[str], object]) -> None:
    """A fault costs only the work at hand, and `on_fault` is given the words to report it in."""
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
