"""How much memory tensors may take."""

import ctypes
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Final

from hesper_typed.runtime.errors import DeviceError
from hesper_typed.runtime.executor import Device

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
