"""Finds the mistakes that code makes on purpose, or is ready for."""

from typing import Final

from mypy import nodes
from mypy.server.subexpr import get_subexpressions

_CODES: Final = {"ShapeError": "shape", "DTypeError": "dtype"}


def expected_codes(statement: nodes.TryStmt | nodes.WithStmt) -> set[str]:
    """Those that an `except` names, or all under `pytest.raises` or `assertRaises`."""
    if isinstance(statement, nodes.WithStmt):
        callees = (item.callee for item in statement.expr if isinstance(item, nodes.CallExpr))
        is_raising = any("raises" in getattr(callee, "name", "").lower() for callee in callees)
        return set(_CODES.values()) if is_raising else set()
    caught = (part for kind in statement.types if kind for part in get_subexpressions(kind))
    return {_CODES[name] for part in caught if (name := getattr(part, "name", "")) in _CODES}
