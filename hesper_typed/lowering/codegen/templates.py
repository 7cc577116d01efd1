"""The preprocessor for the `.wgsl` templates in `kernels/`.

A template is WGSL with Python expressions over its constants. `${expression}` is replaced by its
value, and these directives each take a line:

    #for NAMES in ITERABLE ... #end                        unrolls its body
    #if CONDITION ... #elif CONDITION ... #else ... #end   keeps one branch
    #let NAME = EXPRESSION                                 defines a constant for the lines after
    #include TEMPLATE                                      expands another with the same constants

Only the package's own templates are evaluated, and no constant is a user's text.
"""

import functools
import re
from collections.abc import Hashable, Iterator
from importlib import resources
from types import CodeType

_DIRECTIVE = re.compile(r"\s*#(\w+)\s*(.*)")
_PLACEHOLDER = re.compile(r"\$\{((?:[^{}]|\{[^{}]*\})*)\}")  # It may hold an f-string.


@functools.lru_cache(maxsize=512, typed=True)
def render(name: str, /, **constants: Hashable) -> str:
    """The WGSL of `kernels/NAME.wgsl` with these constants."""
    lines: list[str] = []
    exec(_compiled(name), {**constants, "_emit": lines.append, "_spell": _spell})
    return "\n".join(lines) + "\n"


def _spell(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


@functools.cache
def _compiled(name: str) -> CodeType:
    return compile("\n".join(_statements(name, 0)), f"{name}.wgsl", "exec")


def _statements(name: str, depth: int) -> Iterator[str]:
    """Translates a template, line by line, to the Python that emits it."""
    outermost = depth
    for line in _source(name).splitlines():
        directive = _DIRECTIVE.fullmatch(line)
        keyword, argument = directive.groups() if directive else ("", "")
        if keyword in ("elif", "else", "end"):
            depth -= 1
        indent = " " * depth
        match keyword:
            case "":
                yield f"{indent}_emit({_text(line)})"
            case "for" | "if" | "elif" | "else":
                yield f"{indent}{keyword} {argument}:"
                depth += 1
            case "let":
                yield indent + argument
            case "include":
                yield from _statements(argument, depth)
            case "end":
                yield ""
            case _:
                raise SyntaxError(f"{name}.wgsl: unknown directive #{keyword}")
    if depth != outermost:
        raise SyntaxError(f"{name}.wgsl: each #for and #if needs one #end")


def _text(line: str) -> str:
    """The Python expression for a line with its placeholders filled."""
    parts = _PLACEHOLDER.split(line)
    return " + ".join(f"_spell({part})" if i % 2 else repr(part) for i, part in enumerate(parts))


def _source(name: str) -> str:
    return (resources.files("hesper_typed.kernels") / f"{name}.wgsl").read_text(encoding="utf-8")
