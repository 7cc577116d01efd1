"""Chooses the process's one executor, when it is first needed."""

import os
import threading
import warnings
from typing import Final

from hesper_typed.runtime.accelerator.executor import AcceleratorExecutor
from hesper_typed.runtime.cpu.executor import NumpyExecutor
from hesper_typed.runtime.cpu.memory import SHARE_FOR_WEIGHTS
from hesper_typed.runtime.errors import DeviceError
from hesper_typed.runtime.executor import Device, Executor
from hesper_typed.runtime.log import logger
from hesper_typed.runtime.memory_limit import chosen_limit, memory_limit

NO_ADAPTER: Final = (
    "no GPU adapter was found; install the GPU's Vulkan driver, or lavapipe to run kernels on the "
    "CPU (on Debian and Ubuntu: `apt install libvulkan1 mesa-vulkan-drivers`)"
)

_lock = threading.Lock()
_executor: Executor | None = None


def executor() -> Executor:
    global _executor
    if _executor is None:
        with _lock:
            if _executor is None:
                _executor = _open()
                announce()
    return _executor


def opened() -> Executor | None:
    return _executor


def accelerator(purpose: str) -> AcceleratorExecutor:
    """The executor, for a purpose that has no meaning in NumPy."""
    if not isinstance(found := executor(), AcceleratorExecutor):
        raise DeviceError(f"{purpose} needs a wgpu adapter, and the backend is NumPy")
    return found


def is_numpy_faster(device: Device, stored_bytes: int = 0, decoded_bytes: int = 0) -> bool:
    """Whether `device` is a software adapter, and NumPy would have room to keep weights decoded.

    The weights take `stored_bytes`, and the packed ones `decoded_bytes` more in `float32`.
    """
    if device.backend != "wgpu" or device.kind != "CPU":
        return False
    room = SHARE_FOR_WEIGHTS * (memory_limit(device) or 0)
    return not decoded_bytes or stored_bytes + decoded_bytes <= room


def announce() -> None:
    if _executor is not None:
        logger.info("adapter: %s %s", _executor.device, _executor.device.driver)
        logger.info("features: %s", ", ".join(sorted(_executor.features)) or "none")


def _open() -> Executor:
    wanted = os.environ.get("HESPER_DEVICE", "").strip().lower()
    if wanted not in ("", "wgpu", "numpy"):
        raise DeviceError(f"HESPER_DEVICE is {wanted!r}, but must be wgpu or numpy")
    chosen_limit()  # A mistake in it is no adapter's fault.
    if wanted == "numpy":
        return NumpyExecutor()
    # Importing wgpu is slow, and a program that only traces or checks has no need of it.
    from hesper_typed.runtime.webgpu.adapter import candidates, find_adapters
    from hesper_typed.runtime.webgpu.device import WgpuDevice

    failures = []
    for adapter in candidates(find_adapters()):
        try:
            found = AcceleratorExecutor(WgpuDevice(adapter))
        except DeviceError as error:  # A broken driver still lists its adapter.
            failures.append(str(error))
            continue
        if failures:
            _warn(f"running on {found.device}, as {'; '.join(failures)}", "HESPER_ADAPTER")
        return found
    if failures:
        raise DeviceError(
            f"{'; '.join(failures)}. HESPER_ADAPTER picks one of `hesper devices`, and "
            "HESPER_DEVICE=numpy needs none"
        )
    if wanted:
        raise DeviceError(f"HESPER_DEVICE is wgpu, but {NO_ADAPTER}")
    _warn(f"running on NumPy, as {NO_ADAPTER}", "HESPER_DEVICE=numpy")
    return NumpyExecutor()


def _warn(message: str, setting: str) -> None:
    warnings.warn(f"{message}. {setting} turns this warning off.", RuntimeWarning, stacklevel=1)
