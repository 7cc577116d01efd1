"""What the array API standard asks for besides array functions."""

import sys
from types import ModuleType
from typing import Final

API_VERSION: Final = "2024.12"
DEVICE: Final = "default"

_VERSIONS: Final = (None, "2021.12", "2022.12", "2023.12", API_VERSION)


def namespace(api_version: str | None) -> ModuleType:
    if api_version not in _VERSIONS:
        raise ValueError(f"the array API version {api_version!r} is not supported")
    return sys.modules["hesper_typed"]


def check_device(device: object) -> None:
    if device is not None and device != DEVICE:
        raise ValueError(
            f"there is no device {device!r}: a process has one, which HESPER_DEVICE chooses"
        )
