"""How much device memory tensors may take, and the retry after garbage collection."""

import ctypes
import functools
import gc
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Final, ParamSpec, TypeVar

from hesper_typed.runtime.errors import DeviceError, NoRoomError
from hesper_typed.runtime.executor import Device

P = ParamSpec("P")
T = TypeVar("T")

_CONTAINER_LIMIT: Final = Path("/sys/fs/cgroup/memory.max")


def memory_limit(device: Device) -> int | None:
    """`HESPER_MEMORY_LIMIT`, or what is known of the device. A GPU is silent until full."""
    if (chosen := chosen_limit()) is not None:
        return chosen
    # A software device is granted any amount, and the process is killed when it touches it.
    return _machine_bytes() * 9 // 10 if device.kind == "CPU" else None


def chosen_limit() -> int | None:
    text = os.environ.get("HESPER_MEMORY_LIMIT", "").strip()
    if text and not text.isdecimal():
        raise DeviceError(f"HESPER_MEMORY_LIMIT={text!r} is not a number of bytes")
    return int(text) if text else None


def retried_without_garbage(work: Callable[P, T]) -> Callable[P, T]:
    """If there is no room for `work`, frees the tensors in reference cycles and runs it once more.

    Python's collector knows nothing of device memory, so a shortage does not trigger it. Wrap a
    whole batch in this, since the pool takes buffers back only between batches.
    """

    @functools.wraps(work)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return work(*args, **kwargs)
        except NoRoomError:
            gc.collect()
        return work(*args, **kwargs)

    return run


def _machine_bytes() -> int:
    if sys.platform == "win32":
        # A MEMORYSTATUSEX starts with its own size, and its second eight bytes are the total.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return int(status[1]) or sys.maxsize
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):  # Not in a container, or in one whose limit is "max".
        total = min(total, int(_CONTAINER_LIMIT.read_text()))
    return total


def in_units(nbytes: float) -> str:
    """`1.5 GiB`."""
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if nbytes >= scale:
            return f"{nbytes / scale:,.1f} {unit}"
    return f"{nbytes:.0f} B"
