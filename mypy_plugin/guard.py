"""The one place where a fault of the plugin's own is caught."""

import os
from collections.abc import Callable
from typing import Final

RAISE_VARIABLE: Final = "HESPER_PLUGIN_RAISE"


def guarded(work: Callable[[], object]) -> None:
    """What the work would have found stays unknown, unless the environment asks for the fault."""
    try:
        work()
    except Exception:
        if os.environ.get(RAISE_VARIABLE):
            raise
