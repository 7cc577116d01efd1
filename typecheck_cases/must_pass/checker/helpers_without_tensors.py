"""Helpers in a file that imports no tensors, and has no constant or config either."""

from typing import Any


def require_equal(found: int, wanted: int) -> None:
    assert found == wanted, f"{found} is not {wanted}"


def widen(config: Any) -> None:
    config.d *= 2


def main() -> None:
    require_equal(2, 2)
