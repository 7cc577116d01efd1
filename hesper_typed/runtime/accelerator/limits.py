"""Checks a launch against the device's limits, which the API would report late and unclearly."""

from collections.abc import Sequence

from hesper_typed.lowering.ir.target import Target
from hesper_typed.runtime.errors import DeviceError


def check_limits(
    name: str, workgroups: Sequence[int], buffers: int, binding_bytes: int, target: Target
) -> None:
    check_limit(name, "workgroups along one axis", max(workgroups), target.max_workgroups)
    check_limit(name, "storage buffers", buffers, target.max_storage_buffers)
    check_limit(name, "bytes in one binding", binding_bytes, target.max_binding_bytes)


def check_limit(name: str, what: str, needed: int, limit: int) -> None:
    if needed > limit:
        raise DeviceError(f"{name} needs {needed:,} {what}; the device's limit is {limit:,}")
