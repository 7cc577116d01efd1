"""The exceptions of the shape rules, whose messages mypy and the runtime share."""

from typing import Self


class _Mistake(Exception):
    def __init__(self, problem: str, hint: str | None = None) -> None:
        super().__init__(f"{problem}; {hint}" if hint else problem)
        self._problem = problem

    def _with_hint(self, hint: str | None) -> Self:
        return type(self)(self._problem, hint)


class ShapeError(_Mistake, ValueError):
    """An operation was given shapes that it cannot work with."""


class DTypeError(_Mistake, TypeError):
    """An operation was given dtypes that it cannot work with."""


class OutOfRangeError(_Mistake, IndexError):
    """An index lies outside its axis."""


RULE_ERRORS = (ShapeError, DTypeError, OutOfRangeError)
