"""How much memory tensors may take."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Final

from hesper_typed.runtime.errors import DeviceError
from hesper_typed.runtime.executor import Device

_CONTAINER_LIMIT: Final = Path("/sys/fs/cgroup/memory.max")


def memory_limit(device: Device) -> int | None:
    """`HESPER_MEMORY_LIMIT`, or what is known of the device. A GPU is silent until full."""
    if text := os.environ.get("HESPER_MEMORY_LIMIT", "").strip():
        if not text.isdecimal():
            raise DeviceError(f"HESPER_MEMORY_LIMIT={text!r} is not a number of bytes")
        return int(text)
    if device.kind != "CPU" or not hasattr(os, "sysconf"):
        return None
    # A software device is granted any amount, and the process is killed when it touches it.
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):  # Not in a container, or in one whose limit is "max".
        total = min(total, int(_CONTAINER_LIMIT.read_text()))
    return total * 9 // 10


def in_units(nbytes: float) -> str:
    """`1.5 GiB`."""
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if nbytes >= scale:
            return f"{nbytes / scale:,.1f} {unit}"
    return f"{nbytes:.0f} B"
