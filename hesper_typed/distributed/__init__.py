"""Data-parallel training on Ray, which the `ray` extra installs."""

from hesper_typed.distributed._training import WorkerError, train

__all__ = ["WorkerError", "train"]
