"""Finds the value of a name in braces at run time, step by step and without `eval`."""

from collections.abc import Iterable
from typing import Any

from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.pattern import Attribute, Item, Step


def follow(value: Any, steps: Iterable[Step]) -> object:
    """Raises `ShapeError` at the first step that leads nowhere."""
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
