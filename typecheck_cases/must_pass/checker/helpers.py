"""Helpers for the cases in other files."""

from typing import Any

import hesper_typed as ht
from hesper_typed import Tensor, nn


def require_rows(x: Tensor, *, rows: int) -> None:
    if len(x) != rows:
        raise ValueError(f"expected {rows} rows")


def set_classes(model: Any, classes: int) -> None:
    model.head = nn.Linear(4, classes)


def main() -> None:
    require_rows(ht.ones((3,)), rows=3)
