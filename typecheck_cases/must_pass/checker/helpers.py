"""Helpers for the cases in other files."""

from hesper_typed import Tensor, nn
from typecheck_cases.must_pass.checker.changed_from_outside import Config, Model


def require_rows(x: Tensor, *, rows: int) -> None:
    if len(x) != rows:
        raise ValueError(f"expected {rows} rows")


def set_classes(model: Model, classes: int) -> None:
    model.head = nn.Linear(4, classes)


def main() -> None:
    model = Model(Config())
    set_classes(model, 3)
    require_rows(model.head.weight, rows=3)
