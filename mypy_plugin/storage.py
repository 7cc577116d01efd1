"""Keeps a file's summaries in its symbol table, as the type of a variable that no code can name.

mypy writes symbol tables to its cache, sends them between workers and compares them in the daemon,
so a changed summary rechecks the files that use it, like any other change to an interface.
"""

import json
from typing import Any, Final

from mypy import nodes, types

from .domain import names

SYMBOL: Final = "__hesper-summaries"
_MARKER: Final = "__hesper-tensors"


def store(
    tree: nodes.MypyFile, summaries: dict[str, Any], has_tensors: bool, text_type: types.Instance
) -> None:
    contents = {
        SYMBOL: json.dumps(summaries, separators=(",", ":")) if summaries else None,
        _MARKER: "" if has_tensors else None,
    }
    for name, text in contents.items():
        if text is not None:
            variable = nodes.Var(name, types.LiteralType(text, text_type))
            variable._fullname = f"{tree.fullname}.{name}"
            tree.names[name] = nodes.SymbolTableNode(
                nodes.GDEF, variable, module_public=False, module_hidden=True, plugin_generated=True
            )


def stored_text(tree: nodes.MypyFile) -> str:
    symbol = tree.names.get(SYMBOL)
    literal = types.get_proper_type(symbol.type) if symbol else None
    return str(literal.value) if isinstance(literal, types.LiteralType) else "{}"


def is_marked(tree: nodes.MypyFile) -> bool:
    """Whether an analysed file can see tensors."""
    return _MARKER in tree.names or tree.fullname == names.TENSOR.rpartition(".")[0]
