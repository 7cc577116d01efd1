"""Connects to Ray, or starts one that only this machine can reach."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any


def import_ray() -> Any:
    """By name, or else every mypy run that meets this package would also analyse all of Ray."""
    try:
        return import_module("ray")
    except ModuleNotFoundError as error:
        raise ImportError("distributed training needs hesper-typed's `ray` extra") from error


@contextmanager
def connected(address: str | None, workers: int) -> Iterator[None]:
    """Uses the program's Ray connection if it has one, and otherwise opens one for the block."""
    ray = import_ray()
    if ray.is_initialized():
        if address is not None:
            raise ValueError(f"cannot connect to {address}: this program already uses a Ray")
        yield
        return
    if address is None:
        _start_on_loopback(workers)
    else:
        ray.init(address, logging_level=logging.ERROR)
    try:
        yield
    finally:
        ray.shutdown()


def _start_on_loopback(workers: int) -> None:
    """Starts a Ray that stays on this machine, by patching private names: there is no option.

    On Linux, Ray listens on the machine's external address even when given 127.0.0.1. And with the
    dashboard off it still starts the dashboard's server to gather usage statistics, which queries
    the cloud providers' metadata addresses. tests/distributed/test_training.py guards each patch.
    """
    ray, mock = import_ray(), import_module("unittest.mock")
    with (
        mock.patch.dict("os.environ", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        # At their usual low priority, the workers starve on a busy machine.
        mock.patch.dict("os.environ", {"RAY_worker_niceness": "0"}),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        ray.init("local", num_cpus=workers, include_dashboard=False, logging_level=logging.ERROR)
