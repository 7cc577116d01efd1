"""Reads and parses the Python function that a shader is compiled from."""

import ast
import inspect
from collections.abc import Callable
from typing import Any

from hesper_typed.shader.errors import KernelError
from hesper_typed.shader.program import Origin


class Source:
    """A function's syntax tree, read when it is decorated: its file may change afterwards."""

    def __init__(self, function: Callable[..., object]) -> None:
        if not inspect.isfunction(function) or function.__name__ == "<lambda>":
            raise KernelError(f"a shader is made from a `def`, not from {function!r}")
        try:
            lines, first = inspect.getsourcelines(function)
        except OSError:
            raise KernelError(
                f"a shader is compiled from its source, and Python has none for "
                f"`{function.__name__}`; define it in a file or a notebook, or use `shader.wgsl`"
            ) from None
        # Indented code is parsed under an `if`, which keeps its columns for tracebacks.
        is_indented = lines[0][0].isspace()
        module = ast.parse("if True:\n" * is_indented + "".join(lines))
        ast.increment_lineno(module, first - 1 - is_indented)
        self.tree = next(node for node in ast.walk(module) if isinstance(node, ast.FunctionDef))
        self.function = function
        self.origin = Origin(function.__code__.co_filename, self.tree.lineno)

    def outer_names(self) -> dict[str, Any]:
        return self.function.__globals__ | dict(inspect.getclosurevars(self.function).nonlocals)

    def hints(self) -> dict[str, Any]:
        return inspect.get_annotations(self.function, globals=self.outer_names(), eval_str=True)
