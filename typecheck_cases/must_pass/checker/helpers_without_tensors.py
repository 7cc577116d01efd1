"""Helpers in a file that imports no tensors, and has no constant or config either."""

from typing import Any


def require_equal(found: int, wanted: int) -> None:
    assert found == wanted, f"{found} is not {wanted}"


def widen(config: Any) -> None:
    config.d *= 2


def untyped_equal(found, wanted):  # type: ignore[no-untyped-def]
    if found != wanted:
        raise ValueError(f"{found} is not {wanted}")


def shared(found: int, wanted: int) -> int:
    assert found == wanted
    return found


def half(size: int) -> int:
    return size // 2


class Referee:
    def judge(self, found: int, wanted: int) -> None:
        assert found == wanted


def override(config: Any, **values: int) -> None:
    for name, value in values.items():
        setattr(config, name, value)


def merge(config: Any, **values: int) -> None:
    vars(config).update(values)


def widen_twice(config: Any) -> None:
    widen(config)
    widen(config)


def main() -> None:
    require_equal(2, 2)
