"""Zeroes the workgroup memory of a user's WGSL. WGSL promises that, and wgpu does not do it."""

import re
from typing import Final

from hesper_typed.shader.declarations import Declarations

CLEAR: Final = "hesper_clear_workgroup"


def clearing_function(declarations: Declarations, invocations: int) -> str:
    """`fn CLEAR(local_index)`, whose work the workgroup's first `invocations` share."""
    statements = (
        _zeroing(declarations, name, type, invocations, frozenset())
        for name, type in declarations.workgroup_variables
    )
    return "\n".join(
        (
            f"fn {CLEAR}(hesper_first: u32) {{",
            f"    if hesper_first < {invocations}u {{",
            *(f"        {statement}" for statement in statements),
            "    }",
            "    workgroupBarrier();",
            "}",
        )
    )


def _zeroing(
    declarations: Declarations, place: str, type: str, sharers: int | None, seen: frozenset[str]
) -> str:
    """A statement that zeroes `place`. `sharers` is None where one invocation has it to itself."""
    type = declarations.without_alias(type)
    if type in seen:
        return ""  # It contains itself, which the compiler will say.
    seen |= {type}
    if array := re.fullmatch(r"array<(.+),([^,]+),?>", type):
        i = f"hesper_i{place.count('[')}"
        first, step = ("hesper_first", sharers) if sharers else ("0u", 1)
        element = _zeroing(declarations, f"{place}[{i}]", array[1], None, seen)
        return f"for (var {i} = {first}; {i} < u32({array[2]}); {i} += {step}u) {{ {element} }}"
    if fields := declarations.fields(type):
        return " ".join(
            _zeroing(declarations, f"{place}.{field.split()[-1]}", kind, sharers, seen)
            for field, kind in fields
        )
    store = f"atomicStore(&{place}, 0);" if type.startswith("atomic<") else f"{place} = {type}();"
    return f"if hesper_first == 0u {{ {store} }}" if sharers else store
