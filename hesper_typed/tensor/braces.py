"""Resolves a shape string's `{self.d}` paths at run time, without `eval`."""

from collections.abc import Iterable
from typing import Any

from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.pattern import Attribute, Item, Step


def follow(value: Any, steps: Iterable[Step]) -> object:
    """Applies attribute, item and `len` steps. Raises `ShapeError` at the first that fails."""
    for step in steps:
        try:
            if isinstance(step, Attribute):
                wanted = repr(step.name)
                value = getattr(value, step.name)
            elif isinstance(step, Item):
                wanted = f"item {step.key!r}"
                value = value[step.key]
            else:
                wanted = "length"
                return len(value)
        except (AttributeError, LookupError, TypeError):
            raise ShapeError(f"{type(value).__name__} has no {wanted}") from None
    return value
