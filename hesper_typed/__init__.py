"""Tensors whose shape and dtype mistakes are mypy errors, run on any GPU as WGSL.

The names load on first use, so that the mypy plugin imports neither NumPy nor wgpu.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hesper_typed._api import *  # noqa: F403
else:

    def _load() -> dict[str, object]:
        api = _import_module("hesper_typed._api")
        globals().update({name: getattr(api, name) for name in api.__all__}, __all__=api.__all__)
        return globals()

    def __getattr__(name: str) -> object:
        is_probe = name.startswith("__") and name not in ("__all__", "__array_api_version__")
        if is_probe or name not in _load():
            raise AttributeError(f"module 'hesper_typed' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted(_load()["__all__"])
