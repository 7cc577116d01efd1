"""Mesa's compile-only AMD device, which compiles every kernel for a Radeon RX 6800 and runs none.

It needs no GPU. A program on it gets a GPU's kernels, takes only the host's time, and reads zeros.
"""

import ctypes.util
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

DESCRIPTION: Final = "Mesa's compile-only AMD device (RADV, navi21)"


class UnavailableError(Exception):
    """This machine lacks a C compiler, or an AMD driver with that device."""


@contextmanager
def environment() -> Iterator[dict[str, str]]:
    """The environment in which a child process opens the idle device, valid within the block."""
    if not ctypes.util.find_library("vulkan_radeon"):
        raise UnavailableError("Mesa's AMD driver is not installed (Debian: mesa-vulkan-drivers)")
    compiler = shutil.which("cc")
    if compiler is None:
        raise UnavailableError("there is no C compiler")
    with tempfile.TemporaryDirectory() as folder:
        library, manifest = Path(folder, "libidle_gpu.so"), Path(folder, "idle_gpu.json")
        source = Path(__file__).with_suffix(".c")
        subprocess.run([compiler, "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
        driver = {"api_version": "1.3.230", "library_path": str(library)}
        manifest.write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))
        yield {
            **os.environ,
            "VK_DRIVER_FILES": str(manifest),
            "VK_ICD_FILENAMES": str(manifest),  # Its name before version 1.3.207 of the loader.
            "RADV_FORCE_FAMILY": "navi21",
            "HESPER_DEVICE": "wgpu",
            "HESPER_ADAPTER": "null",
            "HESPER_CACHE": folder,  # Leaves out the choices of `hesper tune`.
        }
