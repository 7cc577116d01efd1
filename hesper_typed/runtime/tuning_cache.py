"""The kernel variants that `hesper tune` found fastest, kept for each adapter."""

import hashlib
import json
import os
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from hesper_typed.runtime.executor import Device
from hesper_typed.runtime.log import logger


def load_variants(device: Device) -> tuple[tuple[str, str], ...]:
    """Pairs of a kernel and its variant. A missing or damaged file gives none."""
    try:
        variants = json.loads(_path(device).read_bytes())["variants"]
        return tuple((kernel, name) for kernel, name in variants.items() if isinstance(name, str))
    except FileNotFoundError:
        return ()
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        logger.info("ignoring the tuned variants: %r", error)
        return ()


def save_variants(device: Device, variants: Iterable[tuple[str, str]]) -> Path:
    """Replaces the choice for `device`, from the next process on, and returns the file."""
    path = _path(device)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_text(
            json.dumps({"adapter": _key(device), "variants": dict(variants)}, indent=2)
        )
        return draft.replace(path)


def _key(device: Device) -> str:
    return f"{device} {device.driver}"


def _path(device: Device) -> Path:
    return _cache_folder() / f"tuning-{hashlib.sha256(_key(device).encode()).hexdigest()[:16]}.json"


def _cache_folder() -> Path:
    if folder := os.environ.get("HESPER_CACHE"):
        return Path(folder)
    variable = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
    return Path(os.environ.get(variable) or Path.home() / ".cache", "hesper-typed")
