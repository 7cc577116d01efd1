"""Reads the names, numbers and kinds of the buffers that WGSL declares: wgpu does not say."""

import re
from typing import Final

from hesper_typed.runtime.errors import CompileError
from hesper_typed.runtime.webgpu.pipelines import READ_ONLY, UNIFORM, WRITABLE, Slot
from hesper_typed.wgsl.analysis.reflection import without_comments

_DECLARATION: Final = re.compile(
    r"((?:@\s*\w+\s*\([^()]*\)\s*){2,3})var\s*(?:<([^>]*)>)?\s*([^\s:]+)"
)
_ATTRIBUTE: Final = re.compile(r"@\s*(group|binding)\s*\(\s*(\d+)[iu]?\s*,?\s*\)")
_KINDS: Final = {
    ("uniform",): UNIFORM,
    ("storage",): READ_ONLY,
    ("storage", "read"): READ_ONLY,
    ("storage", "read_write"): WRITABLE,
}


def declared_bindings(name: str, wgsl: str) -> dict[str, Slot]:
    """For source that has compiled. All its bindings have to be buffers of group 0."""
    code = without_comments(wgsl)
    slots = {}
    for match in _DECLARATION.finditer(code):
        attributes, space, variable = match.groups("")
        numbers = {key: int(number) for key, number in _ATTRIBUTE.findall(attributes)}
        kind = _KINDS.get(tuple(re.findall(r"\w+", space)))
        if kind is None or numbers.get("group") != 0 or "binding" not in numbers:
            line = code.count("\n", 0, match.start()) + 1
            raise CompileError(
                f"cannot bind `{variable}` on line {line} of {name}: it must be a storage or "
                "uniform buffer, with `@group(0)` and a number in `@binding`",
                wgsl,
                line,
            )
        slots[variable] = Slot(numbers["binding"], kind)
    return slots
