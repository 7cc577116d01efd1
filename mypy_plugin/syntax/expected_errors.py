"""Finds the errors that code expects, under `except`, `suppress` or `pytest.raises`."""

from collections.abc import Callable, Iterable
from typing import Final

from mypy import nodes

from ..domain import fullnames

_CODES: Final = {"hesper_typed.ShapeError": "shape", "hesper_typed.DTypeError": "dtype"}
_RAISING: Final = frozenset(
    {
        "_pytest.raises",
        "pytest.raises",
        "numpy.assert_raises",
        "numpy.assert_raises_regex",
        "unittest.assertRaises",
        "unittest.assertRaisesRegex",
    }
)


def expected_codes(
    statement: nodes.TryStmt | nodes.WithStmt, full_name: Callable[[nodes.Expression], str]
) -> set[str]:
    """The codes that an `except` or `suppress` names, or all under `pytest.raises`."""
    if isinstance(statement, nodes.TryStmt):
        return _codes_of(filter(None, statement.types), full_name)
    codes: set[str] = set()
    for call in (item for item in statement.expr if isinstance(item, nodes.CallExpr)):
        name = fullnames.public(full_name(call.callee))
        if name in _RAISING:
            codes.update(_CODES.values())
        elif name == "contextlib.suppress":
            codes |= _codes_of(call.args, full_name)
    return codes


def _codes_of(
    kinds: Iterable[nodes.Expression], full_name: Callable[[nodes.Expression], str]
) -> set[str]:
    flat = (
        k for kind in kinds for k in (kind.items if isinstance(kind, nodes.TupleExpr) else [kind])
    )
    return {_CODES[name] for kind in flat if (name := fullnames.public(full_name(kind))) in _CODES}
