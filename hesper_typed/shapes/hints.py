"""Verifies a hint: the fix that an error message suggests is tried before it is given."""

from collections.abc import Callable

from hesper_typed.shapes.errors import RULE_ERRORS
from hesper_typed.shapes.findings import COLLECTOR
from hesper_typed.shapes.solver import SOLVER


def passes(attempt: Callable[..., object], *arguments: object) -> bool:
    """Whether a check accepts the arguments as a hint would leave them, assuming nothing."""
    solver, collector = SOLVER.set(None), COLLECTOR.set(None)
    try:
        attempt(*arguments)
    except RULE_ERRORS:
        return False
    finally:
        SOLVER.reset(solver)
        COLLECTOR.reset(collector)
    return True
