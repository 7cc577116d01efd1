"""Zeroes the workgroup memory of a user's WGSL. WGSL promises that, and wgpu does not do it."""

import math
import re
from typing import Final

from hesper_typed.wgsl.analysis.reflection import Declarations, Edit, EntryPoint, edited

_CLEAR: Final = "hesper_clear_workgroup"


def with_zeroed_memory(source: str, declarations: Declarations, entry: EntryPoint) -> str:
    """The source with a call at the start of `entry`. Every line keeps its number."""
    if not declarations.workgroup_variables:
        return source
    edits: list[Edit] = []
    # A builtin can be asked for only once.
    if (index := declarations.builtins(entry).get("local_invocation_index")) is None:
        index, first = "hesper_index", entry.parameters_start
        edits.append((first, first, f"@builtin(local_invocation_index) {index}: u32, "))
    edits.append((entry.body_start, entry.body_start, f" {_CLEAR}({index});"))
    function = _clearing_function(declarations, math.prod(declarations.workgroup(entry) or ()))
    return f"{edited(source, edits)}\n{function}\n"


def _clearing_function(declarations: Declarations, invocations: int) -> str:
    """A function of the local index, whose work the workgroup's first `invocations` share."""
    statements = (
        _zeroing(declarations, name, type, invocations, frozenset())
        for name, type in declarations.workgroup_variables
    )
    return "\n".join(
        (
            f"fn {_CLEAR}(hesper_first: u32) {{",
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
