"""Data-parallel training on Ray, which the `ray` extra installs."""

from hesper_typed._pickle_names import publish as _publish
from hesper_typed.distributed._training import WorkerError, train

__all__ = ["WorkerError", "train"]

_publish(__name__)
